"""The options of a model behind a URL."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PositiveInt

from brinell.config.fields import COUNT, FILE, Flag, Options, Word, as_list, as_word
from brinell.errors import InputError

ProtocolName = Literal["v2", "v2-json", "v2-binary", "file", "multipart", "base64"]
InputType = Literal["fp32", "fp16", "fp64", "uint8", "bytes"]

TOKEN_VARIABLE = "BRINELL_TOKEN"  # noqa: S105 - the name of a variable


def _sides(value: Any) -> Any:
    sides = as_list(value.lower().strip("[]() ").replace("x", ",") if isinstance(value, str) else value)
    return [-1 if side == "n" else side for side in sides] if isinstance(sides, list) else sides


def _table(value: Any) -> Any:
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise InputError("""--request-extra must be a table or a JSON object, such as '{"top_k": 5}'.""")
    return value


def _rate(value: Any) -> Any:
    return math.inf if as_word(value) in (0, "0", "none") else value


def _name(option: str, pattern: str, example: str) -> AfterValidator:
    def checked(name: str | None) -> str | None:
        # The value is not shown, as it may be the credential itself.
        if name is not None and not re.fullmatch(pattern, name):
            raise InputError(f"{option} takes a name such as {example}: the credential itself goes in a variable.")
        return name

    return AfterValidator(checked)


_NAME, _PATH = Flag("NAME"), Flag("PATH")
_Shape = tuple[Annotated[int, Field(ge=-1, le=2**26)], ...]


class ServedOptions(Options):
    protocol: Annotated[ProtocolName | None, Word] = None
    """How a URL is sent images: v2, v2-json, v2-binary, file, multipart or base64
    (default: v2 for a URL with /v2/models/NAME, else file)."""
    request_field: Annotated[str | None, Field(min_length=1), _PATH] = None
    """Where the image goes: the form's field, the input's name, or a JSON path such as instances[].b64."""
    request_extra: Annotated[dict[str, JsonValue], BeforeValidator(_table), Flag("JSON")] = Field(default_factory=dict)
    """Further fields to send with each request, such as {"top_k": 5}."""
    reply_field: Annotated[str | None, _PATH] = None
    """Where a JSON reply holds the scores or the label, such as result.scores (default: found by usual names)."""
    label_field: Annotated[str | None, _NAME] = None
    """The key of a label in a reply (default: label, class, name and the like)."""
    score_field: Annotated[str | None, _NAME] = None
    """The key of a score in a reply (default: score, probability, confidence and the like)."""
    input_shape: Annotated[_Shape | None, BeforeValidator(_sides), Flag("SHAPE")] = None
    """The shape of a v2 input, such as N,3,224,224 or 1,28,28,1 (default: from the server's metadata)."""
    input_type: Annotated[InputType | None, Word] = None
    """The type of a v2 input: fp32, fp16, fp64, uint8, or bytes for PNG files (default: the metadata's, or fp32)."""
    budget: Annotated[int, Field(gt=0, lt=2**62), COUNT] = 100_000
    """The most images that a run sends to a URL, with all its retries and resumes (default: 100000)."""
    rate_limit: Annotated[float, BeforeValidator(_rate), Field(gt=0), COUNT] = 20
    """The most requests a second; none lifts the limit (default: 20)."""
    concurrency: Annotated[int, Field(gt=0, le=256), COUNT] = 4
    """The most requests under way at once (default: 4)."""
    timeout: Annotated[float, Field(gt=0, le=3600), Flag("SECONDS")] = 30
    """How long a request and its whole reply may take (default: 30)."""
    retries: Annotated[int, Field(ge=0, le=100), COUNT] = 8
    """How often a failed request is repeated (default: 8)."""
    reply_limit: Annotated[PositiveInt, Flag("MB")] = 16
    """The largest reply that is read, in megabytes after decompression (default: 16)."""
    token_env: Annotated[str | None, _name("--token-env", r"[A-Za-z_]\w*", "MY_API_KEY"), _NAME] = None
    """The environment variable that holds the service's credential (default: BRINELL_TOKEN, if it is set)."""
    token_header: Annotated[str | None, _name("--token-header", r"[A-Za-z0-9_-]+", "X-API-Key"), _NAME] = None
    """The header that carries the credential (default: Authorization, as a bearer token)."""
    token_parameter: Annotated[str | None, _name("--token-parameter", r"[A-Za-z0-9_.-]+", "api_key"), _NAME] = None
    """The query parameter that carries the credential, for a service that takes no header."""
    token_over_http: bool = False
    """Send the credential unencrypted to another machine."""
    ca_file: Annotated[Path | None, FILE] = None
    """A PEM file of the certificate authorities to trust, in place of the system's."""
    env_proxy: bool = False
    """Go through the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY name."""
