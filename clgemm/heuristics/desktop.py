"""Configs for GPUs with fast local memory."""

from clgemm.heuristics.mobile import choose, packing, schedule

__all__ = ["choose", "packing", "schedule"]
