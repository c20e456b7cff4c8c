"""Times conv2d beside its peers, checks every result, and fails if a target is missed.

python scripts/bench_convolution.py [resnet18] [depthwise] [others]
"""

from statistics import geometric_mean
from typing import NamedTuple

import click
import numpy as np
import onnx
import onnxruntime
import pyopencl.array as cl_array

import clgemm
from clgemm.bench import clblast
from clgemm.bench.probes import copy_bandwidth
from clgemm.bench.timer import Contestant, time_interleaved

BURST = 8  # A network enqueues layer after layer and waits once.
TARGETS = {"Convgemm": 2.0, "own gemm": 0.85, "copy": 0.6}


class Layer(NamedTuple):
    size: int
    inputs: int
    outputs: int
    taps: int
    stride: int = 1
    groups: int = 1
    batch: int = 1

    def __str__(self):
        image = f"{self.batch}x{self.size}x{self.size}x{self.inputs}"
        groups = f" in {self.groups} groups" * (1 < self.groups < self.inputs)
        return f"{image} to {self.outputs}, {self.taps}x{self.taps}/{self.stride}{groups}"


def depthwise(size, channels, stride=1, batch=1, taps=3):
    return Layer(size, channels, channels, taps, stride, channels, batch)


SUITES = {
    "resnet18": [
        Layer(224, 3, 64, 7, 2),
        Layer(56, 64, 64, 3),
        *(
            layer
            for size, inputs in ((56, 64), (28, 128), (14, 256))
            for layer in (
                Layer(size, inputs, 2 * inputs, 3, 2),
                Layer(size, inputs, 2 * inputs, 1, 2),
                Layer(size // 2, 2 * inputs, 2 * inputs, 3),
            )
        ),
    ],
    # MobileNet's layers, alone and in a batch that no cache holds.
    "depthwise": [
        depthwise(*layer, batch)
        for batch in (1, 32)
        for layer in ((112, 32, 1), (112, 96, 2), (56, 144, 1), (28, 256, 1), (14, 512, 1))
    ],
    "others": [
        Layer(224, 3, 32, 3, 2),
        Layer(112, 16, 16, 3),
        Layer(56, 24, 144, 1),
        Layer(7, 512, 512, 3, batch=8),
        Layer(28, 256, 256, 3, groups=32),
        Layer(512, 32, 32, 3),
        depthwise(56, 96, taps=7),
        depthwise(28, 120, taps=5),
    ],
}


def onnx_call(layer, x, w):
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


def measure(queue, layer, against_clblast):
    """conv2d's seconds and GFLOPS, and its speed as a multiple of each peer's."""
    size, inputs, outputs, taps, stride, groups, batch = layer
    rng, padding = np.random.default_rng(0), taps // 2
    nchw = rng.random((batch, inputs, size, size), np.float32) - 0.5
    oihw = rng.random((outputs, inputs // groups, taps, taps), np.float32) - 0.5
    x = cl_array.to_device(queue, nchw.transpose(0, 2, 3, 1).copy())
    w = clgemm.pack_conv2d(oihw.transpose(2, 3, 1, 0), groups, queue)
    out = clgemm.conv2d(x, w, stride=stride, padding=padding)
    peer = onnx_call(layer, nchw, oihw)
    expected = peer()
    np.testing.assert_array_less(np.abs(out.get().transpose(0, 3, 1, 2) - expected).max(), 1e-3)

    calls = {"conv2d": lambda: clgemm.conv2d(x, w, stride=stride, padding=padding, out=out)}
    m, k = out.size // outputs, oihw[0].size
    if groups == 1:
        a, product = cl_array.zeros(queue, (m, k), np.float32) + 1, out.reshape(m, outputs)
        b = clgemm.pack(oihw.reshape(outputs, k).T, queue=queue)
        calls["own gemm"] = lambda: clgemm.gemm(a, b, out=product)
    if against_clblast:
        arrays = [cl_array.to_device(queue, v) for v in (nchw, oihw, np.zeros_like(expected))]
        calls["Convgemm"] = clblast.CLBlast(queue).convgemm(*arrays, [stride] * 2, [padding] * 2)
        calls["Convgemm"]()
        np.testing.assert_allclose(arrays[2].get(), expected, atol=1e-3)
    contestants = {name: Contestant(call, queue.finish) for name, call in calls.items()}
    burst = BURST if x.nbytes < 2**23 else 1
    times = time_interleaved({**contestants, "onnxruntime": Contestant(peer)}, burst=burst)
    ours = times.pop("conv2d")
    ratios = {name: ours.speedup_over(theirs) for name, theirs in times.items()}
    if (groups, taps) == (inputs, 3):
        moved = x.nbytes + out.nbytes
        ratios["copy"] = moved / ours.seconds / copy_bandwidth(queue, moved // 2)
    return ours.seconds, 2e-9 * m * outputs * k / ours.seconds, ratios


def show(ratios):
    return "  ".join(f"{ratio:5.2f}x {name}" for name, ratio in ratios.items())


@click.command(help=__doc__)
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--clblast/--no-clblast", "with_clblast", default=True, help="Time Convgemm too.")
def main(suites, with_clblast):
    queue, missed = clgemm.default_queue(), []
    for suite in suites or SUITES:
        print(f"{suite} on {queue.device.name}")
        columns = {}
        for layer in SUITES[suite]:
            seconds, gflops, ratios = measure(queue, layer, with_clblast and suite == "resnet18")
            print(f"  {layer!s:40} {seconds * 1e3:7.3f} ms {gflops:6.1f} GFLOPS  {show(ratios)}")
            for name, ratio in ratios.items():
                columns.setdefault(name, []).append(ratio)
        means = {name: geometric_mean(ratios) for name, ratios in columns.items()}
        print(f"  {'geometric mean':66} {show(means)}")
        if suite != "others":
            missed += [f"{TARGETS[n]}x {n}" for n in means if means[n] < TARGETS.get(n, 0)]
    if missed:
        raise click.ClickException(f"missed {', '.join(missed)}")


if __name__ == "__main__":
    main()
