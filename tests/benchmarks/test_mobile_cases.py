import pytest

from benchmarks.mobile_cases import cases
from clgemm.device.profiles import named_profile
from clgemm.selection.shape import FORMATS, TYPES


@pytest.mark.parametrize("gpu", ["mali-g610", "apple-m1"])
def test_the_compiler_report_plans_every_type_and_format(gpu):
    profile = named_profile(gpu)
    choices = [choice for case in cases(profile) for choice in case.plan(profile).choices]
    assert {problem.b_dtype for problem, _ in choices} == {*TYPES, *FORMATS}
    assert {config.body for _, config in choices} >= {"tile", "dot", "groups", "local"}
