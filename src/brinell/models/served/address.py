"""A service's URL and credential, and keeping the credential out of everything that is written."""

import base64
import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx2

from brinell.config.served import TOKEN_VARIABLE, ServedOptions
from brinell.errors import InputError, printable

_CREDENTIAL_NAME = re.compile(r"(.*[_.-]|api|access|auth|client)?(key|token|secret|password|auth|sig|signature)", re.I)
# Servers echo keys cut short or wrapped, so any run of this many of a secret's characters is hidden.
_TELLING = 6
_QUOTED = 200


@dataclass(frozen=True)
class Address:
    shown: str
    """The URL without its query, which is all that is ever stored."""
    url: httpx2.URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)
    """The short pieces that would give a secret away."""

    def at(self, path: str) -> httpx2.URL:
        return self.url.copy_with(path=path)

    def scrub(self, text: str) -> str:
        """For any text that the service had a hand in."""
        lowered = "".join(letter.lower()[0] for letter in text)
        hidden = {
            place
            for width in {*map(len, self.secrets)}
            for start in range(len(text))
            if lowered[start : start + width] in self.secrets
            for place in range(start, start + width)
        }
        shown = ("" if at - 1 in hidden else "***" for at in range(len(text)))
        return "".join(stars if at in hidden else text[at] for at, stars in enumerate(shown))

    def quote(self, text: str) -> str:
        """The service's words, scrubbed before they are cut to one short line."""
        return printable(" ".join(self.scrub(text[: 20 * _QUOTED]).split())[:_QUOTED])


def read_address(given: str, options: ServedOptions) -> Address:
    """No message shows the URL as it was given."""
    url = _parse(given)
    if url is None or url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise InputError("The model's URL cannot be read: give one such as https://models.example.com/predict.")
    if url.userinfo or any(map(_CREDENTIAL_NAME.fullmatch, url.params)):
        raise InputError(
            f"The model's URL holds a credential, which others could read: put it in the variable {TOKEN_VARIABLE}, "
            "and name its place with --token-header or --token-parameter."
        )
    shown, headers, token = str(url.copy_with(query=None, fragment=None)), {}, _token(options)
    # A short value, as in top=5, is no key, and hiding it would garble messages.
    secrets = [value or name for name, value in url.params.multi_items() if len(value or name) >= _TELLING]
    if token:
        _refuse_cleartext(url, options)
        scheme, _, credential = token.rpartition(" ")
        secrets += [credential, *(_password(credential) if scheme.lower() == "basic" else ())]
        if options.token_parameter:
            url = url.copy_add_param(options.token_parameter, token)
        if options.token_header or not options.token_parameter:
            header = options.token_header or "Authorization"
            headers[header] = f"Bearer {token}" if header.lower() == "authorization" and not scheme else token
    return Address(shown, url, headers, frozenset(piece for secret in secrets for piece in _pieces(secret)))


def _parse(given: str) -> httpx2.URL | None:
    with suppress(httpx2.InvalidURL, ValueError):
        return httpx2.URL(given.strip())
    return None


def _token(options: ServedOptions) -> str:
    token = os.environ.get(options.token_env or TOKEN_VARIABLE, "").strip()
    variable = "The variable that --token-env names" if options.token_env else f"The variable {TOKEN_VARIABLE}"
    if not token and (options.token_env or options.token_header or options.token_parameter):
        raise InputError(f"{variable} is not set: put the service's credential in it.")
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} holds characters that a header cannot: set it to the credential alone.")
    return token


def _refuse_cleartext(url: httpx2.URL, options: ServedOptions) -> None:
    stays_here = _is_loopback(url.host) and not options.env_proxy
    if url.scheme == "http" and not stays_here and not options.token_over_http:
        raise InputError(
            "The credential would cross the network unencrypted: use https://, unset its variable, "
            "or pass --token-over-http."
        )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _password(basic: str) -> list[str]:
    with suppress(ValueError):
        user, _, password = base64.b64decode(basic).decode().partition(":")
        return [password or user]
    return []


def _pieces(secret: str) -> set[str]:
    """Of the secret as it is, URL-encoded, and in base64 at each alignment."""
    encoded = [base64.b64encode(secret[skipped:].encode()).decode() for skipped in range(3)]
    forms = [secret, quote(secret, safe=""), *(form for form in encoded if len(form) >= _TELLING)]
    return {
        form[at : at + _TELLING].lower() for form in forms if form for at in range(max(len(form) - _TELLING, 0) + 1)
    }
