"""Holds classify.py to other implementations: float32 to timm's, and int8 to onnxruntime's."""

from typing import Any

import click
import numpy as np
import onnx
import onnxruntime
import timm
import torch
from classify import MOBILENET, MODEL, Int8Network, Network
from numpy.typing import NDArray
from PIL import Image
from vision_models import OUTPUT, Conv, Model


def compare(name: str, ours: Any, theirs: Any, tolerance: float) -> None:
    error = np.abs(ours - np.asarray(theirs, np.float64)).max()
    print(f"{name}: largest difference {error:.1e}, allowed {tolerance:.0e}")
    if not error <= tolerance:
        raise click.ClickException(f"{name} differ")


def onnx_sums(layer: Conv, x: NDArray[np.uint8], zero_point: int, w: NDArray[np.int8]) -> Any:
    """ConvInteger. Its weights are unsigned, because signed ones may saturate without VNNI."""
    inputs = {
        "x": x.transpose(0, 3, 1, 2),
        "w": (w.transpose(3, 2, 0, 1).astype(int) + 128).astype(np.uint8),
        "x_zero_point": np.array(zero_point, np.uint8),
        "w_zero_point": np.array(128, np.uint8),
    }
    make = onnx.helper
    window = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4, "group": layer.groups}
    graph = make.make_graph(
        [make.make_node("ConvInteger", list(inputs), ["sums"], **window)],
        "layer",
        [],
        [make.make_tensor_value_info("sums", onnx.TensorProto.INT32, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in inputs.items()],
    )
    model = make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", 17)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0]


def code_errors(model: Model, network: Int8Network) -> NDArray[np.float64]:
    """How far each layer is from the exact result on the same input, in steps of its codes."""
    codes = {name: x.get() for name, x in network.tensors.items()}

    def real(name: str) -> torch.Tensor:
        scale, zero_point = network.ranges[name]
        return (torch.from_numpy(codes[name]).permute(0, 3, 1, 2).double() - zero_point) * scale

    errors = []
    for layer in model.layers:
        if isinstance(layer, Conv):
            x_scale, zero_point = network.ranges[layer.source]
            w, w_scale, bias = layer.in_int8(x_scale)
            sums = onnx_sums(layer, codes[layer.source], zero_point, w) + bias[:, None, None]
            exact = torch.from_numpy(sums * (x_scale * w_scale[:, None, None]))
            exact += real(layer.residual) if layer.residual else 0
            if layer.activation:
                exact = exact.clamp(0, 6 if layer.activation == "relu6" else None)
        elif layer.kind == "max_pool":
            exact = torch.nn.functional.max_pool2d(real(layer.source), 3, 2, 1)
        else:
            exact = real(layer.source).mean((2, 3), keepdim=True)
        scale, zero_point = network.ranges[layer.name]
        steps = exact.permute(0, 2, 3, 1).numpy() / scale
        if layer.name == OUTPUT:
            errors.append(np.abs(codes[OUTPUT] / scale - steps).max())
        else:
            errors.append(np.abs(codes[layer.name] - np.clip(steps + zero_point, 0, 255)).max())
    return np.array(errors)


@click.command("classify", help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False))
def check_classify(photo: str) -> None:
    image = Image.open(photo).convert("RGB")
    for name in MODEL, MOBILENET:
        model, theirs = Model(name), timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
        nchw = transform(image)[None]
        pixels, expected = nchw.permute(0, 2, 3, 1).numpy().copy(), theirs(nchw).detach().numpy()
        # One step of an 8-bit pixel is 0.018 here.
        compare(f"{name}, pixels", model.prepare(image), pixels, 2e-2)
        compare(f"{name}, logits", Network(model, pixels.shape)(pixels), expected, 1e-4)

        network = Int8Network(model, pixels.shape, pixels, keep=True)
        logits = network(pixels)
        # Rounding moves a code by up to half a step.
        beyond = np.maximum(code_errors(model, network) - 0.5, 0)
        compare(f"{name}, int8 layers beyond their rounding", beyond, 0, 1e-3)
        compare(f"{name}, int8 logits (their deviation)", np.std(logits - expected), 0, 0.4)


if __name__ == "__main__":
    check_classify()
