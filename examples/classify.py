"""Names what a photo shows, with ResNet-18."""

import click
import hub
import numpy as np
from layers import DeviceLayers
from PIL import Image, ImageOps

import clgemm
from clgemm.bench.timer import Contestant, time_interleaved

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # timm's config has no class names; this one's has ImageNet's.


class ResNet:
    def __init__(self, layers, model=MODEL):
        config, weights = hub.load(model, architecture="resnet18")
        self.layers, self.input = layers, config["pretrained_cfg"]

        def conv(name, norm, stride=1):
            """conv2d's arguments, with the batch normalisation folded into weights and bias."""
            scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
            bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
            hwio = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
            w = clgemm.pack_conv2d(hwio, queue=layers.queue)
            return {
                "w": w,
                "bias": layers.upload(bias),
                "stride": stride,
                "padding": len(hwio) // 2,
            }

        self.stem, self.blocks = conv("conv1", "bn1", 2), []
        for name in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
            halves = f"{name}.downsample.0.weight" in weights
            first = conv(f"{name}.conv1", f"{name}.bn1", 2 if halves else 1)
            shortcut = conv(f"{name}.downsample.0", f"{name}.downsample.1", 2) if halves else None
            self.blocks.append((first, conv(f"{name}.conv2", f"{name}.bn2"), shortcut))
        self.head = {
            "b": layers.pack(weights["fc.weight"].T),
            "bias": layers.upload(weights["fc.bias"]),
        }

    def prepare(self, photo):
        """The middle of a PIL image, scaled and normalised as in training: [1, H, W, 3]."""
        photo, size = ImageOps.exif_transpose(photo).convert("RGB"), self.input["input_size"][1]
        sides = np.array(photo.size)
        scaled = sides * int(size / self.input["crop_pct"]) // sides.min()
        corner = np.round((scaled - size) / 2)
        box = np.ravel([corner, corner + size] * sides / scaled)
        pixels = np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC, tuple(box)))
        return ((pixels / 255 - self.input["mean"]) / self.input["std"])[None].astype(np.float32)

    def __call__(self, pixels):
        """Each class's probability."""
        layers, size = self.layers, np.prod([-(-side // 32) for side in pixels.shape[1:3]])
        x, shares = layers.upload(pixels), layers.upload(np.full((1, size), 1 / size))
        x = layers.max_pool(clgemm.conv2d(x, **self.stem, activation="relu"))
        for first, second, shortcut in self.blocks:
            residual = clgemm.conv2d(x, **shortcut) if shortcut else x
            x = clgemm.conv2d(x, **first, activation="relu")
            x = clgemm.conv2d(x, **second, residual=residual, activation="relu")
        means = clgemm.gemm(shares, x.reshape(size, -1))
        return layers.softmax_of_product(means, **self.head)[0].get()


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False))
@click.option("--model", default=MODEL, show_default=True, help="A name on the hub, or a folder.")
@click.option("--labels", default=LABELS, show_default=True, help="A model that names the classes.")
def main(photo, model, labels):
    network, names = ResNet(DeviceLayers(), model), hub.read_config(labels)["id2label"]
    try:
        pixels = network.prepare(Image.open(photo))
    except OSError as error:
        raise click.BadParameter(str(error), param_hint="PHOTO") from error
    chances = network(pixels)
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {names[str(index)]}")
    seconds = time_interleaved({"": Contestant(lambda: network(pixels))}, turn=0.1)[""].seconds
    print(f"{seconds * 1e3:.1f} ms, {1 / seconds:.1f} images/s")


if __name__ == "__main__":
    main()
