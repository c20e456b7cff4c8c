"""The kernel that copies images into a frame: see cl_kernels/convolution/pad.cl."""

from math import gcd

from clgemm.core.checks import ceil_div, round_up
from clgemm.device.profiles import Profile
from clgemm.runtime.sources import Options, Source
from clgemm.runtime.structs import Struct
from clgemm.stages.epilogue import reduce_width
from clgemm.stages.nhwc import Tensor, by_planes
from clgemm.stages.product import ABSENT, Access, Product
from clgemm.stages.storage import WORD
from clgemm.stages.window import Geometry, Stage, Window

_FRAME = Struct("pad", "frame_t")
_BITS = {1: "uchar", 2: "ushort", 4: "uint"}
_ITEM_ELEMENTS = 2**14  # that a CPU's work-item copies of a large image
_CACHED_BYTES = 2**20


def is_in_words(x: Tensor, groups: int) -> bool:
    """Whether each group of an 8-bit image's channels lies in whole, aligned words."""
    *steps, channel = x.strides
    return channel == 1 and gcd(x.offset, *steps, x.shape[3] // groups) % WORD == 0


def pad_stage(
    profile: Profile,
    source: Tensor,
    target: Tensor,
    top: int = 0,
    left: int = 0,
    groups: int = 0,
    fill: Access = ABSENT,
) -> Stage:
    """`target` is dense, but for a gap that may follow each row.

    With `groups`, 8-bit channels are copied in words, and each group starts a new one. The frame
    then holds the one integer of `fill`, if there is one.
    """
    (images, rows, *_), width, lhs = target.shape, reduce_width(profile), by_planes(source)
    length, channels, offset = target.strides[1], target.shape[3], target.offset
    gathers = bool(groups) and not is_in_words(source, groups)
    if groups:
        length, channels, offset = length // WORD, channels // WORD, offset // WORD
    if groups and not gathers:
        words = {name: getattr(lhs, name) // WORD for name in ("offset", "row", "plane", "outer")}
        lhs = lhs._replace(grouped=WORD, **words)
    bits = _BITS[WORD if groups else source.dtype.itemsize]
    options: Options = {"VALUE_T": bits, "SUM_T": bits, "N0": width, "ON_CPU": profile.is_cpu}
    options |= {"ALIGNED": gcd(length, offset) % width == 0, "GATHERS_WORDS": gathers}
    options["FILL_T"] = _BITS[fill.dtype.itemsize]
    geometry = Geometry(1, width, 0, (32, 4))
    options |= {"STREAMING": False, "WHOLE_ROWS": False}
    if profile.is_cpu and images * target.strides[0] * target.dtype.itemsize <= _CACHED_BYTES:
        # Each core copies the rows that it will multiply, and keeps them in its own cache.
        geometry = Geometry(
            ceil_div(rows, profile.compute_units), round_up(length, width), 0, (1, 1)
        )
        is_photo = channels == 1 and source.shape[3] == lhs.row == 3
        dense = lhs.column == 1 and (is_photo if gathers else lhs.row == channels)
        copied = min(source.shape[2] * channels, length - left * channels)
        options["WHOLE_ROWS"] = dense and left >= 0 and copied >= width
    elif profile.is_cpu:
        # The last multiply left the target's lines in other cores' caches. Taking each one back
        # made the copy eight times slower on an EPYC.
        columns, options["STREAMING"] = min(round_up(length, width), _ITEM_ELEMENTS), True
        geometry = Geometry(_ITEM_ELEMENTS // columns, columns, 0, (1, 1))
    frame = _FRAME.pack(
        height=source.shape[1],
        width=source.shape[2],
        channels=channels,
        top=top,
        left=left,
        group_bytes=source.shape[3] // (groups or 1),
        target_offset=offset,
    )
    copy = Product(rows, length, 0, images, 1, lhs, fill, ABSENT)
    return Stage(
        Source.of("pad", ("common", "streaming", "pad"), options),
        copy.pack(geometry.item_rows, geometry.item_columns),
        (frame, source.slot, fill.slot, target.slot),
        Window.covering(length, rows, images, width, 1),
        geometry,
        width,
    )
