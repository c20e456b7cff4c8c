"""timm's ResNet-18 and MobileNetV2 as lists of layers, and their 8-bit forms. All on the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import click
import hub
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Weights = dict[str, NDArray[np.float32]]
INPUT, OUTPUT = "pixels", "logits"


@dataclass(frozen=True)
class Conv:
    """Makes the tensor `name` from the tensors `source` and `residual`."""

    name: str
    source: str
    w: NDArray[np.float32]  # HWIO
    bias: NDArray[np.float32]
    stride: int = 1
    groups: int = 1
    activation: Literal["relu", "relu6"] | None = None
    residual: str | None = None

    @property
    def padding(self) -> int:
        return len(self.w) // 2

    @property
    def inputs(self) -> set[str]:
        return {self.source, self.residual or self.source}

    def shape(self, source: tuple[int, ...]) -> tuple[int, ...]:
        images, height, width, _ = source
        return images, -(-height // self.stride), -(-width // self.stride), len(self.bias)

    def in_int8(self, x_scale: float) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """int8 weights, their scale for each output channel, and an int32 bias."""
        # The second term keeps the bias of a channel with next to no weights within int32.
        scale = np.maximum(np.abs(self.w).max((0, 1, 2)) / 127, np.abs(self.bias) / x_scale / 2**30)
        scale = np.maximum(scale, 1e-12)
        bias = np.rint(self.bias / (x_scale * scale))
        return np.rint(self.w / scale).astype(np.int8), scale, bias.astype(np.int32)


@dataclass(frozen=True)
class Pool:
    """The largest of 3x3 pixels with stride 2, or the mean of the whole image."""

    name: str
    source: str
    kind: Literal["max_pool", "mean_pool"]

    @property
    def inputs(self) -> set[str]:
        return {self.source}

    def shape(self, source: tuple[int, ...]) -> tuple[int, ...]:
        images, height, width, channels = source
        sides = ((height + 1) // 2, (width + 1) // 2) if self.kind == "max_pool" else (1, 1)
        return images, *sides, channels


class Quantization(NamedTuple):
    """A uint8 `code` stands for `(code - zero_point) * scale`."""

    scale: float = 1.0
    zero_point: int = 0

    @classmethod
    def covering(cls, values: NDArray[np.float32]) -> "Quantization":
        low, high = min(float(values.min()), 0), max(float(values.max()), 1e-6)
        scale = float(np.float32((high - low) / 255))
        return cls(scale, round(-low / scale))


def _conv(weights: Weights, name: str, norm: str, source: str, **fields: Any) -> Conv:
    """A convolution with the batch normalisation `norm` folded into its weights and bias."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    w = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
    return Conv(name, source, w, bias, groups=len(bias) if w.shape[2] == 1 else 1, **fields)


def _head(weights: Weights, name: str, source: str) -> Iterator[Conv | Pool]:
    yield Pool("mean", source, "mean_pool")
    yield Conv(OUTPUT, "mean", weights[f"{name}.weight"].T[None, None], weights[f"{name}.bias"])


def resnet18(weights: Weights) -> Iterator[Conv | Pool]:
    yield _conv(weights, "conv1", "bn1", INPUT, stride=2, activation="relu")
    yield Pool(x := "pool", "conv1", "max_pool")
    for block in (f"layer{stage}.{index}." for stage in (1, 2, 3, 4) for index in (0, 1)):
        first, second, shortcut, stride = block + "conv1", block + "conv2", x, 1
        if block + "downsample.0.weight" in weights:
            shortcut, stride = block + "downsample.0", 2
            yield _conv(weights, shortcut, block + "downsample.1", x, stride=2)
        yield _conv(weights, first, block + "bn1", x, stride=stride, activation="relu")
        yield _conv(weights, second, block + "bn2", first, residual=shortcut, activation="relu")
        x = second
    yield from _head(weights, "fc", x)


def mobilenetv2(weights: Weights) -> Iterator[Conv | Pool]:
    yield _conv(weights, "conv_stem", "bn1", INPUT, stride=2, activation="relu6")
    yield _conv(
        weights, x := "blocks.0.0.conv_dw", "blocks.0.0.bn1", "conv_stem", activation="relu6"
    )
    yield _conv(weights, "blocks.0.0.conv_pw", "blocks.0.0.bn2", x)
    x = "blocks.0.0.conv_pw"
    for stage, (count, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for index in range(count):
            block = f"blocks.{stage}.{index}."
            wide, mixed, narrow = block + "conv_pw", block + "conv_dw", block + "conv_pwl"
            step, shortcut = (1, x) if index else (stride, None)
            yield _conv(weights, wide, block + "bn1", x, activation="relu6")
            yield _conv(weights, mixed, block + "bn2", wide, stride=step, activation="relu6")
            yield _conv(weights, narrow, block + "bn3", mixed, residual=shortcut)
            x = narrow
    yield _conv(weights, "conv_head", "bn2", x, activation="relu6")
    yield from _head(weights, "classifier", "conv_head")


ARCHITECTURES = {"resnet18": resnet18, "mobilenetv2_100": mobilenetv2}


class Model:
    def __init__(self, name: str) -> None:
        """`name` is on the hub, or a folder."""
        architecture = hub.read_config(name).get("architecture")
        if architecture not in ARCHITECTURES:
            raise click.ClickException(
                f"{name} has architecture={architecture!r}; use {' or '.join(ARCHITECTURES)}"
            )
        config, weights = hub.load(name)
        self.layers = list(ARCHITECTURES[architecture](weights))
        self.input = config["pretrained_cfg"]

    def prepare(self, photo: Image.Image) -> NDArray[np.float32]:
        """The middle of a photo, scaled and normalised as in training: [1, H, W, 3]."""
        photo, size = ImageOps.exif_transpose(photo).convert("RGB"), self.input["input_size"][1]
        sides = np.array(photo.size)
        scaled = sides * int(size / self.input["crop_pct"]) // sides.min()
        corner = np.round((scaled - size) / 2)
        box = np.ravel([corner, corner + size] * sides / scaled)
        pixels = np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC, tuple(box)))
        return ((pixels / 255 - self.input["mean"]) / self.input["std"])[None].astype(np.float32)
