import numpy as np

from clgemm.layout import Tensor4DCoord, TensorNHWC


def test_arithmetic_is_element_wise():
    a, b = Tensor4DCoord(8, 9, 10, 11), Tensor4DCoord(1, 2, 3, 4)
    assert a + b == Tensor4DCoord(9, 11, 13, 15)
    assert a - b == Tensor4DCoord(7, 7, 7, 7)
    assert a * b == Tensor4DCoord(8, 18, 30, 44)
    assert a // b == Tensor4DCoord(8, 4, 3, 2)


def test_packed_offsets_are_numpys():
    extent = Tensor4DCoord(2, 3, 5, 7)
    layout, everywhere = TensorNHWC.packed(extent), np.indices(tuple(extent))
    offsets = np.ravel_multi_index(tuple(everywhere), tuple(extent))
    assert np.array_equal(layout(Tensor4DCoord(*everywhere)), offsets)
    assert np.array_equal(tuple(layout.inverse(offsets)), everywhere)
    assert layout.capacity(extent) == offsets.size


def test_strides_describe_a_padded_view():
    view = np.arange(2 * 4 * 6 * 8).reshape(2, 4, 6, 8)[:, :3, :5, :7]
    layout = TensorNHWC((8, 48, 192))
    assert np.array_equal(layout(np.indices(view.shape)), view)
    assert layout.inverse(view[1, 2, 4, 6]) == Tensor4DCoord(1, 2, 4, 6)


def test_offsets_are_exact_past_32_bits():
    extent = np.array([64, 1024, 1024, 512], np.int32)
    layout = TensorNHWC.packed(extent)
    assert layout(extent - 1) == layout.capacity(extent) - 1 == 2**35 - 1
