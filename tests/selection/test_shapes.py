import numpy as np
import pytest

from clgemm import Shape, ValidationError
from clgemm.selection.shapes import MAX_FILE_BYTES, read_shapes, write_shapes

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
        Shape(4, 64, 32, b_dtype="q4_0", packed=True),
    ]
    write_shapes(tmp_path / "seen.csv", shapes)
    assert read_shapes(tmp_path / "seen.csv", dtype=None) == shapes
    overridden = read_shapes(tmp_path / "seen.csv", dtype=np.float32)[0]
    assert overridden == Shape(1, 64, 32, b_order="column")


def test_types_that_cannot_be_multiplied_are_refused():
    with pytest.raises(ValidationError, match="b has type float32"):
        read_shapes("4x4x4", dtype="float16", b_dtype="float32")
    with pytest.raises(ValidationError, match="int8"):
        read_shapes("4x4x32", dtype="int8", b_dtype="q8_0")
