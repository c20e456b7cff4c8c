import pyopencl as cl
import pytest

from clgemm import Matrix, MatrixDescriptor, ValidationError, Vector, VectorDescriptor


def test_pitches_default_to_dense():
    assert MatrixDescriptor(3, 5, "float16", matrices=2).strides == (30, 10, 2)
    assert MatrixDescriptor(3, 5, "float16", 16, 2).matrix_bytes == 48
    assert VectorDescriptor(5, "float32", 2).vector_bytes == 20


def test_the_best_row_holds_the_columns_and_is_aligned():
    for columns in range(1, 1100):
        pitch = MatrixDescriptor.best_row_bytes(columns, "float32")
        assert 4 * columns <= pitch < 4 * columns + 128 and pitch % 16 == 0 and pitch % 1024


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (MatrixDescriptor, (3, 5, "float32", 16), "row_bytes=16 is too small; .* at least 20"),
        (MatrixDescriptor, (3, 5, "float32", 22), "row_bytes=22 must be a multiple of the 4-byte"),
        (MatrixDescriptor, (3, 5, "float32", 24, 2, 64), "matrix_bytes=64 is too small; .* 68"),
        (MatrixDescriptor, (-1, 5, "float32"), "rows=-1 is not supported"),
        (MatrixDescriptor, (3, 5.0, "float32"), "columns=5.0 is not supported"),
        (MatrixDescriptor, (3, 5, "float64"), "dtype=.float64. is not supported; use float32"),
        (VectorDescriptor, (5, "float16", 2, 8), "vector_bytes=8 is too small; .* at least 10"),
    ],
)
def test_a_bad_descriptor_is_refused(kind, arguments, message):
    with pytest.raises(ValidationError, match=message):
        kind(*arguments)


def test_a_descriptor_must_fit_its_buffer(queue):
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 72)
    descriptor = MatrixDescriptor(3, 5, "float32", row_bytes=24)
    assert Matrix(buffer, descriptor, offset=4).shape == (3, 5)  # The last row needs no padding.
    for kind, arguments, message in (
        (Matrix, (buffer, descriptor, 8), "from byte 8 to 76, but its buffer has 72 bytes"),
        (Vector, (buffer, VectorDescriptor(10, "float32", 2)), "to 80, but its buffer has 72"),
        (Matrix, (buffer, descriptor, 2), "offset 2 .* multiple of its 4-byte element"),
        (Matrix, (buffer, descriptor, -4), "offset=-4 is not supported"),
        (Matrix, (bytes(72), descriptor), "buffer is a bytes; use a pyopencl buffer"),
        (Vector, (buffer, descriptor), "use a VectorDescriptor"),
    ):
        with pytest.raises(ValidationError, match=message):
            kind(*arguments)
