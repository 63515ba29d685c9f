"""Models by name. Size, crop, normalisation and class names come from each model's own config."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from brinell.errors import InputError, first_line
from brinell.models.network import Network
from brinell.models.weights import load_weights, read_weights, unwrapped


@contextmanager
def _hub(prefix: str, name: str, package: str) -> Iterator[Any]:
    """Each of them resizes photos with torchvision."""
    needed = dict.fromkeys([package, "torchvision"])
    try:
        library, *_ = map(importlib.import_module, needed)
    except ImportError as error:
        raise InputError(
            f"{prefix}: models need {' and '.join(needed)} ({first_line(error)}): run pip install {' '.join(needed)}."
        ) from None
    try:
        # Building a network draws its initial weights.
        with torch.random.fork_rng([]):
            yield library
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, UnpicklingError) or isinstance(error.__cause__, UnpicklingError):
            raise InputError(f"The weights of {prefix}:{name} hold code: save them as safetensors.") from error
        raise InputError(
            f"Cannot load {prefix}:{name} ({first_line(error)}): check the name and your network."
        ) from error


def _with_weights(build: Callable[..., Any], file: Path) -> Any:
    """Build an architecture with as many classes as the checkpoint's head has, and load it."""
    state, model = read_weights(file), build()
    head, last = [*model.named_parameters()][-1]
    count = len(unwrapped(state, model).get(head, last))
    model = model if count == len(last) else build(num_classes=count)
    load_weights(model, state, file)
    return model


def load_timm(name: str, weights: Path | None, device: torch.device) -> Network:
    with _hub("timm", name, "timm") as timm:
        build = partial(timm.create_model, name)
        model = _with_weights(build, weights) if weights else build(pretrained=True)
        settings = timm.data.resolve_model_data_config(model)
        transform = timm.data.create_transform(**settings)
    del transform.transforms[-2:]  # to tensor, and normalise
    classes, class_ids = model.pretrained_cfg.get("label_names") if not weights else None, None
    if not classes and (subset := timm.data.infer_imagenet_subset(model)):
        imagenet = timm.data.ImageNetInfo(subset)
        classes, class_ids = imagenet.label_descriptions(), tuple(imagenet.label_names())
    channels, height, width = settings["input_size"]
    return Network(
        f"timm:{name}",
        model,
        device,
        size=(height, width),
        channels=channels,
        fit=transform,
        fit_text=f"{settings['interpolation']} resize, {settings['crop_mode']} crop of {settings['crop_pct']:.1%}",
        mean=tuple(settings["mean"]),
        std=tuple(settings["std"]),
        classes=tuple(classes) if classes else None,
        class_ids=class_ids,
    )


def load_torchvision(name: str, weights: Path | None, device: torch.device) -> Network:
    """NAME is an architecture, with its default weights, or such as resnet50.IMAGENET1K_V1."""
    architecture, _, version = name.partition(".")
    if weights and architecture in ("googlenet", "inception_v3"):
        raise InputError(f"Weights do not say how {architecture} scales its input: build it in a file.py:factory.")
    with _hub("torchvision", name, "torchvision") as torchvision:
        published = torchvision.models.get_model_weights(architecture)[version or "DEFAULT"]
        build = partial(torchvision.models.get_model, architecture)
        model = _with_weights(build, weights) if weights else build(weights=published)
        preset = published.transforms()
        resize = torchvision.transforms.Resize(preset.resize_size, preset.interpolation)
    side = preset.crop_size[0]
    return Network(
        f"torchvision:{name}",
        model,
        device,
        size=(side, side),
        channels=3,
        fit=torchvision.transforms.Compose([resize, torchvision.transforms.CenterCrop(side)]),
        fit_text=f"{preset.interpolation.value} resize to {preset.resize_size[0]}, center crop",
        mean=tuple(preset.mean),
        std=tuple(preset.std),
        classes=tuple(published.meta["categories"]),
    )


def load_hugging_face(name: str, weights: Path | None, device: torch.device) -> Network:
    """NAME is a repository, or a folder written by save_pretrained."""
    if weights:
        raise InputError("hf: models take no --weights: pass the folder of save_pretrained as hf:FOLDER.")
    if Path(name, "config.json").is_file() and not _has_processor(Path(name)):
        raise InputError(f"{name} does not say how photos are prepared: add the processor with its save_pretrained.")
    with _hub("hf", name, "transformers") as transformers:
        model, loading = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    if loading["missing_keys"]:
        raise InputError(f"hf:{name} has no trained classification head: choose an image classifier.")
    # The swap to BGR moves into the model, so that corruptions and the report get true colours.
    if swaps := getattr(processor, "do_flip_channel_order", False):
        model.register_forward_pre_hook(_to_bgr)

    def processed(picture: Image.Image) -> Tensor:
        pixels: Tensor = processor(picture, return_tensors="pt")["pixel_values"][0].double()
        return pixels.flip(0) if swaps else pixels

    # Processors differ in their arithmetic and in what can be switched off, so it is read off black and white.
    black, white = (processed(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white"))
    _, height, width = black.shape
    low, gain = (values[:, height // 2, width // 2] for values in (black, white - black))

    def fit(picture: Image.Image) -> Image.Image:
        levels = (processed(picture).permute(1, 2, 0) - low) / gain * 255
        return Image.fromarray(levels.round().clamp(0, 255).byte().numpy())

    return Network(
        f"hf:{name}",
        model,
        device,
        size=(height, width),
        channels=3,
        fit=fit,
        fit_text=f"resized by the model's {type(processor).__name__}",
        mean=tuple((-low / gain).round(decimals=6).tolist()),
        std=tuple((1 / gain).round(decimals=6).tolist()),
        classes=tuple(label for _, label in sorted(model.config.id2label.items())),
    )


def _has_processor(folder: Path) -> bool:
    """A timm model's config describes its own."""
    return any(folder.glob("*processor_config.json")) or b"pretrained_cfg" in (folder / "config.json").read_bytes()


def _to_bgr(_model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(images.flip(1) for images in inputs)


HUBS: dict[str, Callable[[str, Path | None, torch.device], Network]] = {
    "timm": load_timm,
    "hf": load_hugging_face,
    "torchvision": load_torchvision,
}
