"""Put a library's saved pictures to a model."""

import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from brinell.core.batch import derive_seed, shards
from brinell.core.goal import Goal
from brinell.data.arrays import open_arrays
from brinell.data.classes import find_class
from brinell.data.image_set import ImageSet
from brinell.errors import InputError, some
from brinell.evaluation.case_verdicts import as_images, fools
from brinell.evaluation.sanity import try_some_images
from brinell.evaluation.setup import Setup
from brinell.models.isolation import seed_model
from brinell.progress import OnProgress
from brinell.store.case_files import Pixels
from brinell.store.case_records import Origin, Status, Tally, class_name
from brinell.store.library import Entry, Library
from brinell.store.library_table import named

_LISTED, SAMPLE_IMAGES = 10, 128


class Verdict(NamedTuple):
    entry: Entry
    status: Status
    prediction: int | None = None
    fixed_on: str | None = None
    damaged_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loaded:
    """Cases of one criterion whose files are whole."""

    entries: list[Entry]
    clean: list[Pixels]
    failing: list[Pixels]
    goal: Goal


class Replayer:
    """A library's cases, fitted to a model. What cannot be fitted is refused."""

    def __init__(self, setup: Setup, library: Library, entries: Sequence[Entry]) -> None:
        self.setup, self.library, self.entries = setup, library, entries
        self.damaged: dict[int, tuple[str, ...]] = {}
        """By case, the files that `load` has found missing or damaged."""
        origins, used = {entry.run: entry.origin for entry in entries}, defaultdict[int, set[int]](set)
        for entry in entries:
            used[entry.run] |= {entry.case.label, *entry.case.wanted}
        library.refuse_another_shape(setup.record.input)
        if setup.prepared.model.access == "labels" and any(entry.case.confidence for entry in entries):
            raise InputError(f"{library.folder} has cases of low confidence, which labels cannot show: give scores.")
        self._has_names = not _unnamed(setup.labelling.classes)
        self._outputs = {run: self._match(origin, used[run]) for run, origin in origins.items()}

    def _match(self, origin: Origin, used: set[int]) -> dict[int, int]:
        """From the old model's outputs to this one's: by name where both have names, else by position."""
        old, new = origin.classes, self.setup.labelling.classes
        if old == new or (len(old) == len(new) and (_unnamed(old) or not self._has_names)):
            return {index: index for index in range(len(old))}
        outputs = {index: _find(name, new) for index, name in enumerate(old) if self._has_names}
        if lacking := [repr(old[index]) for index in sorted(used) if outputs.get(index) is None]:
            raise InputError(
                f"{self.library.folder} has cases of classes that this model does not name ({some(lacking)}): "
                "name its outputs with --classes FILE, or give it a library of its own."
            )
        return {index: output for index, output in outputs.items() if output is not None}

    def output(self, entry: Entry, old_output: int) -> int:
        """Negative for an old wrong answer that this model cannot give."""
        return self._outputs[entry.run].get(old_output, -1)

    def answer_name(self, entry: Entry, output: int) -> str:
        """A model without names borrows those of the case."""
        own, old = self.setup.labelling.classes, entry.origin.classes
        return class_name(old if len(old) == len(own) and not self._has_names else own, output)

    def check_labels(self) -> None:
        """With its classes in another order, or wrong preprocessing, a model would seem to fail or fix every case."""
        if not (sample := [*itertools.islice(clean_images(self.library, self.entries), SAMPLE_IMAGES)]):
            return
        setup, labels = self.setup, [self.output(entry, entry.case.label) for entry, _ in sample]
        source = open_arrays(as_images([pixels for _, pixels in sample], setup.prepared.model), labels)
        test = ImageSet(source, [*range(len(sample))], setup.test.shaping, labels)
        labelling = dataclasses.replace(setup.labelling, labels=labels, origin="those of the cases")
        try:
            try_some_images(dataclasses.replace(setup, test=test, labelling=labelling))
        except InputError as error:
            raise InputError(f"The cases in {self.library.folder} do not suit this set-up. {error}") from None

    def load(self, entries: Sequence[Entry]) -> Iterator[Loaded]:
        """In batches of bounded size, without the damaged cases."""
        criteria = defaultdict(list)
        for entry in entries:
            criteria[bool(entry.case.wanted), entry.case.confidence].append(entry)
        for alike in criteria.values():
            for shard in shards(len(alike), math.prod(self.setup.record.input)):
                if rows := [*self._read(alike[at] for at in shard)]:
                    whole, clean, failing = map(list, zip(*rows, strict=True))
                    yield Loaded(whole, clean, failing, self._goal(whole))

    def _read(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Pixels, Pixels]]:
        read = functools.cache(lambda file: self.library.read(file, self.setup.record.input))
        for entry in entries:
            files = entry.case.clean_file, entry.case.file
            clean, failing = map(read, files)
            if clean is None or failing is None:
                self.damaged[entry.number] = tuple(file for file in files if read(file) is None)
            else:
                yield entry, clean, failing

    def _goal(self, entries: Sequence[Entry]) -> Goal:
        model, first = self.setup.prepared.model, entries[0].case
        labels = torch.tensor([self.output(entry, entry.case.label) for entry in entries], device=model.device)
        if not first.wanted:
            untargeted = Goal.untargeted(labels, model.class_count)
            return dataclasses.replace(
                untargeted, confidence=first.confidence, sigmoid_per_class=model.sigmoid_per_class
            )
        wanted = torch.zeros(len(entries), model.class_count, dtype=torch.bool)
        for row, entry in enumerate(entries):
            wanted[row, [self.output(entry, index) for index in entry.case.wanted]] = True
        return Goal.towards(labels, wanted.to(model.device))

    def verdicts(self, on_progress: OnProgress) -> list[Verdict]:
        """A case fails again if a model in the library's history got it right."""
        model, verdicts = self.setup.prepared.model, []
        # A random model that passed a case once had luck, and was not fixed.
        fixed_on = self.library.fixed_on(self.setup.record.sha256 if model.draws > 1 else None)
        seed_model(model.device, derive_seed(self.setup.config.seed, "replay"))
        # In this order, the cases of one clean image share its reading.
        for loaded in self.load(sorted(self.entries, key=lambda entry: entry.case.clean)):
            fooled, answers = fools(model, loaded.goal, as_images(loaded.failing, model))
            for entry, fails, answer in zip(loaded.entries, fooled.tolist(), answers.tolist(), strict=True):
                before = fixed_on.get(entry.number) if fails else None
                status: Status = "fixed" if not fails else "still failing" if before is None else "failing again"
                verdicts.append(Verdict(entry, status, answer, before))
            on_progress("replaying cases", len(verdicts) + len(self.damaged), len(self.entries))
        for entry in self.entries:
            if entry.number in self.damaged:
                verdicts.append(Verdict(entry, "damaged", damaged_files=self.damaged[entry.number]))
        return sorted(verdicts, key=lambda verdict: verdict.entry.number)

    def record(self, verdicts: Sequence[Verdict]) -> None:
        model = self.setup.record
        self.library.record(model.sha256, model.name, ((verdict.entry.number, verdict.status) for verdict in verdicts))


def clean_images(library: Library, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Pixels]]:
    """Those that are whole, each once, in the order of their hashes, which is a random one."""
    for _, entry in sorted({entry.case.clean: entry for entry in entries}.items()):
        if (pixels := library.read(entry.case.clean_file, entry.origin.shape)) is not None:
            yield entry, pixels


def tally(verdicts: Sequence[Verdict]) -> Tally:
    counts = Counter(verdict.status for verdict in verdicts)
    again = [verdict for verdict in verdicts if verdict.status == "failing again"][:_LISTED]
    return Tally(
        still_failing=counts["still failing"],
        fixed=counts["fixed"],
        regressed=counts["failing again"],
        damaged=counts["damaged"],
        first_regressed=[named(verdict.entry).model_copy(update={"fixed_on": verdict.fixed_on}) for verdict in again],
        first_damaged=sorted({file for verdict in verdicts for file in verdict.damaged_files})[:_LISTED],
    )


def _unnamed(classes: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(classes))


def _find(name: str, classes: Sequence[str]) -> int | None:
    try:
        found = find_class(name, classes)
    except InputError:
        return None
    # A name such as "3" is not an output number here.
    return found if not name.isdigit() or classes[found] == name else None
