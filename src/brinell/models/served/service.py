"""A service as a function from images to logits."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from brinell.config import Config
from brinell.models.layers import Watch, no_such_layer
from brinell.models.served.address import read_address
from brinell.models.served.answers import Answer, Keys, read_answer
from brinell.models.served.client import Client, Question, Reply
from brinell.models.served.faults import Garbled, ServiceError
from brinell.models.served.inference import MODEL_PATH, InferenceWire
from brinell.models.served.ledger import Journal, Ledger
from brinell.models.served.plain import PlainWire
from brinell.models.served.reading import Reading, learn
from brinell.models.served.wire import Pixels, Wire
from brinell.store.database import STORE_NAME

# A request holds about this many values, which in JSON is some megabytes.
_REQUEST_VALUES, _LARGEST_REQUEST = 200_000, 16
_FIRST_TRIES = 4


class Service:
    def __init__(self, url: str, config: Config, folder: Path | None) -> None:
        self.config, self.address = config, read_address(url, config)
        self.ledger = Ledger(folder, config.budget)
        self.resumes = bool(folder and (folder / STORE_NAME).is_file())
        self.client = Client(self.address, config, self.ledger)
        protocol = config.protocol or ("v2" if MODEL_PATH.fullmatch(self.address.url.path) else "file")
        self.wire: Wire = (
            InferenceWire(self.address, config, self.client)
            if protocol.startswith("v2")
            else PlainWire(self.address, config)
        )
        self._keys = Keys.named(config.label_field, config.score_field)
        self.reading: Reading
        """Known after `meet`."""
        self.probes = 0
        """The images that `meet` asked about."""
        self.journal: Journal | None = None

    def batch(self, image: Sequence[int]) -> int:
        """The images of this shape in one request."""
        fitting = min(max(_REQUEST_VALUES // math.prod(image), 1), _LARGEST_REQUEST)
        return self.wire.intake.batch or self.config.batch_size or fitting

    def meet(self, calls: Sequence[Tensor], usual: Collection[str]) -> list[Tensor]:
        """Learn what the replies hold from those to these images, and return their logits."""
        # A second test set must not change how the replies to the first are read.
        if self.client.settled:
            return [*self.each(calls)]
        for _ in range(min(_FIRST_TRIES, self.config.retries + 1)):
            parts = self.client.ask([self._question(part, list) for images in calls for part in self._parts(images)])
            answers = [answer for part in parts for answer in part]
            try:
                self.reading = learn(answers, self.config, self.address.scrub, usual)
                logits = torch.from_numpy(self._logits(answers))
            except Garbled as garbled:
                fault = self.client.explain(garbled)
            else:
                self.client.settled, self.probes = True, len(logits)
                return [*logits.split([*map(len, calls)])]
        raise ServiceError(f"The service at {self.address.shown} sent a reply that {fault}")

    def __call__(self, images: Tensor) -> Tensor:
        (logits,) = self.each([images])
        return logits

    def each(self, calls: Iterable[Tensor]) -> Generator[Tensor, None, None]:
        """The logits of each call. It reads ahead in `calls`, so close it if it is not used up."""
        recalled = deque[list[bytes | None]]()

        def questions(images: Tensor) -> list[Question]:
            parts, journal = self._parts(images), self.journal
            keys = [hashlib.sha256(part.data).digest() if journal else b"" for part in parts]
            recalled.append(known := [journal.recall(key) if journal else None for key in keys])
            missing = [(part, key) for part, key, logits in zip(parts, keys, known, strict=True) if not logits]
            return [self._question(part, partial(self._noted, key)) for part, key in missing]

        with closing(self.client.ask_each(map(questions, calls))) as answers:
            for fresh in map(iter, answers):
                values = np.frombuffer(b"".join([logits or next(fresh) for logits in recalled.popleft()]), np.float32)
                yield torch.tensor(values.reshape(-1, max(self.reading.width, 2)))

    def _parts(self, images: Tensor) -> list[Pixels]:
        pixels, batch = images.detach().cpu().contiguous().numpy(), self.batch(images.shape[1:])
        return [pixels[start : start + batch] for start in range(0, len(pixels), batch)]

    def _question(self, pixels: Pixels, then: Callable[[list[Answer]], Any]) -> Question:
        """A fixed batch is filled up with its last image, and that is paid for too."""
        count = self.wire.intake.batch or len(pixels)

        def body() -> dict[str, Any]:
            return self.wire.body(pixels[np.arange(count).clip(max=len(pixels) - 1)])

        def read(reply: Reply) -> Any:
            return then([read_answer(value, self._keys) for value in self.wire.split(reply, count)[: len(pixels)]])

        return Question(self.wire.url, read, count, body, self.wire.advice)

    def _logits(self, answers: list[Answer]) -> NDArray[np.float32]:
        return np.stack([*map(self.reading.logits, answers)])

    def _noted(self, key: bytes, answers: list[Answer]) -> bytes:
        logits = self._logits(answers).tobytes()
        if self.journal:
            self.journal.note(key, logits)
        return logits


class NoLayers:
    """A client sees none, so no query is spent on looking for them."""

    def last_linear(self) -> Iterator[Watch]:
        return iter(())

    def named(self, name: str) -> Watch:
        raise no_such_layer(name, [])
