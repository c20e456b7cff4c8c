import gguf
import numpy as np
import pytest

from clgemm import Shape, ValidationError
from clgemm.selection.shapes import MAX_FILE_BYTES, SkippedShapeWarning, read_shapes, write_shapes

CLEAN = "name,m,n,k,batch\nup,128,1536,384,1\nheads,197,197,64,12\n"
SHAPES = [Shape(128, 1536, 384), Shape(197, 197, 64, 12)]


def read(tmp_path, content, **storage):
    path = tmp_path / "shapes.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_shapes(path, **storage)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\r\n,,,,\r\n"),
        CLEAN.replace("128", "1.28E+02").replace("384", "384.0"),
        CLEAN.replace("batch", "Batch size"),
        CLEAN.replace("up", "caf\xe9").encode("cp1252"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "Our layers, by size, 2026\n\n" + CLEAN + "Total,325,1733,448,13\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        'B,K,N,M,notes\n,384,1536,128,"wide, short"\n12,64,197,197\n',
        "128,1536,384,1\n197,197,64,12",
        "Shapes\n# M,N,K,B\n128;1536;384\n\n197;197;64;12\n",
        "#####\n#1,2,3\n#TODO!\n128,1536,384\n197,197,64,12\n",
        CLEAN.replace("up", "#2 ffn").replace("heads", "sum"),
        CLEAN + "Total,,,,13\n# made by hand, in May, 2026\n",
        "128x1536x384\n197 197 64 12\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == SHAPES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no shape"),
        ("m,n,k\n", "holds no shape"),
        ("m,n,k\n1,2,n/a\n", "line 2: k='n/a'"),
        ("m,n,k\n1,2,3\n#DIV/0!,2,3\n", "line 3: m='#DIV/0!'"),
        ("#N/A,2,3\n1,2,3\n", "line 1: '#N/A,2,3'"),
        ("m,n,k\n1,2\n", "line 2: k=''"),
        ("m,n,k\n0,2,3\n", "line 2: m=0"),
        ("m;n;k\n12.000;2;3\n", "m='12.000'"),
        ("m,n,k\n1,024,2,3\n", "4 values, but the header 3"),
        ("1,024,512,256\n", "n='024'"),
        ("m,n,k,M\n1,2,3,4\n", "2 columns give m"),
        ("rows,depth,columns\n1,2,3\n", "name the columns m, n, k"),
        ("1,2,3\noops\n", "line 2: 'oops' has 1 values"),
        ("m,n,k,dtype\n1,2,3,float64\n", "dtype='float64'"),
        (b"PK\x03\x04\x14\x00\x06\x00", "save it as CSV"),
        pytest.param("1,2,3\n" * (MAX_FILE_BYTES // 5), "too large", id="large"),
        pytest.param("1,2,3\n" * 400_000, "too many rows", id="long"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, cause):
    with pytest.raises(ValidationError, match=cause):
        read(tmp_path, content)


def test_typed_shapes_and_tuples():
    assert read_shapes(["128X1536x384", (197, 197, 64, np.int64(12))]) == SHAPES
    assert read_shapes("128x1536x384") == read_shapes((128, 1536, 384)) == SHAPES[:1]
    assert [str(shape) for shape in SHAPES] == ["128x1536x384", "197x197x64x12"]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("12x34", "has 2 values"),
        ("4x-4x4", "n='-4'"),
        ("4xfourx4", "neither a shape"),
        ("100000x100000x4", "10000000000 elements"),
        ((1.5, 2, 3), "m=1.5"),
        (None, "shape=None"),
    ],
)
def test_bad_shapes_are_named(item, cause):
    with pytest.raises(ValidationError, match=cause):
        read_shapes([item])


def test_storage_survives_a_file_and_options_override_it(tmp_path):
    shapes = [
        Shape(1, 64, 32, dtype="float16", b_order="column", half_math=True),
        Shape(4, 64, 32, b_dtype="q4_0", packed=True, count=30),
        Shape(49, 64, 576, patches=192),
    ]
    write_shapes(tmp_path / "seen.csv", shapes)
    assert read_shapes(tmp_path / "seen.csv", dtype=None) == shapes
    assert [shape.count for shape in read_shapes(tmp_path / "seen.csv")] == [1, 30, 1]
    overridden = read_shapes(tmp_path / "seen.csv", dtype=np.float32)[0]
    assert overridden == Shape(1, 64, 32, b_order="column")


def test_types_that_cannot_be_multiplied_are_refused():
    with pytest.raises(ValidationError, match="b has type float32"):
        read_shapes("4x4x4", dtype="float16", b_dtype="float32")
    with pytest.raises(ValidationError, match="int8"):
        read_shapes("4x4x32", dtype="int8", b_dtype="q8_0")


@pytest.mark.parametrize("text", ["torch.bfloat16", "BF16", "jnp.bfloat16"])
def test_types_as_frameworks_print_them(tmp_path, text):
    assert read(tmp_path, f"m,n,k,dtype\n1,2,3,{text}\n") == [Shape(1, 2, 3, dtype="bfloat16")]


def test_an_option_overrides_a_column_that_would_be_refused(tmp_path):
    content = "m,n,k,dtype,packed\n1,2,3,float8_e4m3,maybe\n"
    expected = Shape(1, 2, 3, dtype="float16", packed=True)
    assert read(tmp_path, content, dtype="float16", packed=True) == [expected]


@pytest.mark.parametrize("row", ["99999,99999,4,", "3e9,1,1,", "4,4,200000,int8"])
def test_a_row_past_a_limit_is_named_and_the_rest_are_used(tmp_path, row):
    with pytest.warns(SkippedShapeWarning, match="line 3"):
        shapes = read(tmp_path, f"m,n,k,dtype\n1,2,3\n{row}\n4,5,6\n")
    assert shapes == [Shape(1, 2, 3), Shape(4, 5, 6)]


def test_a_gguf_file_gives_its_weights_for_generation_and_prompts(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
    writer.add_tensor("token_embd.weight", np.ones((100, 64), np.float16))
    for layer in range(2):
        writer.add_tensor(f"blk.{layer}.attn_norm.weight", np.ones(64, np.float32))
        blocks = gguf.quantize(np.ones((96, 64), np.float32), gguf.GGMLQuantizationType.Q4_0)
        writer.add_tensor(
            f"blk.{layer}.ffn_up.weight", blocks, None, gguf.GGMLQuantizationType.Q4_0
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert [(str(s), s.b_dtype, s.name, s.count) for s in read_shapes(path)] == [
        ("1x96x64", "q4_0", "ffn_up", 256),
        ("128x96x64", "q4_0", "ffn_up", 2),
        ("1x96x64", "q4_0_a8", "ffn_up", 256),
        ("128x96x64", "q4_0_a8", "ffn_up", 2),
        ("1x100x64", "float16", "output", 128),
    ]
    with pytest.raises(ValidationError, match="incomplete GGUF"):
        read(tmp_path, path.read_bytes()[:200])
