import gguf
import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig, ValidationError
from tests.gguf_blocks import FORMATS, dequantize, random_blocks, round_trip
from tests.support import FLOATS, Guarded, random

LAYOUT = {"k0": 16, "rhs_transpose": True, "rhs_interleave": True}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("config", [None, GemmConfig(n0=4, h0=2, **LAYOUT)])
@pytest.mark.parametrize(("n", "k"), [(1, 256), (77, 768), (650, 1024)])
def test_gguf_blocks_keep_their_values(rng, format, config, n, k):
    blocks = random_blocks(rng, format, n, k)
    weights = clgemm.pack_gguf(blocks, format, config=config)
    assert (weights.shape, weights.dtype, weights.format) == ((k, n), np.float32, format)
    np.testing.assert_array_equal(weights.to_numpy(), dequantize(blocks, format))


@pytest.mark.parametrize("format", ["q4_0", "mxfp4"])
def test_every_finite_scale_keeps_its_value(rng, format):
    scales = np.arange(2**16, dtype=np.uint16).view(np.float16)
    scales = scales[np.isfinite(scales)] if format == "q4_0" else np.arange(253, dtype=np.uint8)
    blocks = random_blocks(rng, format, len(scales), 32)
    blocks[:, : scales.itemsize] = scales[:, None].view(np.uint8)
    weights = clgemm.pack_gguf(blocks, format)
    np.testing.assert_array_equal(weights.to_numpy(), dequantize(blocks, format))


def test_a_deep_matrix_is_converted_in_spans(rng):
    b = random(rng, (2**18 + 40, 3))
    np.testing.assert_array_equal(clgemm.pack(b, format="q4_0").to_numpy(), round_trip(b, "q4_0"))
    blocks = random_blocks(rng, "q5_k", 3, 2**18 + 256)
    weights = clgemm.pack_gguf(blocks, "q5_k")
    np.testing.assert_array_equal(weights.to_numpy(), dequantize(blocks, "q5_k"))
    blocks[2, -176:] = 255
    with pytest.raises(ValidationError, match="in row 2, block 1024"):
        clgemm.pack_gguf(blocks, "q5_k")


@pytest.mark.parametrize("format", FORMATS)
def test_weights_stay_the_size_of_their_file(rng, format):
    blocks = random_blocks(rng, format, 256, 1024)
    assert blocks.nbytes <= clgemm.pack_gguf(blocks, format).nbytes < 1.08 * blocks.nbytes


def test_a_tensor_is_taken_as_the_gguf_reader_gives_it(rng, tmp_path):
    blocks = random_blocks(rng, "q4_k", 12, 512).reshape(3, 4, -1)
    writer = gguf.GGUFWriter(tmp_path / "experts.gguf", "llama")
    writer.add_tensor("experts", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    (tensor,) = gguf.GGUFReader(tmp_path / "experts.gguf").tensors
    weights = clgemm.pack_gguf(tensor.data, tensor.tensor_type)
    np.testing.assert_array_equal(weights.to_numpy(), dequantize(blocks, "q4_k"))


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("k", "n"), [(1, 1), (45, 70), (1000, 600)])
def test_pack_rounds_as_ggml_does(rng, format, dtype, k, n):
    b = random(rng, (k, n), dtype)
    np.testing.assert_array_equal(clgemm.pack(b, format=format).to_numpy(), round_trip(b, format))


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_ties_zeros_and_extremes_round_as_ggml_does(format):
    ramp = np.arange(32, dtype=np.float32) - 15.5
    below = np.nextafter(ramp, np.float32(0))
    b = np.stack([ramp, below, ramp / 2, -ramp, 0 * ramp, ramp * 1e-9, ramp * 3e4], axis=1)
    b[0, :3] = 127, 127, -8
    np.testing.assert_array_equal(clgemm.pack(b, format=format).to_numpy(), round_trip(b, format))
    assert not clgemm.pack(b[:, :1] * np.float32(1e-42), format=format).to_numpy().any()


def test_a_device_view_is_quantized(queue, rng):
    b = random(rng, (40, 9))
    weights = clgemm.pack(Guarded(queue, b, pad=3, order="F").array, format="Q8_0")
    np.testing.assert_array_equal(weights.to_numpy(), round_trip(b, "q8_0"))


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e7])
def test_a_weight_that_cannot_be_held_is_named(format, value):
    b = np.ones((1000, 700), np.float32)
    b[997, 650] = value
    with pytest.raises(ValidationError, match=f"b holds {value} in row 997, column 650; {format}"):
        clgemm.pack(b, format=format)


ONES = np.ones((32, 4), np.float32)
BLOCKS = np.zeros((4, 34), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: clgemm.pack(ONES, format="q5_0"), "format='q5_0' .* q8_0, q4_0$"),
        (lambda: clgemm.pack(ONES, format="q4_k"), "format='q4_k' .* q8_0, q4_0$"),
        (lambda: clgemm.pack(ONES.astype("int8"), format="q8_0"), "b has type int8"),
        (lambda: clgemm.pack(ONES.astype("float64"), format="q8_0"), "b has type float64"),
        (lambda: clgemm.pack(ONES, int8_rows=True), "int8_rows=True needs quantized"),
        (lambda: clgemm.pack(ONES, format="q8_0", int8_rows="no"), "int8_rows='no'"),
        (lambda: clgemm.pack(ONES, format="q8_0", config=GemmConfig()), "use k0=16"),
        (lambda: clgemm.pack_gguf(BLOCKS, None), "format=None .* q4_k, q5_k, q6_k"),
        (lambda: clgemm.pack_gguf(BLOCKS, gguf.GGMLQuantizationType.IQ2_S), "format='IQ2_S'"),
        (lambda: clgemm.pack_gguf(BLOCKS, "q4_0"), "blocks has 34 bytes a row.* multiple of 18"),
        (lambda: clgemm.pack_gguf(BLOCKS.ravel(), "q8_0"), r"blocks is uint8 of shape \(136,\)"),
        (lambda: clgemm.pack_gguf(ONES, "q8_0"), "blocks is float32"),
        (lambda: clgemm.pack_gguf(b"\0" * 34, "q8_0"), "blocks is bytes"),
        (lambda: clgemm.pack_gguf(~BLOCKS, "q8_0"), "NaN or Inf in row 0, block 0"),
        (lambda: clgemm.pack_gguf(BLOCKS + 253, "mxfp4"), "NaN or Inf in row 0, block 0"),
        (
            lambda: clgemm.gemm(ONES.T.astype("int8"), clgemm.pack_gguf(BLOCKS, "q8_0")),
            "a has type",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValidationError, match=message):
        call()
