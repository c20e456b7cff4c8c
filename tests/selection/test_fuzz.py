"""Whatever a shape file or a tuning file holds, it is read or refused, and stops no multiply."""

import json
import random
from contextlib import suppress

import pytest

from clgemm import GemmConfig, Shape, ValidationError
from clgemm.device.profiles import named_profile
from clgemm.device.quirks import FAMILIES
from clgemm.selection import choice, database
from clgemm.selection.entries import Entry
from clgemm.selection.shapes import read_shapes, write_shapes
from clgemm.stages.bodies import BODIES
from clgemm.tuner.problems import problem_for
from clgemm.tuner.space import Space

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = (
    b"name,m,n,k,batch,dtype,b_dtype,packed,patches,count\n"
    b"up,128,1536,384,1,float32,q4_0,yes,0,6\n"
    b"conv,49,64,576,1,torch.float16,,no,192,2\n"
    b"Total,177,1600,960\n"
)
PIECES = [*(bytes([byte]) for byte in b'0,;\t\n\r"#.-x \0\xff'), b"1e99", b"9" * 5000, b"\xd9\xa3"]
VALUES = [
    *(0, 1, -1, 2, 3, 16, 1024, 2**16, 2**20, 2**31, 10**400, 1.0, 0.5, 1e-320, float("nan")),
    *(True, False, None, "", "row", "int8", "q4_k", "reshaped", *BODIES),
    *([], [1], [8, 8], [1.0, 1], [1024, 1024], [[1], 1], {}, {"config": 3}),
]
SHAPES = [
    Shape(200, 512, 256),
    Shape(200, 512, 256, packed=True),
    Shape(200, 512, 256, dtype="int8"),
    Shape(4, 512, 256, b_dtype="q4_0", packed=True),
]


def spoiled(rng, data):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data))
        data = data[:start] + rng.choice(PIECES) + data[start + rng.choice((0, 1, 1, 9)) :]
    return data


def test_a_spoiled_shape_file_is_refused_or_gives_shapes_that_can_be_saved(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "shapes.csv", 0
    for _ in range(600):
        path.write_bytes(spoiled(rng, rng.choice([TABLE, b"128,1536,384\n1x2x3x4\n"])))
        try:
            shapes = read_shapes(path)
        except ValidationError as error:
            assert str(path) in str(error)
            continue
        read += 1
        if read % 10 == 0:
            write_shapes(path, shapes)
            assert read_shapes(path) == shapes
    assert read > 50


def test_a_spoiled_tuning_file_is_read_or_refused(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "gpu.json", 0
    database.save(path, "gpu", [Entry(SHAPES[0], GemmConfig(), 1, 2, "").to_record()])
    whole = path.read_bytes()
    for _ in range(600):
        path.write_bytes(spoiled(rng, whole))
        with suppress(ValidationError):
            read += any(map(Entry.from_record, database.read(path)[1]))
    assert 0 < read < 600


@pytest.mark.parametrize("gpu", [None, "mali-g610"])
def test_no_entry_stops_a_product_from_being_planned(tmp_path, profile, gpu):
    rng, profile, sources = random.Random(0), named_profile(gpu) if gpu else profile, set()
    for trial in range(400):
        shape = rng.choice(SHAPES)
        with choice.using(()):
            config = choice.choose(profile, problem_for(profile, shape)).config
        record = Entry(shape, config, 1, 3, "", calibration=trial % 4 == 0).to_record()
        record["rules"] = rng.choice(["", "future", *FAMILIES])
        for _ in range(rng.randint(1, 2)):
            part, names = (
                (record, record) if rng.random() < 0.2 else (record["config"], vars(config))
            )
            if isinstance(part, dict):
                part[rng.choice(list(names))] = rng.choice(VALUES)
        path = tmp_path / f"{trial}.json"
        path.write_text(json.dumps({"format": 2, "model": profile.model, "entries": [record]}))
        shape = Shape(**vars(shape) | {"m": shape.m + rng.choice((0, 1))})
        with choice.using([str(path)]):
            problem = problem_for(profile, shape)
            chosen = choice.choose(profile, problem)
        assert Space(profile, shape, problem.packed).candidate(chosen.config), record
        sources.add(chosen.source)
    assert sources == {"tuned", "nearest", "calibrated", "heuristic"}
