"""The sweeps over bad photos."""

import io
import statistics
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import torch
from PIL import Image
from torch import Tensor

from brinell.core.batch import to_bytes
from brinell.core.margins import predictions
from brinell.core.model import Model
from brinell.corruptions import catalogue
from brinell.corruptions.choice import choose_kinds
from brinell.corruptions.kind import Corruption
from brinell.corruptions.presets import PRESETS, SEVERITIES
from brinell.corruptions.recipe import Recipe, apply
from brinell.evaluation.case_capture import Step, capture_bad_photos
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import Task, Work, per_shard, png
from brinell.models.ahead import classify_each
from brinell.models.factory import import_name
from brinell.models.network import Network
from brinell.ood.softmax import confidence_log_odds
from brinell.store import natural_records as records
from brinell.store.natural_records import Flip, NaturalHeader, SeverityRecord, SweepRecord, is_small, usual_text
from brinell.store.records import EXAMPLES, Blob, Corrupted

_SAMPLE_SIDE, _FLIP_SIDE = 128, 224

_Tried = tuple[Tensor, Tensor | None]
"""A recipe's answers and, unless it was tried before, its images."""


def natural_header(setup: Setup) -> NaturalHeader:
    kinds, side = _kinds(setup), _side(setup)
    _try_own_kinds(setup, [kind for kind in kinds.values() if kind.code])
    titles = {name: catalogue.CORRUPTIONS[name].title for name in PRESETS} | {"jpeg_compression": "JPEG"}
    severities = SeverityRecord(standard="CIFAR-10-C" if is_small(side) else "ImageNet-C", titles=titles)
    tested = {*kinds, *(PRESETS if _presets(setup) else ())}
    tested |= {"jpeg", "jpeg_compression"} if tested & {"jpeg", "jpeg_compression"} else set()
    return NaturalHeader(
        natural={name: _record(name, kind, side) for name, kind in kinds.items()},
        severities=severities if _presets(setup) else None,
        natural_version=catalogue.VERSION,
        natural_left_out=tuple(kind.title for name, kind in catalogue.CORRUPTIONS.items() if name not in tested),
    )


def _try_own_kinds(setup: Setup, kinds: list[Corruption]) -> None:
    """A faulty function should stop a check, and not a run that is half done."""
    for kind in kinds:
        images = setup.test.batch(range(min(2, len(setup.test)))).images.to(setup.prepared.model.device)
        apply(kind.at(kind.end(_side(setup)), _side(setup)), images, 0)


def _record(name: str, kind: Corruption, side: int) -> SweepRecord:
    ends = "; ".join(f"{part.title} {usual_text(key, part.end(side))}" for key, part in kind.parts)
    strengths = kind.sweep(side)
    return SweepRecord(
        title=kind.title,
        unit=f"{kind.unit} (100% is {ends})" if ends else kind.unit,
        strengths=strengths,
        texts=tuple(usual_text(name, strength) for strength in strengths),
        code=kind.code,
    )


def natural_passes(setup: Setup) -> int:
    """Forward passes per test image."""
    side = _side(setup)
    recipes = {kind.at(strength, side) for kind in _kinds(setup).values() for strength in (0, *kind.sweep(side))}
    return len(recipes.union(_presets(setup)))


def middle_recipes(setup: Setup) -> list[Recipe]:
    """One of each kind, to time."""
    side = _side(setup)
    return [kind.at(statistics.median_high(kind.sweep(side)), side) for kind in _kinds(setup).values()]


def natural_tasks(setup: Setup) -> list[Task]:
    if not (kinds := _kinds(setup)):
        return []
    return per_shard(setup, "natural", lambda work: _Shard(work, kinds).run())


def _kinds(setup: Setup) -> dict[str, Corruption]:
    return choose_kinds(setup.config.corruptions, import_name) if "natural" in setup.config.only else {}


def _presets(setup: Setup) -> list[Recipe]:
    wanted = setup.config.severities and "natural" in setup.config.only
    return [(kind.step(severity, _side(setup)),) for kind in PRESETS.values() for severity in SEVERITIES if wanted]


def _side(setup: Setup) -> int:
    return min(setup.test.shaping.size)


class Verdicts:
    """The model's predictions on spoilt copies of one batch. It is not asked about the same image twice."""

    def __init__(self, model: Model, images: Tensor, seed: int) -> None:
        self._model, self._images, self._seed = model, images, seed
        self.clean = model.classify(images)
        self._known: dict[Recipe, Tensor] = {(): self.clean}

    def spoil(self, recipe: Recipe) -> Tensor:
        return apply(recipe, self._images, self._seed)

    def of(self, recipe: Recipe) -> Tensor:
        ((answers, _),) = self.each([recipe])
        return answers

    def each(self, recipes: Iterable[Recipe], network: Network | None = None) -> Generator[_Tried, None, None]:
        """Given its network, a service does not have to wait while the next images are spoilt."""
        asked = deque[tuple[Tensor, Tensor | None, Tensor]]()

        def call(recipe: Recipe) -> Tensor:
            spoilt, changed = None, torch.zeros_like(self.clean, dtype=torch.bool)
            if recipe not in self._known:
                self._known[recipe], spoilt = self.clean.clone(), self.spoil(recipe)
                changed = (spoilt != self._images).flatten(1).any(1)
            asked.append((self._known[recipe], spoilt, changed))
            return self._images[:0] if spoilt is None else spoilt if changed.all() else spoilt[changed]

        with closing(classify_each(self._model, network, map(call, recipes))) as replies:
            for fresh in replies:
                answers, spoilt, changed = asked.popleft()
                yield answers.masked_scatter_(changed, fresh), spoilt


