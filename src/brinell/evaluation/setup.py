"""Fit a model and its data together, refusing what does not fit."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from brinell.attacks.threat import Threat, make_threat
from brinell.config import Config
from brinell.core.memory import halved, out_of_memory
from brinell.data.classes import Labelling, find_class, match_labels, read_classes
from brinell.data.image_set import ImageSet
from brinell.data.selection import choose, open_source
from brinell.data.shaping import Shaping, shape_of
from brinell.data.source import Source
from brinell.errors import InputError
from brinell.evaluation.costs import costs_for
from brinell.evaluation.detectors import HIDDEN_FEATURES, NO_FEATURES, NO_TRAINING, Detectors, Fitting, line_up
from brinell.evaluation.unknown_sets import TRAINING, CopySearch, generated_sets
from brinell.models.features import find_tap
from brinell.models.isolation import isolated, seed_model
from brinell.models.layers import TorchLayers
from brinell.models.load import load_network
from brinell.models.network import Network, RawForward
from brinell.models.prepare import PROBE_IMAGES, Prepared, model_hash, prepare
from brinell.store.records import ModelRecord
from brinell.store.risk_records import Costs


@dataclass(frozen=True)
class Setup:
    config: Config
    network: Network
    modules: list[nn.Module]
    prepared: Prepared
    record: ModelRecord
    labelling: Labelling
    threat: Threat
    costs: Costs | None
    test: ImageSet
    ood: dict[str, ImageSet]
    """The user's sets, or else generated ones. Empty where that test is left out."""
    detectors: Detectors | None
    copies: CopySearch | None
    """Only with training images."""

    @property
    def datasets(self) -> dict[str, ImageSet]:
        """Every set that a task may read, by name and in the order of work. The test set's name is empty."""
        return ({TRAINING: self.copies.train} if self.copies else {}) | {"": self.test} | self.ood


@contextmanager
def set_up(model: Any, data: Any, config: Config, folder: Path | None = None) -> Iterator[Setup]:
    """`folder` is the run's, where a served model's queries are counted."""
    with ExitStack() as stack:
        # Data first: a wrong path should not wait for a download.
        source = open_source(data, stack, labelled=True, limit=config.limit, encoding=config.encoding)
        unknown = {
            name: open_source(given, stack, labelled=False, limit=config.limit, encoding=config.encoding)
            for name, given in config.ood.items()
            if "ood" in config.only
        }
        training = _open_training(config, stack)
        network = load_network(model, config, folder=folder)
        modules = stack.enter_context(isolated(network))
        seed_model(network.device, config.seed)
        test, prepared = _try_shapes(network, modules, source, config)

        count = prepared.model.class_count
        own_names = network.classes if network.classes and len(network.classes) == count else None
        names = read_classes(config.classes, count, config.encoding) if config.classes else own_names
        labelling = match_labels(source, count, names, network.class_ids)
        record = _record(network, modules, prepared, test.shaping, config)
        # Unknown photos come in any size, and the model's is known by now.
        any_size = dataclasses.replace(test.shaping, resize_pictures=True)
        ood = {name: ImageSet(other, choose(other, config.limit), any_size) for name, other in unknown.items()}
        threat = make_threat(config, prepared.model, lambda given: find_class(given, labelling.classes))
        costs = costs_for(config, labelling.classes)
        test = dataclasses.replace(test, labels=labelling.labels)
        train = ImageSet(training, choose(training, None), any_size) if training else None
        detectors = None
        if "ood" in config.only:
            ood = ood or generated_sets(test, config.seed)
            detectors = line_up(prepared, _fitting(network, modules, prepared, labelling, train, config))
        copies = CopySearch(test, train) if train else None
        yield Setup(config, network, modules, prepared, record, labelling, threat, costs, test, ood, detectors, copies)


def _record(
    network: Network, modules: list[nn.Module], prepared: Prepared, shaping: Shaping, config: Config
) -> ModelRecord:
    return ModelRecord(
        name=network.name,
        sha256=model_hash(network, modules, prepared),
        input=(shaping.channels, *shaping.size),
        resizing=network.fit_text if shaping.fit else "stretched where the size differs",
        mean=network.mean,
        std=network.std,
        output_kind=prepared.output_kind,
        output=config.output,
        has_gradients=prepared.model.stand_in is not None,
        gradients=prepared.model.source,
        unstable=prepared.model.unstable,
        random=prepared.model.draws > 1,
        preprocess=network.preprocess.name if network.preprocess else None,
    )


def _open_training(config: Config, stack: ExitStack) -> Source | None:
    """--limit does not apply: a search of some of the training images would clear a test set wrongly."""
    fitted = "ood" in config.only
    if config.train is None and config.features and fitted:
        raise InputError("--features serves detectors that are fitted to training images: add --train DATA.")
    if config.train is None:
        return None
    return open_source(config.train, stack, labelled=fitted, limit=None, encoding=config.encoding)


def _fitting(
    network: Network,
    modules: list[nn.Module],
    prepared: Prepared,
    labelling: Labelling,
    train: ImageSet | None,
    config: Config,
) -> Fitting | str:
    """Or the reason why no detector can be fitted."""
    model = prepared.model
    if model.access != "white-box":
        return HIDDEN_FEATURES
    if train is None:
        return NO_TRAINING
    labels = match_labels(train.source, model.class_count, labelling.classes, network.class_ids).labels
    images = train.batch(range(min(PROBE_IMAGES, len(train)))).images.to(model.device)
    # Features are lost from a batch that is split while it is watched, so the size that fits is found first.
    model.draw(images.repeat(2, 1, 1, 1))
    tap = find_tap(network.layers or TorchLayers(modules), model, images, config.features)
    return Fitting(model, tap, dataclasses.replace(train, labels=labels), config.seed) if tap else NO_FEATURES


def _try_shapes(
    network: Network, modules: list[nn.Module], source: Source, config: Config
) -> tuple[ImageSet, Prepared]:
    """Torch code does not say whether it wants grey or colour, so picture files are offered as both."""
    indices = choose(source, config.limit)
    first = next(iter(source.read(indices)))
    channels, height, width = shape_of(first.image)
    if config.size and network.size and config.size != network.size and not network.fit:
        raise InputError(f"{network.name} only takes {network.size[0]}x{network.size[1]} images: change --size.")
    size = config.size or network.size
    fit = network.fit if size == network.size else None
    either = [3, 1] if isinstance(first.image, Image.Image) else [channels]
    errors = []
    for wanted in [network.channels] if network.channels else either:
        shaping = Shaping(wanted, size or (height, width), fit, bool(size), bool(config.size or fit))
        images = ImageSet(source, indices, shaping)
        try:
            return images, _prepare_in_memory(
                network, modules, images.batch(range(min(PROBE_IMAGES, len(images)))).images, config
            )
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _prepare_in_memory(network: Network, modules: list[nn.Module], images: Tensor, config: Config) -> Prepared:
    """Where even the few images of the probe do not fit in memory, the network gets them in parts."""
    size, whole = PROBE_IMAGES, network.forward
    while True:
        try:
            return prepare(network, modules, images, config)
        except InputError as error:
            if not out_of_memory(error):
                raise
            size = halved(size, error)
        network = dataclasses.replace(network, forward=_in_parts(whole, size))
        config = config.model_copy(update={"batch_size": size})


def _in_parts(forward: RawForward, size: int) -> RawForward:
    return lambda images: tree_map(lambda *parts: torch.cat(parts), *map(forward, images.split(size)))
