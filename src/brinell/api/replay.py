"""brinell.replay"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from brinell.analysis.cases.figures import damage_doubts
from brinell.analysis.cases.replay import ReplayedCase, ReplaySummary, afresh_counts, afresh_status
from brinell.config import Config
from brinell.config.cases import ReplayOptions
from brinell.config.reading import read_options
from brinell.errors import InputError, printable
from brinell.evaluation.case_attack import Afresh, attack_afresh
from brinell.evaluation.case_queries import resumable, within_budget
from brinell.evaluation.case_replay import Replayer, Verdict, clean_images, tally
from brinell.evaluation.setup import set_up
from brinell.findings import merged
from brinell.models.prepare import PROBE_IMAGES
from brinell.progress import OnProgress, silent
from brinell.report.cases.replay_files import RESULT_NAME, write_replay
from brinell.store.library import Library, check_writable, open_library
from brinell.store.library_table import named, write_table

_DEFAULT_FOLDER = "last-replay"


@dataclass(frozen=True)
class Replay:
    summary: ReplaySummary
    """The content of replay.json, as attributes."""
    folder: Path | None
    """Where replay.json and replay.csv were written."""


def replay(
    cases: str | Path,
    model: Any,
    *,
    config: str | Path | None = None,
    on_progress: OnProgress = silent,
    **options: Any,
) -> Replay:
    """Mark each case of a library as still failing, fixed or failing again, and attack its image afresh.

    `model` is as for evaluate. `options` are those of the command line, and override the TOML file `config`.
    """
    settings = _settings(options, config)
    with open_library(Path(cases)) as library:
        folder = settings.out or (None if settings.read_only else library.folder / _DEFAULT_FOLDER)
        if not settings.read_only:
            check_writable(library.folder, "add --read-only, or replay a copy")
        if folder:
            check_writable(folder, "choose another folder for --out")
            # Should this replay not finish, CI must not read an earlier result as its own.
            (folder / RESULT_NAME).unlink(missing_ok=True)
        forgotten = _forget_damaged(library) if settings.forget_damaged else 0
        with _fitted(library, model, settings) as replayer:
            verdicts = replayer.verdicts(on_progress)
            with resumable(replayer.setup, folder, verdicts):
                afresh = attack_afresh(replayer, on_progress)
            if not settings.read_only:
                replayer.record(verdicts)
                write_table(library)
    summary = _summarise(replayer, verdicts, afresh, forgotten)
    if folder:
        write_replay(folder, summary)
    return Replay(summary, folder)


def _settings(options: Mapping[str, Any], file: str | Path | None) -> ReplayOptions:
    """The settings file of evaluate serves too: what only evaluate needs is passed over."""
    settings = read_options(
        ReplayOptions, options, file, Config.model_fields.keys() - ReplayOptions.model_fields.keys()
    )
    if settings.read_only and settings.forget_damaged:
        raise InputError("--forget-damaged changes the library: leave out --read-only.")
    return settings


def _forget_damaged(library: Library) -> int:
    damaged = [
        entry
        for entry in library.entries()
        if any(library.read(file, entry.origin.shape) is None for file in (entry.case.file, entry.case.clean_file))
    ]
    library.forget(damaged)
    write_table(library)
    return len(damaged)


@contextmanager
def _fitted(library: Library, model: Any, settings: ReplayOptions) -> Iterator[Replayer]:
    """Set the model up on a few of the clean images."""
    if not (entries := library.entries()):
        raise InputError(f"The library {library.folder} holds no cases yet: add some with brinell evaluate --cases.")
    if not (sample := [pixels for _, pixels in itertools.islice(clean_images(library, entries), PROBE_IMAGES)]):
        raise InputError(
            f"Every clean image of {library.folder} is missing or damaged, such as {entries[0].case.clean_file}: "
            "restore the library from a copy."
        )
    # Pictures are resized, so that another size gets the library's own message. Grey ones would be offered in colour.
    data = [(Image.fromarray(pixels) if pixels.ndim == 3 else pixels, 0) for pixels in sample]
    given = {name: getattr(settings, name) for name in settings.model_fields_set & Config.model_fields.keys()}
    with set_up(model, data, Config(only=("adversarial",), **given)) as setup:
        replayer = Replayer(within_budget(setup, entries), library, entries)
        replayer.check_labels()
        yield replayer


def _summarise(replayer: Replayer, verdicts: Sequence[Verdict], afresh: Afresh, forgotten: int) -> ReplaySummary:
    setup, counts = replayer.setup, tally(verdicts)
    cases = [_case(replayer, verdict, afresh.distances.get(verdict.entry.number)) for verdict in verdicts]
    doubts = damage_doubts(counts)
    if setup.record.unstable:
        doubts.append("The model's scores for one image vary from batch to batch, so these verdicts may not repeat.")
    return ReplaySummary(
        **dict(counts),
        status="regressed" if counts.regressed else "inconclusive" if doubts else "done",
        cautions=[*doubts, *(str(finding) for finding in merged(afresh.findings) if finding.doubt)],
        library=printable(str(replayer.library.folder)),
        model=setup.record,
        afresh=afresh_counts(cases),
        forgotten=forgotten,
        passes=setup.prepared.model.passes,
        cases=cases,
    )


def _case(replayer: Replayer, verdict: Verdict, afresh: float | None) -> ReplayedCase:
    case, origin, old = verdict.entry.case, verdict.entry.origin, named(verdict.entry)
    return ReplayedCase(
        **old.model_dump(include={"file", "image", "test", "label", "norm", "distance"}),
        criterion=origin.criterion(case),
        status=verdict.status,
        prediction=None if verdict.prediction is None else replayer.answer_name(verdict.entry, verdict.prediction),
        old_prediction=old.prediction,
        found_on=origin.model,
        fixed_on=verdict.fixed_on,
        damaged_files=[*verdict.damaged_files],
        eps=case.eps,
        afresh=afresh_status(afresh),
        afresh_distance=None if afresh == math.inf else afresh,
        old_distance=case.unrounded_distance,
    )
