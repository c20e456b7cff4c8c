"""From a checked convolution to its launches: a depthwise kernel, or multiplies of patches."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from clgemm.core import dtypes
from clgemm.core.checks import MAX_INDEX, ceil_div, round_up
from clgemm.core.config import GemmConfig, Problem
from clgemm.core.views import View, element_strides
from clgemm.plan.batches import merge_levels
from clgemm.plan.builder import Builder
from clgemm.plan.matmul import matrix_access, packed_access
from clgemm.plan.products import add_products
from clgemm.plan.requantization import ROW_SUMS, column_sums
from clgemm.selection import choice
from clgemm.stages.bodies import BODIES
from clgemm.stages.depthwise import depthwise_stage, is_direct
from clgemm.stages.epilogue import reduce_width
from clgemm.stages.nhwc import Axis, Tensor, by_output_rows, by_planes
from clgemm.stages.pad import is_in_words, pad_stage
from clgemm.stages.product import ABSENT, Access, Border, Patches, Product, Terms
from clgemm.stages.storage import WORD

PADDED_X, DENSE_W, FILTER_OF_ONES = "x, padded,", "w, made dense,", "a filter of ones"
# The padded copy is made in strips of about this many bytes.
STRIP_BYTES = 2**24
MAX_BORDER_TAPS = 16  # cl_kernels/bodies/staging.cl keeps a bit for each


class Convolution(NamedTuple):
    """out = activation(convolution(x, w) + bias + residual), or what `terms` make of it."""

    axes: tuple[Axis, Axis]
    x: Tensor
    w: Tensor | View  # HWIO, or a packed matrix for each group
    groups: int
    out: Tensor
    residual: Tensor | None = None
    bias: Access = ABSENT  # Like a term, it has a column for each output channel.
    activation: str = "identity"
    half_math: bool = False
    config: GemmConfig | None = None
    terms: Terms | None = None  # without the sums of rows and columns

    @property
    def filter_shape(self) -> tuple[int, ...]:
        down, across = self.axes
        return down.taps, across.taps, self.x.shape[3] // self.groups, self.out.shape[3]

    @property
    def meets_padding(self) -> bool:
        return any(map(Axis.meets_padding, self.axes, self.out.shape[1:3]))

    def part(self, axis: int, start: int, count: int, step: int = 1) -> "Convolution":
        """With a part of the output, and the same input."""
        residual = self.residual and self.residual.part(axis, start, count, step)
        return self._replace(out=self.out.part(axis, start, count, step), residual=residual)

    def by_pixels(self, rhs: Access) -> Product:
        """As cl_kernels/convolution/pixels.cl sees it."""
        images, height, width, n = self.out.shape
        sizes = width, n, prod(self.filter_shape[:3]), images, height
        results = by_output_rows(self.out), by_output_rows(self.residual), self.bias
        return Product(*sizes, by_planes(self.x), rhs, *results, self.activation, terms=self.terms)


def stored_channels(channels: int, dtype: dtypes.DType) -> int:
    """A multiply reads a group's 8-bit channels in words. Weights of zero complete the last."""
    return round_up(channels, WORD) if dtype in dtypes.BYTES else channels


def add_copy(builder: Builder, source: Tensor, slot: str, shape: tuple[int, ...] = ()) -> Tensor:
    """A dense copy in scratch. Zeros complete it to `shape`."""
    target = Tensor.dense(shape or source.shape, slot, source.dtype)
    builder.reserve(slot, prod(target.shape), source.dtype)
    if 0 not in target.shape:
        builder.add(pad_stage(builder.profile, source, target))
    return target


