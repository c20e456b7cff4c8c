import numpy as np
import pytest

from clgemm import Shape
from clgemm.bench import clblast
from clgemm.bench.workload import Workload


def test_each_parameter_set_states_every_kernel_so_none_inherits_anothers():
    for for_gemv, kernels in ((True, {"Xgemv", "XgemvFast"}), (False, {"GemmRoutine", "Xgemm"})):
        sets = clblast.cpu_sets(for_gemv)
        assert len(sets) > 2
        assert all(parameters.keys() == kernels for parameters in sets.values())


@pytest.mark.skipif(not clblast.is_installed(), reason=clblast.MISSING)
@pytest.mark.parametrize("m", [1, 37])
@pytest.mark.parametrize("a_order", ["row", "column"])
@pytest.mark.parametrize("b_order", ["row", "column"])
def test_clblast_is_asked_for_the_same_product(queue, m, a_order, b_order):
    work = Workload(Shape(m, 51, 23, a_order=a_order, b_order=b_order), queue)
    work.out.set(np.zeros(work.out.shape, np.float32))
    clblast.CLBlast(queue).gemm(work.a, work.b(), work.out)()
    assert work.reference.fault(work.result()) is None
