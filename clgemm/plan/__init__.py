"""The one planner: operands -> product -> config -> launches, each a printable value."""

from clgemm.plan.matmul import Request, products_of, result_of
from clgemm.plan.products import Plan, plan_products
from clgemm.stages.limits import config_faults

__all__ = [
    "Plan",
    "Request",
    "config_faults",
    "plan_products",
    "products_of",
    "result_of",
]
