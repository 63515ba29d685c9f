"""brinell.harden"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from brinell.api.before_after import Loading, Trial, compare_before_after
from brinell.api.results import Results, open_ungated
from brinell.config.harden import HardenOptions
from brinell.config.reading import read_options
from brinell.errors import InputError
from brinell.progress import OnProgress, silent
from brinell.report.natural.wording import weakest_first
from brinell.training import job
from brinell.training.export import named
from brinell.training.folder import ONNX_NAME, PRETRAINED_NAME, WEIGHTS_NAME, check_folder, whole_file
from brinell.training.leaks import refuse_cases
from brinell.training.records import Training
from brinell.training.wording import cautions


@dataclass(frozen=True)
class Hardened:
    model: nn.Module | None
    """A trained copy of the module, in eval mode, which takes what the original takes. None for an ONNX model."""
    weights: Path
    onnx: Path | None
    """None where the exporter could not follow the model's code; `cautions` then says why."""
    loading: Loading
    """How to hand the new model to `evaluate`."""
    training: Training
    """The content of hardening.json, as attributes."""
    cautions: list[str]
    trained_norm: Trial | None
    other_norm: Trial | None
    """With test images: the runs before and after, and their comparison, in each of two norms."""


def harden(
    model: Any,
    train: Any,
    *,
    out: str | Path,
    config: str | Path | None = None,
    on_progress: OnProgress = silent,
    **options: Any,
) -> Hardened:
    """Train a more robust copy of `model` on the labelled images `train`, and write it into the folder `out`.

    `options` are those of the command line, and override the TOML file `config`. The same call again resumes.
    """
    settings, folder = read_options(HardenOptions, options, config), Path(out)
    if isinstance(model, str) and "://" in model:
        raise InputError("A served model cannot be trained through its URL: give the file or code that it serves.")
    check_folder(folder, train, settings.test)
    refuse_cases(train)
    findings = _findings(settings.from_)
    trained = job.train(model, train, settings, findings, folder, on_progress)

    onnx = None if trained.no_onnx_reason else folder / ONNX_NAME
    old = Loading(model, job.model_options(settings) | {"classes": named(trained.training.classes)})
    new, own, other = _new_loading(old, trained, folder, onnx), None, None
    if settings.test is not None:
        earlier = findings.version.run.header if findings else None
        own, other = compare_before_after(old, new, trained, settings, earlier, folder, on_progress)
    remarks = cautions(trained.training, trained.photos.missing, trained.out_of_reach, trained.no_onnx_reason)
    return Hardened(trained.module, folder / WEIGHTS_NAME, onnx, new, trained.training, remarks, own, other)


def _findings(run: str | Path | Results | None) -> job.Findings | None:
    if run is None:
        return None
    results = run if isinstance(run, Results) else open_ungated(Path(run))
    return job.Findings(results.version("--from"), weakest_first(results.summary))


def _new_loading(old: Loading, trained: job.Trained, folder: Path, onnx: Path | None) -> Loading:
    """The same way as the old model where that is possible, so that the two get the same images."""
    record, options = trained.training.model, old.options | {"weights": None}
    if whole := whole_file(old.model, folder):
        return Loading(str(whole), options)
    by_name = isinstance(old.model, str | Path)
    if by_name and trained.module is not None and not trained.training.recipe.group_norm:
        if record.name.startswith("hf:"):
            return Loading(f"hf:{folder / PRETRAINED_NAME}", options)
        return Loading(old.model, options | {"weights": folder / WEIGHTS_NAME})
    if trained.module is not None and not (by_name and onnx):
        return Loading(trained.module, options | {"mean": record.mean, "std": record.std})
    if onnx is None:
        raise RuntimeError(f"The trained graph could not be written: {trained.no_onnx_reason}")
    chosen = options["output"] if trained.module is None else None
    return Loading(str(onnx), options | {"mean": None, "std": None, "output": chosen})