@dataclass
class _Shard:
    work: Work
    kinds: dict[str, Corruption]
    flips: dict[int, tuple[Flip, Tensor]] = field(default_factory=dict)
    """By place in the batch, with the image that was misread."""

    def run(self) -> None:
        setup, batch, rows = self.work.setup, self.work.batch, self.work.piece.rows
        verdicts, presets = Verdicts(setup.prepared.model, batch.images, self.work.seed), _presets(setup)
        side = _side(setup)
        recipes = [kind.at(strength, side) for kind in self.kinds.values() for strength in kind.sweep(side)] + presets
        shares = (done / len(recipes) for done in range(1, len(recipes) + 1))
        with closing(verdicts.each(recipes, setup.network)) as tried:
            for name, kind in self.kinds.items():
                table = self._table(self._sweep(name, kind, verdicts, tried), shares)
                rows += [Corrupted(name, position, row) for position, row in table.items()]
            if presets:
                table = self._table((answers for answers, _ in tried), shares)
                rows += [Blob(records.SEVERITY_ANSWERS, position, row) for position, row in table.items()]
        self._store_flips()
        if setup.config.cases:
            capture_bad_photos(self.work, self._mildest_first(verdicts), verdicts.clean, verdicts.spoil)

    def _mildest_first(self, verdicts: Verdicts) -> dict[tuple[str, str], list[Step]]:
        side, series = _side(self.work.setup), {}
        for name, kind in self.kinds.items():
            series[name, "sweep"] = [
                (usual_text(name, at), kind.at(at, side)) for at in sorted(kind.sweep(side), key=abs)
            ]
        for name, preset in PRESETS.items() if _presets(self.work.setup) else ():
            series[name, "severities"] = [(f"severity {at}", (preset.step(at, side),)) for at in SEVERITIES]
        return {
            key: [Step(text, recipe, verdicts.of(recipe)) for text, recipe in steps] for key, steps in series.items()
        }

    def _table(self, columns: Iterator[Tensor], shares: Iterator[float]) -> dict[int, bytes]:
        done = []
        for column in columns:
            done.append(column)
            self.work.on_progress(next(shares))
        table = torch.stack(done, 1).cpu().numpy().astype("<i4")
        return {position: row.tobytes() for position, row in zip(self.work.batch.ids, table, strict=True)}

    def _sweep(self, name: str, kind: Corruption, verdicts: Verdicts, tried: Iterator[_Tried]) -> Iterator[Tensor]:
        batch, side = self.work.batch, _side(self.work.setup)
        right, strengths = verdicts.clean == batch.labels, kind.sweep(side)
        mildest = {min((s for s in strengths if s * sign > 0), key=abs, default=0) for sign in (-1, 1)}
        # Each kind shows another image, of those that the model gets right.
        candidates = right.nonzero()[:, 0].tolist() or [0]
        shown = candidates[list(self.kinds).index(name) % len(candidates)]
        self._store_sample(name, 0, shown, batch.images)
        for column, strength in enumerate(strengths, 1):
            answers, spoilt = next(tried)
            spoilt = verdicts.spoil(kind.at(strength, side)) if spoilt is None else spoilt
            self._store_sample(name, column, shown, spoilt)
            if strength in mildest:
                self._note_flips(name, strength, spoilt, (right & (answers != batch.labels)).nonzero()[:, 0])
            yield answers

    def _store_sample(self, name: str, column: int, shown: int, images: Tensor) -> None:
        if self.work.piece.shard == 0:
            picture = _picture(images[shown], _SAMPLE_SIDE)
            self.work.piece.rows.append(Blob(records.sample_name(name, column), self.work.batch.ids[shown], picture))

    def _note_flips(self, name: str, strength: float, spoilt: Tensor, flipped: Tensor) -> None:
        model, batch = self.work.setup.prepared.model, self.work.batch
        changes = (spoilt[flipped] - batch.images[flipped]).square().mean((1, 2, 3)).sqrt()
        slight = changes <= records.SLIGHT_CHANGE
        # On a random model, a flip may be the draw and not the change.
        if not slight.any() or model.draws > 1:
            return
        logits = model.logits(spoilt[flipped[slight]])
        sureness = confidence_log_odds(logits, model.sigmoid_per_class).sigmoid()
        columns = (flipped[slight], predictions(logits), sureness, changes[slight])
        for place, answer, confidence, change in zip(*(column.tolist() for column in columns), strict=True):
            best = self.flips[place][0].confidence if place in self.flips else 0
            if answer != batch.labels[place] and confidence > best:
                flip = Flip(kind=name, strength=strength, prediction=answer, confidence=confidence, change=change)
                self.flips[place] = flip, spoilt[place].clone()

    def _store_flips(self) -> None:
        """All of them, since the confidence that counts can change later; pictures for the most confident."""
        batch, rows = self.work.batch, self.work.piece.rows
        for rank, place in enumerate(sorted(self.flips, key=lambda at: (-self.flips[at][0].confidence, at))):
            (flip, image), position = self.flips[place], batch.ids[place]
            rows.append(Blob(records.SLIGHT_FLIPS, position, flip.model_dump_json().encode()))
            if rank < EXAMPLES:
                rows.append(Blob(records.CLEAN_PICTURE, position, _picture(batch.images[place], _FLIP_SIDE)))
                rows.append(Blob(records.FLIP_PICTURE, position, _picture(image, _FLIP_SIDE)))


def _picture(image: Tensor, side: int) -> bytes:
    """A small image exactly, as PNG; a larger one as a light JPEG."""
    image = image if len(image) == 3 else image[:1]
    if is_small(max(image.shape[1:])):
        return png(image)
    picture, file = Image.fromarray(to_bytes(image)), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "JPEG", quality=85, optimize=True)
    return file.getvalue()
