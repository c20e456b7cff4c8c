"""The one planner: operands -> product -> config -> launches, each a printable value."""

from clgemm.kernels.limits import config_faults
from clgemm.plan.operands import Request, products_of, result_of
from clgemm.plan.steps import Plan, plan_products

__all__ = [
    "Plan",
    "Request",
    "config_faults",
    "plan_products",
    "products_of",
    "result_of",
]
