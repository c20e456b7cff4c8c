"""The kernel that copies images into a frame of zeros: see cl_kernels/convolution/pad.cl."""

from clgemm.core.checks import round_up
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Source
from clgemm.runtime.structs import Struct
from clgemm.stages.epilogue import reduce_width
from clgemm.stages.nhwc import Tensor
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.window import Geometry, Stage, Window

_FRAME = Struct("pad", "frame_t")


def pad_stage(profile: Profile, source: Tensor, target: Tensor, top: int, left: int) -> Stage:
    """`target` starts its buffer and is dense, but for a gap that may follow each row.

    It is written in vectors if its rows are a multiple of `reduce_width` apart.
    """
    (images, rows, *_), length, width = target.shape, target.strides[1], reduce_width(profile)
    bits = {2: "ushort", 4: "uint"}[source.dtype.itemsize]
    options: dict[str, int | str] = {"VALUE_T": bits, "SUM_T": bits, "N0": width}
    options["ALIGNED"] = length % width == 0
    # The last multiply left the target's lines in other cores' caches. Taking each one back made
    # the copy eight times slower on an EPYC.
    options["STREAMING"] = options["ON_CPU"] = profile.is_cpu
    geometry = Geometry(1, width, 0, (32, 4))
    if profile.is_cpu:
        columns = min(round_up(length, width), 2**14)
        geometry = Geometry(2**14 // columns, columns, 0, (1, 1))
    image, line, pixel, channel = source.strides
    view = Access(source.offset, pixel, channel, 0, line, image, 0, source.slot, source.dtype)
    copy = Product(rows, length, 0, images, 1, view, ABSENT, ABSENT)
    sides = dict(zip(("height", "width", "channels"), source.shape[1:], strict=True))
    return Stage(
        Source.of("pad", ("common", "streaming", "pad"), options),
        copy.pack(geometry.item_rows, geometry.item_columns),
        (_FRAME.pack(top=top, left=left, **sides), source.slot, target.slot),
        Window.covering(length, rows, images, width, 1),
        geometry,
        width,
    )
