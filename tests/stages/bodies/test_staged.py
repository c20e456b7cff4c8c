"""The local and tensor bodies on ragged, padded, turned and packed operands."""

from dataclasses import replace

import numpy as np
import pytest

import clgemm
from clgemm import GemmConfig
from clgemm.core.config import Problem
from clgemm.device.profiles import Profile
from clgemm.stages.limits import config_faults
from tests.paths import gpu_fields
from tests.support import BFLOAT16, FLOAT16, FLOAT32, Guarded, assert_product, random, to_device


def staged(body, tile, work_group, **fields):
    sides = dict(zip(("item_rows", "item_columns", "depth_block"), tile, strict=True))
    return GemmConfig(body=body, work_group=work_group, **sides, **fields)


WIDE = staged("local", (64, 64, 8), (64, 1), m0=8, n_blocks=2)
TEAMS = staged("local", (16, 16, 32), (64, 1), m0=4)
ONE_ROW = staged("local", (1, 16, 64), (64, 1), m0=1)
WARPS = staged("tensor", (64, 64, 32), (64, 2))
ONE_WARP = staged("tensor", (16, 16, 128), (32, 1))
WARP_GROUPS = staged("tensor", (128, 256, 64), (32, 8))
PANELS = {"kernel": "reshaped_rhs", "h0": 8, "rhs_transpose": False, "rhs_interleave": True}
BOTH_PACKED = {"kernel": "reshaped", "m0": 4, "k0": 8, "v0": 2, "h0": 3}
ALIGNED, RAGGED = (136, 264, 328), (131, 70, 203)
EVERY_DRIVER = pytest.mark.every_driver

SMALL_WARP_GROUP = replace(WARP_GROUPS, item_rows=64, item_columns=64, work_group=(32, 4))
CASES = [
    (WIDE, FLOAT32, ALIGNED, "CC"),
    (WIDE, FLOAT32, RAGGED, "FF"),
    (TEAMS, FLOAT16, ALIGNED, "FF"),
    (replace(TEAMS, split_k=3), BFLOAT16, RAGGED, "CC"),
    (replace(TEAMS, **BOTH_PACKED), FLOAT32, RAGGED, "CC"),
    (replace(TEAMS, k0=16), np.int8, RAGGED, "CC"),
    pytest.param(replace(ONE_ROW, **PANELS), FLOAT32, (3, 22, 139), "CC", marks=EVERY_DRIVER),
    pytest.param(TEAMS, FLOAT32, (20, 20, 72), "CF", marks=EVERY_DRIVER),
    *(
        (config, dtype, shape, orders)
        for config in (WARPS, ONE_WARP, WARP_GROUPS)
        for dtype, shape, orders in (
            (FLOAT16, ALIGNED, "CC"),
            (BFLOAT16, ALIGNED, "FF"),
            (FLOAT16, RAGGED, "CF"),
        )
    ),
    (replace(WARPS, **PANELS, split_k=3), BFLOAT16, RAGGED, "FC"),
    (replace(WARP_GROUPS, **BOTH_PACKED), FLOAT16, RAGGED, "CC"),
    *(
        (replace(SMALL_WARP_GROUP, item_columns=columns), FLOAT16, shape, orders)
        for columns in (64, 128)
        for shape in (RAGGED, (136, 200, 520))
        for orders in ("CC", "FF")
    ),
    (replace(WARPS, k0=16), np.int8, (131, 70, 336), "CF"),
    (replace(WARPS, k0=16, depth_block=16, split_k=2), np.uint8, RAGGED, "CC"),
    (replace(ONE_WARP, k0=16, depth_block=32), np.int8, (5, 70, 204), "CF"),
]


def skip_without_tensor_cores(profile, config):
    if config.body == "tensor" and not profile.has_tensor_cores:
        pytest.skip("needs tensor cores")
    if config.item_columns == 256 and not profile.has_warp_groups:
        pytest.skip("needs Hopper")


