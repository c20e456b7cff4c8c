import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import clgemm
from tests.support import FLOAT32, random

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


@pytest.mark.parametrize("pack", [clgemm.pack, clgemm.pack_conv2d])
@pytest.mark.parametrize("in_order", [True, False])
def test_a_write_enqueued_after_packing_does_not_reach_the_snapshot(queue, rng, pack, in_order):
    if not (in_order or queue.device.queue_properties & OUT_OF_ORDER):
        pytest.skip("the device has no out-of-order queues")
    line = cl.CommandQueue(queue.context, queue.device, 0 if in_order else OUT_OF_ORDER)
    weights = random(rng, (1, 1, 8, 8), FLOAT32)
    source = cl_array.to_device(queue if in_order else line, weights)
    gate = cl.UserEvent(queue.context)
    source.add_event(cl.enqueue_marker(line, [gate]))
    packed = pack(source, queue=line)
    source.set(np.zeros_like(weights), async_=True)
    source.queue.flush()
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert np.array_equal(packed.to_numpy(), weights)
