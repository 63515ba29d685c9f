"""Write down the context of a run."""

import platform
from datetime import UTC, datetime
from importlib import metadata

import torch

from brinell.attacks import engine
from brinell.evaluation.case_stage import case_header
from brinell.evaluation.certify_stage import certified_header
from brinell.evaluation.natural_stage import natural_header
from brinell.evaluation.outsider_stage import outsider_header
from brinell.evaluation.risk_stage import risk_header
from brinell.evaluation.served_stage import served_header
from brinell.evaluation.setup import Setup
from brinell.evaluation.task import Digests, data_record
from brinell.evaluation.unknown_stage import unknown_header
from brinell.store.records import AttackRecord, Header

_LIBRARIES = ("brinell", "torch", "numpy", "pillow", "onnxruntime", "onnx2pytorch", "timm", "transformers")


def make_header(setup: Setup, digests: Digests, pieces: int) -> Header:
    config = setup.config
    return Header(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        note=config.note,
        seed=config.seed,
        confidence=config.threshold,
        model=setup.record,
        probe=tuple(setup.prepared.probe_logits.nan_to_num(0, 0, 0).topk(2).values.flatten().tolist()),
        classes=setup.labelling.classes,
        data=data_record(setup.test, digests[""], setup.labelling.origin),
        attack=_attack_record(setup) if "adversarial" in config.only else None,
        floor=config.floor,
        **dict(natural_header(setup)),
        **dict(unknown_header(setup, digests)),
        **dict(risk_header(setup)),
        **dict(outsider_header(setup)),
        **dict(certified_header(setup)),
        **dict(case_header(setup)),
        **dict(served_header(setup)),
        shifted=config.shifted is not None,
        pieces=pieces,
        remarks=tuple(note for images in setup.datasets.values() for note in images.source.notes),
        device=_device_name(setup.prepared.model.device),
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


def _device_name(device: torch.device) -> str:
    threads = torch.get_num_threads()
    return (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {threads} thread{'s' * (threads > 1)}"
    )


def _installed() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
