from dataclasses import replace
from random import Random

import numpy as np
import pytest

import clgemm
from clgemm import Shape
from clgemm.device.profiles import NAMED_PROFILES, named_profile
from clgemm.plan.products import plan_products
from clgemm.runtime.launch import Launch, fit_group
from clgemm.selection import heuristics
from clgemm.selection.heuristics import mobile
from clgemm.stages.bodies import BODIES
from clgemm.stages.limits import config_faults
from clgemm.tuner.problems import problem_for, products_for
from tests.paths import gpu_fields
from tests.support import Guarded, assert_product, random

ORDERS = ("row", "row", "column", "strided")
TYPES = [
    {},
    {"dtype": "float16"},
    {"dtype": "float16", "half_math": True},
    {"dtype": "bfloat16"},
    {"b_dtype": "float16"},
    {"dtype": "int8"},
]
MOBILE = {model: gpu for model, gpu in NAMED_PROFILES.items() if not gpu.quirks.local_memory}
each_gpu = pytest.mark.parametrize("gpu", NAMED_PROFILES.values(), ids=NAMED_PROFILES)
each_mobile_gpu = pytest.mark.parametrize("gpu", MOBILE.values(), ids=MOBILE)


def chosen(gpu, shape):
    return heuristics.choose(gpu, problem_for(gpu, shape))


def launches(gpu, shape):
    layout = problem_for(gpu, shape).packed
    steps = plan_products(gpu, products_for(shape, layout), layout, chosen(gpu, shape)).steps
    return [step for step in steps if isinstance(step, Launch)]


@each_gpu
def test_every_shape_gets_a_plan_that_the_gpu_can_run(gpu):
    draw = Random(gpu.model)
    for _ in range(300):
        m, n, k = (round(2 ** draw.uniform(0, top)) for top in (11, 11, 15))
        batch = draw.choice((1, 1, 3, 20000)) if m * n * k < 1000 else 1
        orders = {f"{name}_order": draw.choice(ORDERS) for name in ("a", "b", "out")}
        shape = Shape(m, n, k, batch, packed=draw.random() < 0.3, **orders, **draw.choice(TYPES))
        if max(m, n) * k * 4 < gpu.max_allocation // 2:
            for launch in launches(gpu, shape):
                assert np.prod(fit_group(launch, gpu.max_group, gpu)[1]) <= gpu.max_group


@each_gpu
@pytest.mark.parametrize("run", [3, 21, 64])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_patches_get_a_config_that_reads_them_in_place(gpu, run, dtype):
    for m, n in ((1, 64), (12544, 2), (12544, 256)):
        problem = Shape(m, n, 7 * run, dtype=dtype).problem()._replace(patches=run)
        assert not next(config_faults(gpu, problem, heuristics.choose(gpu, problem)), None)


@each_gpu
def test_a_long_product_is_cut_to_fit_the_watchdog(gpu):
    multiplies = [x for x in launches(gpu, Shape(4096, 4096, 4096)) if x.source.entry == "multiply"]
    config = chosen(gpu, Shape(4096, 4096, 4096))
    work = [np.prod(x.grid) * np.prod(BODIES[config.body].tile(config)) * 4096 for x in multiplies]
    assert sum(work) >= 4096**3
    assert max(work) <= gpu.launch_work


@each_mobile_gpu
def test_one_work_item_never_walks_a_huge_k(gpu):
    assert chosen(gpu, Shape(2, 4, 2**22, a_order="column")).split_k >= 64


@each_mobile_gpu
@pytest.mark.parametrize("storage", [{}, {"b_order": "column"}, {"packed": True}])
@pytest.mark.parametrize(("dtype", "size"), [("float32", 4), ("float16", 2)])
def test_one_row_reads_b_where_it_lies_in_128_bits(gpu, storage, dtype, size):
    shape = Shape(1, 4096, 4096, dtype=dtype, **storage)
    config = chosen(gpu, shape)
    assert config.m0 == 1
    assert (config.k0 if config.body == "dot" else config.n0) * size % 16 == 0
    assert "reshape" not in {launch.source.entry for launch in launches(gpu, shape)}


def test_weights_go_to_an_image_only_where_it_needs_no_copy_and_fits():
    adreno = named_profile("adreno-740")
    assert mobile.packing(adreno, 4096, 4096, "float32").export_to_image
    assert not mobile.packing(adreno, 64, 2**15, "float32").export_to_image
    assert not mobile.packing(replace(adreno, image_pitch=0), 64, 64, "float32").export_to_image


def test_a_pixel_holds_eight_halves():
    adreno = named_profile("adreno-740")
    assert mobile.packing(adreno, 2560, 9728, "float16").export_to_image
    assert not mobile.packing(adreno, 2560, 9728, "float32").export_to_image


def test_nothing_is_packed_that_could_not_be_allocated():
    gpu = replace(named_profile("mali-g610"), max_allocation=4 * 1023 * 1023)
    assert chosen(gpu, Shape(1000, 1023, 1023)).kernel == "native"
    assert launches(gpu, Shape(1000, 1023, 1023))


def test_the_tuner_is_offered_a_small_tile_and_the_other_path_to_b():
    gpu = named_profile("mali-g610")
    small, other = mobile.alternatives(gpu, Shape(1024, 1024, 1024).problem())
    assert small.m0 * small.n0 * small.n_blocks <= 8
    assert chosen(gpu, Shape(1024, 1024, 1024)).export_to_image != other.export_to_image


def _picks():
    """One case for each distinct kernel that some GPU picks for the main classes of shape."""
    classes = [Shape(1024, 1024, 1024), Shape(1, 4096, 4096, packed=True)]
    classes += [Shape(8, 4096, 4096, b_order="column"), Shape(196, 96, 576, packed=True)]
    picks = {}
    for gpu in MOBILE.values():
        for shape in (replace(shape, **TYPES[t]) for shape in classes for t in (0, 1, 2, 5)):
            config = chosen(gpu, shape)
            config = replace(config, split_k=min(config.split_k, 3), item_rows=0)
            kernel = replace(config, work_group=(8, 8), split_k=1)
            key = kernel, shape.dtype, shape.half_math, gpu.family.startswith("adreno")
            name = f"{gpu.model}-{shape}-{shape.storage}".replace(" ", "")
            picks.setdefault(key, pytest.param(gpu, shape, config, id=name))
    return list(picks.values())


@pytest.mark.phone_features
@pytest.mark.parametrize(("gpu", "shape", "config"), _picks())
def test_each_gpus_kernels_are_right(queue, profile, pretend, rng, gpu, shape, config):
    """On ragged sizes in aligned rows, as the device's own driver compiles them."""
    if shape.half_math and not profile.fp16:
        pytest.skip("without half arithmetic this is the float16 case")
    pretend(**gpu_fields(profile, gpu.family) | {"dot": profile.dot}, launch_work=2**15)
    m, n, k = min(shape.m, 37), 72, 140 if shape.dtype == "int8" else 139
    a, b = random(rng, (m, k), shape.dtype), random(rng, (k, n), shape.dtype)
    order = "F" if shape.b_order == "column" else "C"
    on_device = Guarded(queue, a, pad=144 - k, margin=16).array
    weights = Guarded(queue, b, pad=(144 - k) * (order == "F"), margin=16, order=order).array
    if shape.packed:
        weights = clgemm.pack(weights, config=config)
    result = clgemm.gemm(on_device, weights, config=config, mixed_precision=not shape.half_math)
    assert_product(result, a, b, half_sums=shape.half_math)
