"""One training, from the user's model and images to the files in its folder."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import torch
from torch import Tensor, nn

from brinell.analysis.natural.layout import Sweep
from brinell.config import Config
from brinell.config.harden import HardenOptions
from brinell.config.model import ModelOptions
from brinell.data.classes import match_labels
from brinell.data.image_set import ImageSet
from brinell.data.selection import choose, open_source
from brinell.errors import InputError, first_line
from brinell.evaluation.setup import Setup, set_up
from brinell.models.weights import read_weights
from brinell.progress import OnProgress
from brinell.store.version import Version
from brinell.training import export
from brinell.training.augment import BadPhotos, choose_photos
from brinell.training.checks import Checks
from brinell.training.folder import (
    ONNX_NAME,
    PRETRAINED_NAME,
    STATE_NAME,
    WEIGHTS_NAME,
    taken_up,
    whole_file,
    write_record,
)
from brinell.training.images import shelve
from brinell.training.leaks import TestImages, refuse_cases
from brinell.training.learner import Learner, to_plain_layout, torch_learner
from brinell.training.loop import Trainer
from brinell.training.objectives import make_objective
from brinell.training.onnx_learner import onnx_learner, trained_graph
from brinell.training.recipe import choose_threat, make_recipe
from brinell.training.records import Training
from brinell.training.start import starts_from_scratch

# No usual batch size, so that a graph which only takes batches of its own size shows itself.
_PROBE_IMAGES = 5


@dataclass(frozen=True)
class Findings:
    """An earlier run."""

    version: Version
    weakest_first: Mapping[str, Sweep]


@dataclass(frozen=True)
class Trained:
    training: Training
    module: nn.Module | None
    """On the device of the caller's module, or else the CPU. None for an ONNX model."""
    photos: BadPhotos
    no_onnx_reason: str | None
    out_of_reach: list[str]
    """The run's sets of which only exact copies could be kept out."""
    cropped_test: Callable[[ExitStack, int | None], ImageSet] | None
    """Opens so many images of --test, where the new model has lost the hub's loader, and its crop with it."""


def model_options(options: HardenOptions) -> dict[str, Any]:
    """Those that say how the model is loaded and called. The batch size of training is not one."""
    return {name: getattr(options, name) for name in ModelOptions.model_fields if name != "batch_size"}


@torch.enable_grad()
def train(
    model: Any, data: Any, options: HardenOptions, findings: Findings | None, folder: Path, on_progress: OnProgress
) -> Trained:
    """Whatever can be refused is refused before anything is written."""
    config = Config(**model_options(options), only=("natural",), seed=options.seed, allow_chance=options.allow_chance)
    with ExitStack() as stack:
        setup = stack.enter_context(set_up(model, data, config))
        refuse_cases(data, setup.test.source.files or ())
        side, header = min(setup.test.shaping.size), findings.version.run.header if findings else None
        threat = choose_threat(options, header.attack if header else None, side)
        weakest = findings.weakest_first if findings else {}
        photos = choose_photos(options.corruptions, weakest, header.natural if header else {}, side)
        probe = _probe(setup)
        learner = _learner(model, setup, probe, group_norm=options.group_norm)
        from_scratch = starts_from_scratch(setup)

        tests = _test_images(setup, options, findings, stack, on_progress)
        images = shelve(setup.test, tests, _unnamed_file(folder, stack), options.seed, on_progress)
        recipe = make_recipe(options, threat, photos.records, len(images.trained), side)
        checks = Checks(make_objective(learner, recipe, setup.network, probe), images, photos)
        training = Training(
            model=setup.record,
            classes=setup.labelling.classes,
            images=images.counts,
            recipe=recipe,
            from_scratch=from_scratch,
        )
        training = stack.enter_context(taken_up(folder, training))
        if training.history and (folder / WEIGHTS_NAME).is_file():
            learner.load(read_weights(folder / WEIGHTS_NAME))
        else:
            original = _learner(model, setup, probe, group_norm=False) if options.group_norm else learner
            start = Checks(make_objective(original, recipe, setup.network, probe), images, photos).scores()
            history = Trainer(checks, start, folder / STATE_NAME, from_scratch=from_scratch).run(on_progress)
            export.save_weights(learner, folder / WEIGHTS_NAME)
            write_record(folder, training := training.model_copy(update={"history": history}))
        (folder / STATE_NAME).unlink(missing_ok=True)
        reason = _write_models(model, learner, setup, probe, folder, options.group_norm)
    cropped = partial(_open_test, setup, options) if options.group_norm and setup.test.shaping.fit else None
    out_of_reach = tests.out_of_reach if options.test is None else []
    home = next(model.parameters()).device if isinstance(model, nn.Module) else "cpu"
    module = learner.module.to(home) if learner.has_modes else None
    return Trained(training, module, photos, reason, out_of_reach, cropped)


