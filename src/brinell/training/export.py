"""Write the trained model: its weights, and an ONNX file that takes [0, 1] images and names its classes."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnx_ir
import safetensors.torch
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from brinell.evaluation.setup import Setup
from brinell.models.onnx_file import load_onnx
from brinell.models.onnx_front import Crop, Front
from brinell.models.outputs import pick_scores
from brinell.models.scorer import Scorer
from brinell.models.trial import gap
from brinell.store.writing import replace_file
from brinell.training.learner import Learner, output_kind

# Of the spread of an image's logits.
_ROUNDING = 2e-3
_OPSET = 18


class _Deployed(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, module: nn.Module, setup: Setup) -> None:
        super().__init__()
        self.module, self.choice, network = module, setup.config.output, setup.network
        for name, values in (("mean", network.mean or (0.0,)), ("std", network.std or (1.0,))):
            self.register_buffer(name, torch.tensor(values, device=network.device).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return pick_scores(self.module((images - self.mean) / self.std), images.shape[0], self.choice)


def agrees(logits: Tensor, reference: Tensor) -> bool:
    """Up to rounding, and to a shift of all of an image's logits."""
    ours, theirs = (values - values.mean(1, keepdim=True) for values in (logits, reference))
    return bool(ours.isfinite().all()) and gap(ours, theirs) <= _ROUNDING * max(float(theirs.abs().max()), 1)


def save_weights(learner: Learner, file: Path) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in learner.weights().items()}
    replace_file(file, safetensors.torch.save(weights))


def save_whole(module: nn.Module, original: Path, file: Path) -> None:
    """In the original's format. Its tensors are on the CPU, so that it loads on any machine."""
    content, module = io.BytesIO(), copy.deepcopy(module).cpu()
    if file.suffix == ".pt2":
        program, weights = torch.export.load(original), module.state_dict()
        for name, tensor in program.state_dict.items():
            tensor.detach().copy_(weights[name])
        torch.export.save(program, content)
    elif isinstance(module, torch.jit.ScriptModule):
        torch.jit.save(module, content)
    else:
        torch.save(module, content)
    replace_file(file, content.getvalue())


def save_pretrained(module: nn.Module, name: str, folder: Path) -> None:
    """A Hugging Face model is loaded from a folder, with its processor."""
    import transformers  # noqa: PLC0415 - an optional package

    with TemporaryDirectory(prefix=".", dir=folder.parent) as draft:
        module.save_pretrained(Path(draft, folder.name))  # type: ignore[operator]
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        processor.save_pretrained(Path(draft, folder.name))
        Path(draft, folder.name).rename(folder)


def exported_graph(learner: Learner, setup: Setup, probe: Tensor) -> onnx.ModelProto:
    with _quiet():
        program = torch.onnx.export(
            _Deployed(learner.module, setup).eval(),
            (probe,),
            input_names=["images"],
            output_names=["scores"],
            dynamic_shapes=({0: torch.export.Dim.AUTO},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    # The exporter notes source lines, with this machine's paths, on every node.
    ClearMetadataAndDocStringPass()(program.model)
    return onnx_ir.to_proto(program.model)


def save_graph(graph: onnx.ModelProto, file: Path, learner: Learner, setup: Setup, probe: Tensor) -> None:
    """The file appears only once onnxruntime has given the trained model's answers with it."""
    _name_classes(graph, setup.labelling.classes)
    _front(setup, Front.of(graph)).note_in(graph)
    with TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        onnx.save(graph, draft := Path(folder, file.name))
        network = load_onnx(draft, setup.network.device)
        network.preprocess = setup.network.preprocess
        choice = setup.config.output if len(graph.graph.output) > 1 else None
        deployed = Scorer(network, [], choice, kind=output_kind(setup)).logits_of(network.forward)
        if not agrees(deployed(probe), learner.model.logits(probe)):
            raise ValueError("onnxruntime gives other answers with it than the trained model")
        draft.replace(file)


def named(classes: tuple[str, ...]) -> tuple[str, ...] | None:
    """None where the classes only have their numbers."""
    return None if classes == tuple(map(str, range(len(classes)))) else classes


def _front(setup: Setup, earlier: Front) -> Front:
    network, shaping = setup.network, setup.test.shaping
    return Front(
        normalised=earlier.normalised or bool(network.mean or network.std),
        preprocess=setup.record.preprocess,
        crop=Crop.like(shaping.fit, shaping.size) if shaping.fit else None,
        class_ids=network.class_ids,
    )


def _name_classes(graph: onnx.ModelProto, classes: tuple[str, ...]) -> None:
    if named(classes):
        # The loader takes the first entry that lists names.
        others = {entry.key: entry.value for entry in graph.metadata_props if entry.key != "classes"}
        onnx.helper.set_model_props(graph, {"classes": repr([*classes])} | others)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on operators and packages that the model does not use."""
    usual = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(usual)
