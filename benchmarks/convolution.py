"""conv2d beside its peers: `scripts/python benchmarks/convolution.py [SECTION...]`."""

from figures import on_device, report, run_sections  # isort: skip

import ctypes
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import pyopencl as cl
import pyopencl.array as cl_array

import clgemm
from clgemm.bench.clblast import Call, CLBlast
from clgemm.bench.probes import copy_bandwidth
from clgemm.bench.timer import Contestant, sample, time_interleaved
from clgemm.device.discovery import profile_of

queue = clgemm.default_queue()
Result = tuple[dict[str, float], float]
BURST = 8  # A network enqueues layer after layer and waits once.


def bind_convgemm(
    x: cl_array.Array, w: cl_array.Array, out: cl_array.Array, stride: int, padding: int
) -> Call:
    """CLBlast's convolution of float32 NCHW `x` by OIHW `w` into NCHW `out`."""
    cross_correlation = ctypes.c_int(151)  # from clblast_c.h
    (images, *image), (outputs, _, *taps) = x.shape, w.shape
    geometry = (*image, *taps, padding, padding, stride, stride, 1, 1, outputs, images)
    buffers = (x.data, 0, w.data, 0, out.data, 0)
    return CLBlast(queue).bind("S", "convgemm", cross_correlation, *geometry, *buffers)


class Layer(NamedTuple):
    size: int
    inputs: int
    outputs: int
    taps: int
    stride: int = 1
    groups: int = 1
    batch: int = 1

    def __str__(self) -> str:
        image = f"{self.batch}x{self.size}x{self.size}x{self.inputs}"
        groups = f" in {self.groups} groups" if 1 < self.groups < self.inputs else ""
        return f"{image} to {self.outputs}, {self.taps}x{self.taps}/{self.stride}{groups}"

    @classmethod
    def depthwise(
        cls, size: int, channels: int, stride: int = 1, batch: int = 1, taps: int = 3
    ) -> "Layer":
        return cls(size, channels, channels, taps, stride, channels, batch)


def onnx_call(layer: Layer, x: Any, w: Any) -> Callable[[], Any]:
    """onnxruntime on NCHW, with the weights as constants so that it may pack them."""
    geometry = {"strides": [layer.stride] * 2, "pads": [layer.taps // 2] * 4, "group": layer.groups}
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node("Conv", ["x", "w"], ["y"], **geometry)],
        "conv",
        [make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [make.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(w, "w")],
    )
    model = make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})[0]