def _probe(setup: Setup) -> Tensor:
    images = setup.test.batch(range(min(_PROBE_IMAGES, len(setup.test)))).images
    return images.to(setup.network.device)


def _learner(model: Any, setup: Setup, probe: Tensor, *, group_norm: bool) -> Learner:
    if setup.network.copies is not None:
        return onnx_learner(setup, Path(model), probe, group_norm=group_norm)
    return torch_learner(setup, probe, group_norm=group_norm)


def _open_test(setup: Setup, options: HardenOptions, stack: ExitStack, limit: int | None) -> ImageSet:
    source = open_source(options.test, stack, labelled=True, limit=limit, encoding=options.encoding)
    classes = setup.labelling.classes
    labels = match_labels(source, len(classes), export.named(classes), setup.network.class_ids).labels
    return ImageSet(source, choose(source, limit), setup.test.shaping, labels)


def _test_images(
    setup: Setup, options: HardenOptions, findings: Findings | None, stack: ExitStack, on_progress: OnProgress
) -> TestImages:
    """Every image of --test is kept out, also those that --limit leaves untested."""
    tests = TestImages(on_progress)
    if options.test is not None:
        tests.add(_open_test(setup, options, stack, None))
    for run in filter(None, (findings.version.run, findings.version.shifted)) if findings else ():
        tests.add_run(run, setup.test.shaping, options.encoding)
    return tests


def _unnamed_file(out: Path, stack: ExitStack) -> IO[bytes]:
    """Beside the results, since the system's folder for such files is often held in memory."""
    beside = next(place for place in (out, *out.resolve().parents) if place.is_dir())
    try:
        return stack.enter_context(TemporaryFile(dir=beside))
    except OSError as error:
        raise InputError(f"Cannot write to {out} ({first_line(error)}): choose another folder.") from None


def _write_models(
    model: Any, learner: Learner, setup: Setup, probe: Tensor, folder: Path, group_norm: bool
) -> str | None:
    """Returns why there is no ONNX file, for code that the exporter cannot follow."""
    if learner.has_modes:
        to_plain_layout(learner.module)
    if (whole := whole_file(model, folder)) and not whole.exists():
        export.save_whole(learner.module, Path(model), whole)
    # transformers would build BatchNorm again from the folder.
    if setup.network.name.startswith("hf:") and not group_norm and not (folder / PRETRAINED_NAME).exists():
        export.save_pretrained(learner.module, str(model).removeprefix("hf:"), folder / PRETRAINED_NAME)
    if (folder / ONNX_NAME).is_file():
        return None
    try:
        graph = (
            export.exported_graph(learner, setup, probe)
            if learner.has_modes
            else trained_graph(Path(model), learner, setup)
        )
        export.save_graph(graph, folder / ONNX_NAME, learner, setup, probe[1:])
    except OSError:
        raise
    except Exception as error:
        return first_line(error.__cause__ or error)
    return None