def add_frame(builder: Builder, conv: Convolution, rows: int, columns: int) -> Tensor:
    """A copy of `x` with its padding, and so many pixels."""
    x, (down, across), width = conv.x, conv.axes, reduce_width(builder.profile)
    channels, in_words = x.shape[3], x.dtype in dtypes.BYTES
    channels = conv.groups * stored_channels(channels // conv.groups, x.dtype)
    length = round_up(columns * channels, WORD * width if in_words else width)
    shape, strides = (x.shape[0], rows, columns, channels), (rows * length, length, channels, 1)
    frame = Tensor(shape, strides, 0, PADDED_X, x.dtype)
    builder.reserve(PADDED_X, x.shape[0] * rows * length, x.dtype)
    # Padding stands for real zero, whose code is the zero point.
    words = (conv.groups, conv.terms.a_zero if conv.terms else ABSENT) if in_words else (0, ABSENT)
    left = min(across.before, columns)
    builder.add(pad_stage(builder.profile, x, frame, down.before, left, *words))
    return frame


def _filter_matrices(builder: Builder, conv: Convolution) -> View:
    """[groups, K, N]. Plain weights stay where they lie if their strides serve."""
    w = conv.w
    if isinstance(w, View):
        return w
    height, width, inputs, outputs = w.shape
    shape = height, width, stored_channels(inputs, w.dtype), outputs
    if shape != w.shape or len(merge_levels(w.shape[:3], [w.strides[:3]])) > 1:
        w = add_copy(builder, w, DENSE_W, shape)
    _, (depth,) = (merge_levels(w.shape[:3], [w.strides[:3]]) or [(1, (0,))])[0]
    n, column, size = outputs // conv.groups, w.strides[3], w.dtype.itemsize
    strides = n * column * size, depth * size, column * size
    return View((conv.groups, prod(shape[:3]), n), strides, w.offset * size, w.dtype, None, w.slot)


def matrices_access(matrices: View) -> Access:
    """A batch of B, along the inner level."""
    inner = element_strides(matrices)[0]
    if matrices.packing:
        return packed_access(
            matrices, Access(inner=inner, slot=matrices.name, dtype=matrices.dtype)
        )
    return matrix_access(matrices, False, True)[2]._replace(inner=inner)


def _patch_product(conv: Convolution, matrices: View) -> Product:
    """Rows are output pixels, and the inner level is the group."""
    (down, across), x, groups = conv.axes, conv.x, conv.groups
    _, k, n = matrices.shape
    channels, (image, line, pixel, channel) = x.shape[3] // groups, x.strides
    run, taps, tap = channels, across.taps, across.dilation * pixel if across.taps > 1 else 0
    if tap == run * channel and not conv.meets_padding:  # A whole row of the filter is contiguous.
        run, taps, tap = run * taps, 1, 0
    patches = Patches(run, taps, tap, down.dilation * line if down.taps > 1 else 0)

    corners = x._replace(
        strides=(image, line * down.stride, pixel * across.stride, channel),
        offset=x.offset - down.before * line - across.before * pixel,
    )
    tensors = [corners, conv.out, *([conv.residual] if conv.residual else [])]
    levels = merge_levels(conv.out.shape[:3], [tensor.strides[:3] for tensor in tensors])
    levels = [(1, (0, 0, 0))] * (3 - len(levels)) + levels
    (outer, outers), (planes, plane_steps), (rows, row_steps) = levels
    accesses = [ABSENT] * 3
    for i, tensor in enumerate(tensors):
        even = planes == 1 or plane_steps[i] == rows * row_steps[i]
        plane, column = (0, 0) if even else (rows, plane_steps[i]), tensor.strides[3]
        inner = tensor.shape[3] // groups * column if groups > 1 else 0
        steps = row_steps[i], column, *plane, outers[i], inner
        accesses[i] = Access(tensor.offset, *steps, tensor.slot, tensor.dtype)
    lhs, out, addend = accesses
    if down.taps == across.taps == planes == 1 and x.slot != PADDED_X and not conv.meets_padding:
        patches = Patches()

    def by_group(row: Access) -> Access:
        return row._replace(inner=n * row.column) if groups > 1 else row

    terms = conv.terms and Terms(conv.terms.depth, *map(by_group, conv.terms.accesses.values()))
    operands = lhs, matrices_access(matrices), out, addend, by_group(conv.bias)
    sizes = planes * rows, n, k, outer, groups
    return Product(*sizes, *operands, conv.activation, conv.half_math, patches, terms=terms)


def _add_multiply(builder: Builder, conv: Convolution, matrices: View) -> None:
    product = _patch_product(conv, matrices)
    if product.terms and product.terms.b_zero.slot:
        m, groups, ones = product.m, conv.groups, Access(column=1, slot=FILTER_OF_ONES)
        builder.reserve(ROW_SUMS, product.batch * m, dtypes.INT32)
        sums = Access(0, 1, 1, 0, 0, groups * m, m, ROW_SUMS, dtypes.INT32)
        by_ones = product._replace(n=1, rhs=ones._replace(dtype=dtypes.INT8))
        add_products(builder, [by_ones.without_epilogue(sums)])
        product = product._replace(terms=product.terms._replace(row_sums=sums._replace(column=0)))
    add_products(builder, [product], matrices.packing, conv.config)


def _with_sums(builder: Builder, conv: Convolution, matrices: View) -> Convolution:
    """Prepares the sums that taking off the zero points needs, as far as all strips share them."""
    terms, (height, width, inputs, _) = conv.terms, conv.filter_shape
    if terms and terms.b_zero.slot:
        ones = (b"\1" * inputs).ljust(stored_channels(inputs, dtypes.INT8), b"\0")
        builder.constants[FILTER_OF_ONES] = ones * height * width or b"\0"
    # A packed filter has its sums already, and they speed up a dot product that lacks these signs.
    quirks = builder.profile.quirks
    helps = matrices.packing and (quirks.lacks_mixed_dot or quirks.lacks_signed_dot)
    if terms and (terms.a_zero.slot or helps):
        sums = column_sums(builder, matrices)
        terms = terms._replace(column_sums=Access(column=1, slot=sums.name, dtype=sums.dtype))
    return conv._replace(terms=terms)


def _strips(down: Axis, out: Tensor, row_bytes: int) -> Iterator[tuple[int, int, int, int]]:
    """The first image and the count, then the same of output rows, for each padded copy."""
    (images, height, *_), fit = out.shape, STRIP_BYTES // row_bytes
    # Strips overlap by the filter's reach. Thinner ones would copy most rows several times.
    rows = max((fit - down.reach(1)) // down.stride + 1, ceil_div(down.reach(1), down.stride))
    rows = ceil_div(height, ceil_div(height, rows))
    count = ceil_div(images, ceil_div(images, max(1, fit // down.reach(height))))
    for image in range(0, images, count):
        for row in range(0, height, rows):
            yield image, count, row, rows


def _is_readable(conv: Convolution) -> bool:
    """Whether a multiply can gather the patches where they lie."""
    if conv.meets_padding:
        return False
    if conv.x.dtype in dtypes.BYTES:
        return is_in_words(conv.x, conv.groups)
    return conv.x.strides[3] == 1 or conv.filter_shape[:2] == (1, 1)


def _add_unpadded(builder: Builder, conv: Convolution, matrices: View) -> bool:
    """Leaves the padding to a body that fetches zeros in its place, if one would run."""
    x, (down, across), (_, height, width, _) = conv.x, conv.axes, conv.out.shape
    in_chunks = x.strides[3] == 1 and conv.filter_shape[2] * x.dtype.itemsize % 16 == 0
    reaches = (
        x.shape[0],
        down.reach(height) + abs(down.before),
        across.reach(width) + abs(across.before),
    )
    span = x.offset + sum(
        abs(step) * count for step, count in zip(x.strides, reaches, strict=False)
    )
    fits = max(down.taps, across.taps) <= MAX_BORDER_TAPS and span <= MAX_INDEX
    if x.dtype in dtypes.BYTES or not (builder.profile.quirks.local_memory and in_chunks and fits):
        return False
    product = _patch_product(conv, matrices)._replace(
        down=Border(down.size, height, down.stride, down.dilation, down.before),
        across=Border(across.size, width, across.stride, across.dilation, across.before),
    )
    problem = product.problem(matrices.packing.info if matrices.packing else None)
    config = conv.config or choice.choose(builder.profile, problem).config
    if not any(config.body == name and body.reads_padding for name, body in BODIES.items()):
        return False
    add_products(builder, [product], matrices.packing, config)
    return True


def _add_direct(builder: Builder, conv: Convolution, w: Tensor) -> None:
    if w.strides[3] != 1:
        w = add_copy(builder, w, DENSE_W)
    filter_row, tap, member, _ = w.strides
    product = conv.by_pixels(Access(w.offset, tap, member, 0, filter_row, 0, 0, w.slot, w.dtype))
    if product.terms:  # The kernel takes the zero points off each value.
        product = product._replace(terms=product.terms._replace(depth=0))
    multiplier = product.n // conv.x.shape[3]
    images, height, width, n = conv.out.shape
    types = dtypes.NAMES[conv.x.dtype], dtypes.NAMES[w.dtype]
    problem = Problem(height * width, n, product.k, images, *types, depthwise=conv.axes[1].stride)
    config = conv.config or choice.choose(builder.profile, problem).config
    builder.choices.append((problem, config))
    builder.add(
        depthwise_stage(builder.profile, product, conv.axes, w.shape[2], multiplier, config)
    )


def add_convolution(builder: Builder, conv: Convolution) -> None:
    x, w, (down, across) = conv.x, conv.w, conv.axes
    if 0 in conv.out.shape:
        return
    if isinstance(w, Tensor) and is_direct(builder.profile, w.shape, conv.groups, w.dtype):
        _add_direct(builder, conv, w)
        return
    matrices = _filter_matrices(builder, conv)
    conv = _with_sums(builder, conv, matrices)
    if _is_readable(conv) or not x.shape[3]:
        _add_multiply(builder, conv, matrices)
        return
    if 0 not in x.shape and _add_unpadded(builder, conv, matrices):
        return
    columns = across.reach(conv.out.shape[2])
    pixel = conv.groups * stored_channels(conv.filter_shape[2], x.dtype) * x.dtype.itemsize
    for image, images, row, rows in _strips(down, conv.out, columns * pixel):
        strip = conv.part(0, image, images).part(1, row, rows)
        axes = down._replace(before=down.before - row * down.stride), across
        source = strip._replace(x=x.part(0, image, images), axes=axes)
        frame = add_frame(builder, source, down.reach(strip.out.shape[1]), columns)
        inside = (
            down._replace(size=frame.shape[1], before=0),
            across._replace(size=columns, before=0),
        )
        _add_multiply(builder, strip._replace(x=frame, axes=inside), matrices)