@pytest.mark.parametrize(("config", "dtype", "shape", "orders"), CASES)
def test_products(queue, profile, rng, config, dtype, shape, orders):
    m, n, k = shape
    skip_without_tensor_cores(profile, config)
    a, b = random(rng, (2, m, k), dtype), random(rng, (k, n), dtype)
    result_type = np.int32 if np.dtype(dtype).itemsize == 1 else dtype
    bias = rng.integers(-9, 9, n).astype(result_type)
    # Each matrix of the batch keeps its own contiguous side.
    strides = (m * k + 16 * (m + k), *((k + 16, 1) if orders[0] == "C" else (1, m + 16)))
    left = Guarded(queue, a, strides=strides)
    right = Guarded(queue, b, pad=16, order=orders[1])
    out = Guarded.empty(queue, (2, m, n), result_type, pad=8)
    clgemm.gemm(left.array, right.array, bias=to_device(queue, bias), out=out.array, config=config)
    assert_product(out.get(), a, b, bias=bias)


@pytest.mark.parametrize(("config", "dtype"), [(TEAMS, FLOAT32), (WARPS, FLOAT16)])
@pytest.mark.parametrize("channels", [3, 8])
def test_patches_of_an_image(queue, profile, rng, config, dtype, channels):
    skip_without_tensor_cores(profile, config)
    x, w = random(rng, (2, 9, 11, channels), dtype), random(rng, (3, 3, channels, 24), dtype)
    y = clgemm.conv2d(*to_device(queue, x, w), stride=2, config=config)
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[:3], (1, 2, 3))[:, ::2, ::2]
    assert_product(y, windows.reshape(2, 4, 5, -1), w.reshape(-1, 24))


@pytest.mark.parametrize(
    ("config", "dtype"), [(TEAMS, FLOAT32), (WARPS, FLOAT16), (SMALL_WARP_GROUP, BFLOAT16)]
)
def test_padding_is_fetched_as_zeros(queue, profile, pretend, rng, config, dtype):
    skip_without_tensor_cores(profile, config)
    if profile.is_cpu:
        pretend(**gpu_fields(profile, "desktop"))
    x, w = random(rng, (3, 9, 6, 8), dtype), random(rng, (3, 4, 8, 24), dtype)
    image, commands = Guarded(queue, x, margin=1024).array, clgemm.CommandBuffer(queue)
    for stride, dilation, padding in (1, 1, ((1, 1), (2, 1))), (2, 3, ((4, 0), (3, 11))):
        options = {"stride": stride, "dilation": dilation, "padding": padding, "config": config}
        y = clgemm.conv2d(image, to_device(queue, w), queue=commands, **options)
        commands.run()
        reach = [(taps - 1) * dilation + 1 for taps in w.shape[:2]]
        padded = np.pad(x, ((0, 0), *padding, (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (*reach, 8), (1, 2, 3))
        patches = windows[:, ::stride, ::stride, 0, ::dilation, ::dilation]
        assert_product(y, patches.reshape(*y.shape[:3], -1), w.reshape(-1, 24))
    assert len(commands) == 2  # and so no padded copy


def test_a_split_sum_is_repeatable(queue, rng):
    a, b = to_device(queue, random(rng, (131, 2003), BFLOAT16), random(rng, (2003, 70), BFLOAT16))
    runs = (clgemm.gemm(a, b, config=replace(TEAMS, split_k=7)).get().tobytes() for _ in range(5))
    assert len(set(runs)) == 1


def gpu(capability):
    sizes = {"max_group": 1024, "max_group_sides": (1024, 1024, 64), "local_bytes": 48 * 1024}
    return Profile("a GPU", "desktop", nvidia_capability=capability, **sizes)


@pytest.mark.parametrize(
    ("capability", "types", "config", "message"),
    [
        (90, ("float32", "float32"), WARPS, "cannot multiply float32 by float32"),
        (90, ("float32", "float16"), WARPS, "cannot multiply float32 by float16"),
        (75, ("float16", "float16"), WARPS, "compute capability 8.0"),
        (0, ("float16", "float16"), WARPS, "an NVIDIA GPU"),
        (86, ("float16", "float16"), WARP_GROUPS, "share of item_columns=256"),
        (0, ("float32", "float32"), replace(WIDE, item_rows=48), "item_rows=48"),
        (0, ("float32", "float32"), replace(WIDE, m0=4), "is 128 work-items"),
        (
            0,
            ("float32", "float32"),
            replace(WIDE, depth_block=128, work_group=(256, 1)),
            "bytes of",
        ),
    ],
)
def test_what_a_device_cannot_run_is_refused(capability, types, config, message):
    assert message in next(
        config_faults(gpu(capability), Problem(512, 512, 512, 1, *types), config)
    )
