"""A shape as the planner sees it, worked out with no device and no data."""

from clgemm.core import dtypes
from clgemm.core.config import Problem, RhsInfo
from clgemm.core.views import Packing, View, dense
from clgemm.device.profiles import Profile
from clgemm.plan.matmul import products_of
from clgemm.selection.choice import choose_packing
from clgemm.selection.shape import Shape
from clgemm.stages.product import Patches, Product


def _view(batch: int, rows: int, columns: int, dtype: str, order: str, name: str) -> View:
    view = dense((batch, rows, columns), dtypes.BY_NAME.get(dtype, dtypes.FLOAT32))
    matrix, row, size = view.strides
    strides = {
        "row": view.strides,
        "column": (matrix, size, rows * size),
        "strided": (2 * matrix, 2 * row, 2 * size),
    }
    return view._replace(strides=strides[order], name=name)


def products_for(shape: Shape, layout: RhsInfo | None) -> list[Product]:
    m, n, k, batch = shape.sizes
    a = _view(batch, m, k, shape.dtype, shape.a_order, "a")
    b = _view(batch, k, n, shape.b_dtype or shape.dtype, shape.b_order, "b")
    if layout:
        b = b._replace(packing=Packing(layout, layout.layout(n, k).stride, shape.format))
    out = _view(
        batch, m, n, "int32" if a.dtype in dtypes.BYTES else shape.dtype, shape.out_order, "out"
    )
    products = products_of(a, b, out, {}, half_math=shape.half_math)
    if not (run := shape.patches):
        return products
    # Which programs a convolution builds, and how it is launched, do not depend on its strides.
    return [product._replace(patches=Patches(run, 1, 0, run)) for product in products]


def problem_for(profile: Profile, shape: Shape) -> Problem:
    """A packed B has the layout that `pack` would give it. A side of one element has any order."""
    if shape.depthwise:
        return shape.problem()
    layout = None
    if shape.packed:
        # The images of a convolution's batch share one filter.
        matrices = 1 if shape.patches else shape.batch
        layout = choose_packing(profile, shape.n, shape.k, shape.weights, matrices, shape.patches)
    return products_for(shape, layout)[0].problem(layout)
