"""Packed B as an image, which Adreno reads faster than a buffer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clgemm.core.checks import round_up
from clgemm.core.dtypes import FLOAT16, FLOAT32, DType
from clgemm.device.profiles import Profile
from clgemm.layout import Blocked

WORDS = np.dtype(np.uint32)  # what quantized weights are stored in
PIXEL = 4  # elements, except in halves that are read as bits
_WIDE_PIXEL = 8

# Enqueues a copy on a queue, after some events.
Copy = Callable[[cl.CommandQueue, Sequence[cl.Event] | None], cl.Event]


class Export(NamedTuple):
    """Makes an image of the packed rows in a buffer, one packed row to each row of the image."""

    slot: str
    dtype: DType
    offset: int  # in elements, as is the stride
    stride: int
    rows: int
    pixel: int  # elements

    @property
    def image(self) -> str:
        """The name that later launches know the image by."""
        return f"{self.slot} image"

    @property
    def end(self) -> int:
        """The byte after the last that it reads."""
        return (self.offset + self.rows * self.stride) * self.dtype.itemsize


def pixel_size(dtype: DType, layout: Blocked) -> int:
    """The elements in a pixel: 128 bits of them, if the block's contiguous side has that many."""
    return min(16 // dtype.itemsize, layout.block if layout.transpose else layout.k0)


def image_stride(stride: int, profile: Profile) -> int:
    """The pitch, in elements, at which packed rows can be an image without a copy."""
    return round_up(stride, _WIDE_PIXEL * profile.image_pitch or PIXEL)


def image_faults(
    dtype: DType, stride: int, rows: int, profile: Profile, pixel: int = PIXEL
) -> Iterator[str]:
    if dtype not in (FLOAT32, FLOAT16, WORDS):
        yield f"export_to_image=True is not supported for {dtype}; use float32 or float16"
    width, height = profile.max_image
    if not width:
        yield f"export_to_image=True needs images, which {profile.name} does not have"
    if stride > width * pixel or rows > height:
        yield (
            f"export_to_image=True needs an image of {stride // pixel} x {rows} pixels; "
            f"{profile.name} allows {width} x {height}"
        )


def make_image(
    context: cl.Context, profile: Profile, export: Export, buffer: Any
) -> tuple[cl.Image, Copy | None]:
    """The image: over the buffer where the driver can, and else with the copy that fills it."""
    if not isinstance(buffer, cl.MemoryObjectHolder):
        buffer = buffer.as_buffer(context)
    kind = cl.channel_type.FLOAT if export.dtype == FLOAT32 else cl.channel_type.HALF_FLOAT
    if export.pixel == _WIDE_PIXEL or export.dtype == WORDS:
        kind = cl.channel_type.UNSIGNED_INT32
    shape, size = (export.stride // export.pixel, export.rows), export.dtype.itemsize
    in_place = (
        profile.image_pitch
        and shape[0] % profile.image_pitch == 0
        and not export.offset
        # These two may miss the device's base alignment for images.
        and buffer.associated_memobject is None
        and not buffer.flags & cl.mem_flags.USE_HOST_PTR
    )
    descriptor: Any = cl.ImageDescriptor()
    descriptor.image_type = cl.mem_object_type.IMAGE2D
    descriptor.shape = shape
    descriptor.array_size = descriptor.num_mip_levels = descriptor.num_samples = 0
    descriptor.pitches = (export.stride * size if in_place else 0, 0)
    descriptor.buffer = buffer if in_place else None
    pixels = cl.ImageFormat(cl.channel_order.RGBA, kind)
    image = cl.Image(context, cl.mem_flags.READ_ONLY, pixels, desc=descriptor)  # type: ignore[call-overload,unused-ignore]
    if in_place:
        return image, None
    region: dict[str, Any] = {"offset": export.offset * size, "origin": (0, 0), "region": shape}
    return image, lambda queue, wait: cl.enqueue_copy(queue, image, buffer, wait_for=wait, **region)