def measure(layer: Layer, with_clblast: bool = False) -> Result:
    """Checks a layer and prints its speed. Gives that as a multiple of each peer's, and bytes/s."""
    size, inputs, outputs, taps, stride, groups, batch = layer
    rng, padding = np.random.default_rng(0), taps // 2
    nchw = rng.random((batch, inputs, size, size), np.float32) - 0.5
    oihw = rng.random((outputs, inputs // groups, taps, taps), np.float32) - 0.5
    x = cl_array.to_device(queue, nchw.transpose(0, 2, 3, 1).copy())
    w = clgemm.pack_conv2d(oihw.transpose(2, 3, 1, 0), groups)
    out = clgemm.conv2d(x, w, stride=stride, padding=padding)
    peer = onnx_call(layer, nchw, oihw)
    expected = peer()
    np.testing.assert_array_less(np.abs(out.get().transpose(0, 3, 1, 2) - expected).max(), 1e-3)

    contestants = {"": on_device(clgemm.conv2d, x, w, stride=stride, padding=padding, out=out)}
    m, k = out.size // outputs, oihw[0].size
    if groups == 1:
        a = cl_array.to_device(queue, np.ones((m, k), np.float32))
        b = clgemm.pack(oihw.reshape(outputs, k).T)
        contestants["gemm"] = on_device(clgemm.gemm, a, b, out=out.reshape(m, outputs))
    if with_clblast:
        arrays = [cl_array.to_device(queue, v) for v in (nchw, oihw, np.zeros_like(expected))]
        convgemm = bind_convgemm(*arrays, stride, padding)
        convgemm()
        np.testing.assert_allclose(arrays[2].get(), expected, atol=1e-3)
        contestants["Convgemm"] = on_device(convgemm)
        # Convgemm has no tuned parameters for a CPU. This is what CLBlast reaches with them.
        plain = cl_array.to_device(queue, oihw.reshape(outputs, k).T.copy())
        contestants["tuned Sgemm"] = CLBlast(queue).tuned(a, plain, out.reshape(m, outputs))[1]
    contestants["onnxruntime"] = Contestant(peer)
    times = time_interleaved(contestants, rounds=7, burst=BURST if x.nbytes < 2**23 else 1)
    ours, moved = times.pop(""), x.nbytes + out.nbytes
    ratios = {name: ours.speedup_over(theirs) for name, theirs in times.items()}
    if (groups, taps) == (inputs, 3):
        ratios["a copy of its size"] = moved / ours.seconds / copy_bandwidth(queue, moved // 2)
    gflops, gigabytes = 2e-9 * m * outputs * k / ours.seconds, 1e-9 * moved / ours.seconds
    speed = f"{ours.seconds * 1e3:7.3f} ms {gflops:4.0f} GFLOPS {gigabytes:3.0f} GB/s"
    print(f"{layer!s:39}{speed}", *(f"{ratio:5.2f}x {name}" for name, ratio in ratios.items()))
    return ratios, moved / ours.seconds


def summarize(title: str, results: list[Result], targets: dict[str, Any]) -> None:
    for peer in results[0][0]:
        mean = geometric_mean(ratios[peer] for ratios, _ in results)
        report(f"{title}: times the speed of {peer}", mean, targets.get(peer))


def resnet18() -> None:
    layers = [Layer(224, 3, 64, 7, 2), Layer(56, 64, 64, 3)]
    for size, inputs in (56, 64), (28, 128), (14, 256):
        layers += [Layer(size, inputs, 2 * inputs, taps, 2) for taps in (3, 1)]
        layers.append(Layer(size // 2, 2 * inputs, 2 * inputs, 3))
    results = [measure(layer, with_clblast=True) for layer in layers]
    summarize("ResNet-18", results, {"Convgemm": 2.0, "gemm": 0.85})


def depthwise() -> None:
    """MobileNet's layers: for one image, which stays in the cache, and in batches of 64 MiB."""
    layers = (112, 32, 1), (112, 96, 2), (56, 144, 1), (28, 256, 1), (14, 512, 1)
    for title, size in ("one image", 0), ("large batches", 2**26):
        results = [
            measure(Layer.depthwise(side, channels, stride, size // (4 * side**2 * channels) + 1))
            for side, channels, stride in layers
        ]
        summarize(f"depthwise, {title}", results, {"a copy of its size": 0.6 if size else None})
        share = geometric_mean(rate for _, rate in results) / copy_bandwidth(queue)
        report(f"depthwise, {title}: share of the device's copy bandwidth", share, 0.6)


def faster_ways() -> None:
    """Winograd's algorithm and int8, on the 3x3 layers of ResNet and of VGG."""
    rng, has_dots = np.random.default_rng(0), profile_of(queue.device).instructions.byte_dot
    for size, channels in (56, 64), (28, 128), (14, 256), (7, 512), (112, 128), (28, 512), (19, 96):
        x = rng.integers(0, 256, (1, size, size, channels), np.uint8)
        w = rng.integers(-127, 128, (3, 3, channels, channels), np.int8)
        floats = cl_array.to_device(queue, x.astype(np.float32)), w.astype(np.float32)
        scales = {"x_scale": 1, "w_scale": np.ones(channels), "out_scale": 8192}
        calls = {
            "direct": partial(clgemm.conv2d, floats[0], clgemm.pack_conv2d(floats[1])),
            "Winograd": partial(
                clgemm.conv2d, floats[0], clgemm.pack_conv2d(floats[1], winograd=True)
            ),
            "int8": partial(
                clgemm.quantized_conv2d,
                cl_array.to_device(queue, x),
                clgemm.pack_conv2d(w),
                **scales,
            ),
        }
        outs = {name: call(padding=1, activation="relu") for name, call in calls.items()}
        expected = outs["direct"].get()
        np.testing.assert_allclose(outs["Winograd"].get(), expected, atol=1e-4 * expected.max())
        np.testing.assert_allclose(outs["int8"].get(), (expected / 8192).clip(0, 255), atol=0.51)
        contestants = {
            name: on_device(call, padding=1, activation="relu", out=outs[name])
            for name, call in calls.items()
        }
        times, layer = (
            time_interleaved(contestants, burst=BURST),
            Layer(size, channels, channels, 3),
        )
        for name, target in ("Winograd", 1.8), ("int8", 2.5 if has_dots else None):
            ratio = times[name].speedup_over(times["direct"])
            report(f"{layer}, {name}: times the speed of direct float32", ratio, target)


def host() -> None:
    """What a repeated call costs the host, while the device is held back."""
    x = cl_array.to_device(queue, np.ones((1, 8, 8, 64), np.float32))
    w, out = np.ones((1, 1, 64, 64), np.float32), cl_array.empty_like(x)
    calls = {
        "gemm": partial(clgemm.gemm, x, clgemm.pack(w[0, 0]), out=out),
        "1x1": partial(clgemm.conv2d, x, clgemm.pack_conv2d(w), out=out),
        "padded 3x3": partial(
            clgemm.conv2d, x, clgemm.pack_conv2d(np.tile(w, (3, 3, 1, 1))), padding=1, out=out
        ),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in product(range(15), calls.items()):
        gate = cl.UserEvent(queue.context)
        cl.enqueue_barrier(queue, [gate])
        seconds[name].append(sample(Contestant(call), 50))
        gate.set_status(cl.command_execution_status.COMPLETE)
        queue.finish()
    gemm = median(seconds.pop("gemm"))
    for name, times in seconds.items():
        report(f"conv2d, {name}: times the host's time for gemm", median(times) / gemm, most=1.5)


def others() -> None:
    """Layers of other networks, which have no target."""
    for layer in (
        Layer(224, 3, 32, 3, 2),
        Layer(112, 16, 16, 3),
        Layer(56, 24, 144, 1),
        Layer(7, 512, 512, 3, batch=8),
        Layer(512, 32, 32, 3),
        Layer(56, 128, 128, 3, groups=32),
        Layer(14, 512, 512, 3, groups=32),
        Layer.depthwise(56, 96, taps=7),
        Layer.depthwise(28, 120, taps=5),
    ):
        measure(layer)


if __name__ == "__main__":
    run_sections(resnet18, depthwise, faster_ways, host, others)
