"""Names what a photo shows, with ResNet-18 or MobileNetV2, in float32 or int8."""

import warnings
from math import prod
from pathlib import Path
from typing import Any

import click
import hub
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import DTypeLike, NDArray
from PIL import Image
from vision_models import INPUT, OUTPUT, Conv, Model, Pool, Quantization

import clgemm
from clgemm.bench.timer import Contestant, time_interleaved

MODEL = "timm/resnet18.a1_in1k"
MOBILENET = "timm/mobilenetv2_100.ra_in1k"
LABELS = "microsoft/resnet-50"  # timm's config has no class names; this one's has ImageNet's.
ACTIVATIONS = {None: None, "relu": "relu", "relu6": clgemm.Activation("bounded_relu", 6.0)}


class Network:
    """A model in float32, recorded once for one shape of input and then run as often as needed.

    Tensors of one size take turns in a few buffers, which stay in the cache. With `keep`, each
    has its own.
    """

    dtype: DTypeLike = np.float32
    c_type = "float"

    def __init__(self, model: Model, shape: tuple[int, ...], keep: bool = False) -> None:
        self.queue = queue = clgemm.default_queue()
        self.commands = clgemm.CommandBuffer(queue)
        self.width = 16 if queue.device.type == cl.device_type.CPU else 4
        source = Path(__file__).with_name("vision.cl").read_text()
        options = f"-w -DT={self.c_type} -DN={self.width}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers report success.
            self.program = cl.Program(queue.context, source).build(options)
        self.pixels = cl_array.empty(queue, shape, np.float32)
        self.tensors = {INPUT: self.record_input()}
        buffers: list[cl.Buffer] = []
        for index, layer in enumerate(model.layers):
            shape = layer.shape(self.tensors[layer.source].shape)
            dtype = np.dtype(np.float32 if layer.name == OUTPUT else self.dtype)
            needed = set().union(*(later.inputs for later in model.layers[index:]))
            busy = [x.data for name, x in self.tensors.items() if keep or name in needed]
            size = prod(shape) * dtype.itemsize
            free = [buffer for buffer in buffers if buffer not in busy and buffer.size == size]
            if not free:
                buffers += (free := [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)])
            out = self.tensors[layer.name] = cl_array.Array(queue, shape, dtype, data=free[0])
            if isinstance(layer, Conv):
                self.record_conv(layer, out)
            else:
                self.record_pool(layer, out)

    def __call__(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        """The logits of each image."""
        queue, out = self.queue, self.tensors[OUTPUT]
        pixels = np.ascontiguousarray(pixels, np.float32).reshape(self.pixels.shape)
        logits = np.empty(out.shape, np.float32)
        # Dropping a copy's event waits for it, so both are held until the one wait at the end.
        copies = [cl.enqueue_copy(queue, self.pixels.data, pixels, is_blocking=False)]
        self.commands.run()
        copies.append(cl.enqueue_copy(queue, logits, out.data, is_blocking=False))
        queue.finish()
        return logits[:, 0, 0]

    def quantization(self, name: str) -> Quantization:
        return Quantization()

    def record_input(self) -> cl_array.Array:
        return self.pixels

    def conv_options(self, layer: Conv, out: cl_array.Array) -> dict[str, Any]:
        return {
            "stride": layer.stride,
            "padding": layer.padding,
            "residual": self.tensors[layer.residual] if layer.residual else None,
            "activation": ACTIVATIONS[layer.activation],
            "out": out,
            "queue": self.commands,
        }

    def record_conv(self, layer: Conv, out: cl_array.Array) -> None:
        w = clgemm.pack_conv2d(layer.w, layer.groups, winograd=True)
        bias = cl_array.to_device(self.queue, layer.bias)
        clgemm.conv2d(self.tensors[layer.source], w, bias, **self.conv_options(layer, out))

    def record_pool(self, layer: Pool, out: cl_array.Array) -> None:
        x, kernel = self.tensors[layer.source], cl.Kernel(self.program, layer.kind)
        images, height, width, channels = x.shape
        vectors = channels // self.width
        if layer.kind == "max_pool":
            sizes = np.int32([height, width, vectors])
            self.commands.launch(kernel, out.shape[2::-1], None, out, x, *sizes)
            return
        old, new = self.quantization(layer.source), self.quantization(layer.name)
        ratio, pixels = old.scale / new.scale, np.int32(height * width)
        terms = np.float32([ratio / pixels, new.zero_point - ratio * old.zero_point])
        self.commands.launch(kernel, (vectors, images), None, out, x, pixels, *terms)


class Int8Network(Network):
    """int8 weights and uint8 tensors, whose ranges are those that the `samples` of input reach."""

    dtype = np.uint8
    c_type = "uchar"

    def __init__(
        self, model: Model, shape: tuple[int, ...], samples: NDArray[np.float32], keep: bool = False
    ) -> None:
        exact = Network(model, samples.shape, keep=True)
        exact(samples)
        self.ranges = {name: Quantization.covering(x.get()) for name, x in exact.tensors.items()}
        for layer in model.layers:
            if isinstance(layer, Pool) and layer.kind == "max_pool":  # It passes codes on.
                self.ranges[layer.name] = self.ranges[layer.source]
        super().__init__(model, shape, keep)

    def quantization(self, name: str) -> Quantization:
        return self.ranges[name]

    def record_input(self) -> cl_array.Array:
        codes = cl_array.empty(self.queue, self.pixels.shape, np.uint8)
        scale, zero_point = self.ranges[INPUT]
        kernel, terms = cl.Kernel(self.program, "quantize"), np.float32([1 / scale, zero_point])
        self.commands.launch(kernel, (codes.size // self.width,), None, codes, self.pixels, *terms)
        return codes

    def record_conv(self, layer: Conv, out: cl_array.Array) -> None:
        options = self.conv_options(layer, out)
        for role, name in ("x", layer.source), ("residual", layer.residual), ("out", layer.name):
            if name not in (None, OUTPUT):  # Without an out_scale, the logits are float32.
                options[f"{role}_scale"], options[f"{role}_zero_point"] = self.ranges[name]
        codes, w_scale, bias = layer.in_int8(options["x_scale"])
        x, w = self.tensors[layer.source], clgemm.pack_conv2d(codes, layer.groups)
        on_device = cl_array.to_device(self.queue, bias)
        clgemm.quantized_conv2d(x, w, on_device, w_scale=w_scale, **options)


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False))
@click.option("--model", default=MODEL, show_default=True, help=f"Or {MOBILENET}, or a folder.")
@click.option("--labels", default=LABELS, show_default=True, help="A model that names the classes.")
@click.option("--int8", is_flag=True, help="Quantize the model, for the ranges of this photo.")
def main(photo: str, model: str, labels: str, int8: bool) -> None:
    loaded, names = Model(model), hub.read_config(labels)["id2label"]
    try:
        pixels = loaded.prepare(Image.open(photo))
    except OSError as error:
        raise click.BadParameter(str(error), param_hint="PHOTO") from error
    network = Int8Network(loaded, pixels.shape, pixels) if int8 else Network(loaded, pixels.shape)
    logits = network(pixels)[0]
    chances = np.exp(logits - np.logaddexp.reduce(logits))
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {names[str(index)]}")
    seconds = time_interleaved({"": Contestant(lambda: network(pixels))}, turn=0.1)[""].seconds
    print(f"{seconds * 1e3:.1f} ms, {1 / seconds:.1f} images/s")


if __name__ == "__main__":
    main()
