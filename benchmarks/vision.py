"""Whole networks beside onnxruntime: `scripts/python benchmarks/vision.py [SECTION...]`.

Both sides go from float32 pixels on the host to logits on the host, one image at a time.
"""

from figures import ROOT, report, run_sections  # isort: skip

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnxruntime
from matplotlib.cbook import get_sample_data
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image

from clgemm.bench.timer import Contestant, time_interleaved

sys.path.insert(0, str(ROOT / "examples"))
from classify import MOBILENET, MODEL, Int8Network, Network
from vision_models import INPUT, OUTPUT, Conv, Model

Pixels = NDArray[np.float32]
make = onnx.helper


def onnx_model(model: Model, shape: tuple[int, ...]) -> onnx.ModelProto:
    """The graph that PyTorch's exporter writes: NCHW, with batch normalisation folded."""
    nodes, constants = [], {}
    for layer in model.layers:
        name, steps = layer.name, []
        if not isinstance(layer, Conv):
            window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
            largest = layer.kind == "max_pool"
            steps.append(("MaxPool", [], window) if largest else ("GlobalAveragePool", [], {}))
        elif name == OUTPUT:
            constants |= {f"{name}.w": layer.w[0, 0].T, f"{name}.b": layer.bias}
            steps += [("Flatten", [], {}), ("Gemm", [f"{name}.w", f"{name}.b"], {"transB": 1})]
        else:
            constants |= {f"{name}.w": layer.w.transpose(3, 2, 0, 1), f"{name}.b": layer.bias}
            window = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
            window |= {"kernel_shape": layer.w.shape[:2], "group": layer.groups}
            steps.append(("Conv", [f"{name}.w", f"{name}.b"], window))
            if layer.residual:
                steps.append(("Add", [layer.residual], {}))
            if layer.activation == "relu":
                steps.append(("Relu", [], {}))
            elif layer.activation == "relu6":
                constants |= {"zero": np.float32(0), "six": np.float32(6)}
                steps.append(("Clip", ["zero", "six"], {}))
        source = layer.source
        for index, (kind, others, attributes) in enumerate(steps, 1):
            target = name if index == len(steps) else f"{name}.{kind}"
            nodes.append(make.make_node(kind, [source, *others], [target], target, **attributes))
            source = target
    graph = make.make_graph(
        nodes,
        "classifier",
        [make.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, shape)],
        [make.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    built = make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", 17)])
    return onnx.shape_inference.infer_shapes(built)


def onnx_call(model: onnx.ModelProto, nchw: Pixels) -> Callable[[], Any]:
    """With every optimisation, and a thread pinned to each core, which spins only during a run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {INPUT: nchw})[0]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, nchw: Pixels) -> None:
        self.left = iter([{INPUT: nchw}])

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self.left, None)


def quantized(model: onnx.ModelProto, nchw: Pixels, form: str) -> onnx.ModelProto:
    """By onnxruntime's own tool, with the types that it runs fastest on x86 and Arm alike."""
    logging.disable(logging.WARNING)  # It advises folding what is folded already.
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            Samples(nchw),
            quantization.QuantFormat.from_string(form),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return onnx.load(target)


def race(title: str, name: str, int8: bool, target: float) -> None:
    model = Model(name)
    pixels = model.prepare(Image.open(get_sample_data("grace_hopper.jpg")))
    nchw = pixels.transpose(0, 3, 1, 2).copy()
    graph = onnx_model(model, nchw.shape)
    peers = {"float32": onnx_call(graph, nchw)}
    expected = peers["float32"]()
    if int8:
        ours: Network = Int8Network(model, pixels.shape, pixels)
        peers = {f: onnx_call(quantized(graph, nchw, f), nchw) for f in ("QOperator", "QDQ")}
        errors = {form: np.std(peer() - expected) for form, peer in peers.items()}
        most = 1.25 * min(errors.values())
    else:
        ours, most = Network(model, pixels.shape), 1e-4
    error = np.std(ours(pixels) - expected)
    if not error <= most:
        sys.exit(f"{title}: the logits are {error:.1e} from float32's; {most:.1e} is allowed")

    contestants = {form: Contestant(peer) for form, peer in peers.items()}
    contestants["ours"] = Contestant(partial(ours, pixels))
    times = time_interleaved(contestants, turn=0.06, rounds=11)
    own = times.pop("ours")
    theirs = ", ".join(f"{form} {timing.seconds * 1e3:.2f}" for form, timing in times.items())
    print(f"{title}: {own.seconds * 1e3:.2f} ms; onnxruntime {theirs}")
    ratio = min(own.speedup_over(timing) for timing in times.values())
    report(f"{title}: times the speed of onnxruntime", ratio, target)


def resnet18() -> None:
    race("ResNet-18, float32", MODEL, False, 1.5)


def mobilenetv2() -> None:
    race("MobileNetV2, float32", MOBILENET, False, 1.2)


def resnet18_int8() -> None:
    race("ResNet-18, int8", MODEL, True, 1.0)


def mobilenetv2_int8() -> None:
    race("MobileNetV2, int8", MOBILENET, True, 1.0)


if __name__ == "__main__":
    run_sections(resnet18, mobilenetv2, resnet18_int8, mobilenetv2_int8)
