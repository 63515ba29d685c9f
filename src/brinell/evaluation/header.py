"""Write down the context of a run."""

import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata

import torch

from brinell.attacks import engine
from brinell.corruptions.catalogue import CORRUPTIONS
from brinell.data.image_set import ImageSet
from brinell.evaluation.setup import Setup
from brinell.store.records import AttackRecord, DataRecord, Header, SweepRecord

_LIBRARIES = ("brinell", "torch", "numpy", "pillow", "onnxruntime", "onnx2pytorch", "timm", "transformers")


def sweeps(setup: Setup) -> dict[str, SweepRecord]:
    side = min(setup.test.shaping.size)
    return {
        name: SweepRecord(title=kind.title, unit=kind.unit, strengths=kind.sweep(side))
        for name, kind in CORRUPTIONS.items()
        if "natural" in setup.config.only
    }


def make_header(setup: Setup, digests: Mapping[str, Sequence[bytes]], pieces: int) -> Header:
    config, device = setup.config, setup.prepared.model.device
    return Header(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        note=config.note,
        seed=config.seed,
        confidence=config.threshold,
        model=setup.record,
        probe=tuple(setup.prepared.probe_logits.nan_to_num(0, 0, 0).topk(2).values.flatten().tolist()),
        classes=setup.labelling.classes,
        data=_data_record(setup.test, digests[""], setup.labelling.origin),
        attack=_attack_record(setup) if "adversarial" in config.only else None,
        natural=sweeps(setup),
        ood={name: _data_record(images, digests[name]) for name, images in setup.ood.items()},
        pieces=pieces,
        remarks=tuple(note for images in (setup.test, *setup.ood.values()) for note in images.source.notes),
        device=torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads",
        versions={"python": platform.python_version()} | _installed(),
    )


def _attack_record(setup: Setup) -> AttackRecord:
    config, threat, descriptions = setup.config, setup.threat, setup.threat.descriptions()
    return AttackRecord(
        norm=config.norm,
        eps=config.eps,
        method=",".join(descriptions),
        version=engine.VERSION,
        settings=" ".join(descriptions.values()),
        success=threat.success_in_words(setup.labelling.classes),
        criterion=config.success,
        classes=(threat.wanted, threat.sources),
        confidence=threat.confidence,
        effort=config.effort,
        single_step=tuple(method.name for method in threat.methods if method.single_step),
    )


def _data_record(images: ImageSet, digests: Sequence[bytes], labels: str | None = None) -> DataRecord:
    source = images.source
    return DataRecord(
        source=source.name,
        sha256=images.fingerprint(digests),
        images=len(images),
        available=source.count,
        labels=labels,
    )


def _installed() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
