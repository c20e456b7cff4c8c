"""What the tests of convolutions share: NumPy and onnxruntime as oracles."""

import numpy as np
import onnx
import onnxruntime
from hypothesis import strategies as st

from tests.paths import gpu_fields
from tests.support import assert_product, to_host

FAMILIES = "own", "mobile"


def plan_for(family, pretend, profile):
    """Plans for the device as it is, or as if it were a mobile GPU that cuts every launch."""
    if family == "mobile":
        pretend(**gpu_fields(profile, "unknown"), launch_work=2**16)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def sides_of(padding):
    """[[top, bottom], [left, right]]."""
    sides = [padding] * 2 if np.isscalar(padding) else padding
    return np.array([np.broadcast_to(side, 2) for side in sides])


def run_onnx(operator, inputs, stride=1, padding=0, dilation=1, groups=1, **more):
    """One node. The first input and the result are NHWC, and the others as ONNX has them."""
    make, inputs = onnx.helper, [inputs[0].transpose(0, 3, 1, 2), *inputs[1:]]
    pairs = {"strides": stride, "dilations": dilation, **more}
    attributes = {name: np.broadcast_to(value, 2).tolist() for name, value in pairs.items()}
    attributes |= {"pads": sides_of(padding).T.ravel().tolist(), "group": groups}
    constants = [onnx.numpy_helper.from_array(np.asarray(x), f"x{i}") for i, x in enumerate(inputs)]
    node = make.make_node(operator, [x.name for x in constants], ["y"], **attributes)
    graph = make.make_graph([node], "conv", [], [make.make_empty_tensor_value_info("y")], constants)
    model = make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", 17)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {})[0].transpose(0, 2, 3, 1)


def assert_convolution(
    result, x, w, bias=None, *, stride=1, padding=0, dilation=1, groups=1, residual=None, **rest
):
    """Holds `result` to the product of NumPy's im2col with the weights, group by group."""
    (sy, sx), (dy, dx) = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    reach = (w.shape[0] - 1) * dy + 1, (w.shape[1] - 1) * dx + 1
    padded = np.pad(x.astype(np.float64), [(0, 0), *sides_of(padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    patches = windows[:, ::sy, ::sx, :, ::dy, ::dx].transpose(0, 1, 2, 4, 5, 3)
    result, pixels = to_host(result), patches.shape[:3]
    assert (result.shape, result.dtype) == ((*pixels, w.shape[3]), x.dtype)

    def by_group(array, rows):
        return array.reshape(rows, groups, array.shape[-1] // groups).swapaxes(0, 1)

    m, k = np.prod(pixels), np.prod(w.shape[:3])
    a = patches.reshape(m, *w.shape[:2], groups, w.shape[2]).transpose(3, 0, 1, 2, 4)
    terms = np.zeros(result.shape)
    for term in (bias, residual):
        terms += 0 if term is None else term.astype(np.float64)
    operands = a.reshape(groups, m, k), by_group(w, k), by_group(terms, m)
    assert_product(by_group(result, m), *operands, **rest)
