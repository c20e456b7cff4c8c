import numpy as np
import pyopencl as cl
import pytest

import clgemm
from clgemm.runtime.images import Export
from tests.support import assert_product, random, to_device


@pytest.mark.parametrize(
    ("dtype", "n0", "k0", "transpose"),
    [
        pytest.param("float16", 8, 4, False, marks=pytest.mark.every_driver),
        ("float16", 2, 16, True),
        ("float16", 4, 3, False),
        ("float32", 3, 8, True),
    ],
)
def test_a_batch_is_read_through_pixels_of_either_size(queue, rng, dtype, n0, k0, transpose):
    layout = {"h0": 3, "rhs_transpose": transpose, "rhs_interleave": True, "export_to_image": True}
    config = clgemm.GemmConfig("reshaped_rhs", 2, n0, k0, **layout)
    a, b = random(rng, (2, 3, 43), dtype), random(rng, (2, 43, 27), dtype)
    weights = clgemm.pack(b, config=config, queue=queue)
    assert_product(clgemm.gemm(to_device(queue, a), weights, config=config), a, b)


@pytest.mark.phone_features
def test_an_image_lies_over_its_buffer_wherever_the_driver_allows(queue):
    config = clgemm.GemmConfig("reshaped_rhs", export_to_image=True)
    weights = clgemm.pack(np.ones((20, 12), np.float32), config=config, queue=queue)
    image = weights.operand.buffer
    assert isinstance(image, cl.Image)
    shared = image.associated_memobject is not None
    assert shared == ("cl_khr_image2d_from_buffer" in queue.device.extensions)


@pytest.mark.phone_features
def test_a_recording_keeps_every_image(queue, rng):
    """A batch that is broadcast in many ways runs as several products, each with an image."""
    config = clgemm.GemmConfig("reshaped_rhs", export_to_image=True)
    a, b = random(rng, (2, 1, 2, 1, 8, 16)), random(rng, (1, 3, 1, 2, 16, 12))
    commands = clgemm.CommandBuffer(queue)
    result = clgemm.gemm(*to_device(queue, a, b), config=config, queue=commands)
    commands.run()
    assert_product(result, a, b)
    (call,), (held,) = commands.recording.calls, commands.recording._buffers
    exports = [step for step in call.executable.plan.steps if isinstance(step, Export)]
    assert len({id(x) for x in held.values() if isinstance(x, cl.Image)}) == len(exports) > 1
