"""Compiles the kernels that each mobile GPU would run, with Mesa's compiler for it.

    DEBIAN_MIRROR=URL benchmarks/mesa/fetch ROOT
    scripts/python benchmarks/mobile_report.py ROOT [--gpu mali-g610] [--case large]

The figures are static: nothing is launched. Exits non-zero if a target is missed. Each kernel's
assembly is kept in ROOT/listings/GPU. docs/mobile.md has the method.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
from mesa import compilers
from mesa.listings import Report

from clgemm.cli.common import print_table
from clgemm.core.config import GemmConfig
from clgemm.core.dtypes import BY_NAME
from clgemm.core.views import dense
from clgemm.device.profiles import Profile, named_profile
from clgemm.plan.convolution import ConvOptions, Sliding, plan_convolution
from clgemm.plan.products import plan_products
from clgemm.runtime.launch import Launch
from clgemm.runtime.plans import Plan
from clgemm.runtime.sources import Source
from clgemm.selection import heuristics
from clgemm.selection.heuristics import mobile
from clgemm.selection.shapes import FORMATS, Shape
from clgemm.tuner.problems import products_for

SHARE_TARGET = 0.7
SHARE_GPUS = ("mali-g610", "adreno-740")
TYPES = {
    "float32": {},
    "half math": {"dtype": "float16", "half_math": True},
    "float16": {"dtype": "float16"},
}
LARGE, LAYER, TOKEN = (1024, 1024, 1024), (196, 96, 576), (1, 4096, 4096)

Planned = tuple[GemmConfig | None, list[compilers.Kernel]]


class Case(NamedTuple):
    name: str
    shape: Shape
    groups: int = 0  # of a 3x3 convolution from N channels to N, in place of the product
    activation: str = "identity"  # any other comes with a bias
    small_tile: bool = False


def _cases() -> Iterator[Case]:
    for name, fields in TYPES.items():
        yield Case(f"large, {name}", Shape(*LARGE, **fields))
        yield Case(f"layer, {name}", Shape(*LAYER, packed=True, **fields), activation="gelu")
        yield Case(f"small, {name}", Shape(64, 64, 64, **fields))
        yield Case(f"one row, {name}", Shape(*TOKEN, **fields))
        yield Case(f"one row, {name}, B.T", Shape(*TOKEN, b_order="column", **fields))
        yield Case(f"one row, {name}, packed", Shape(*TOKEN, packed=True, **fields))
        yield Case(f"8 rows, {name}, B.T", Shape(8, 4096, 4096, b_order="column", **fields))
    yield Case("full occupancy", Shape(*LARGE), small_tile=True)
    yield Case("large, bias and gelu", Shape(*LARGE), activation="gelu")
    yield Case("large, bfloat16", Shape(*LARGE, dtype="bfloat16"))
    yield Case("batch, packed", Shape(128, 512, 256, 8, packed=True), activation="relu")
    yield Case("ragged and large", Shape(197, 197, 197, 12))
    yield Case("batch", Shape(512, 512, 256, 8))
    yield Case("batch, B.T", Shape(32, 128, 64, 12, b_order="column"))
    yield Case("ragged", Shape(37, 51, 23))
    yield Case("tiny batch", Shape(3, 3, 3, 70000))
    yield Case("deep", Shape(32, 32, 16384, a_order="column"))
    yield Case("convolution", Shape(3136, 64, 576), 1, "relu")
    yield Case("convolution, depthwise", Shape(3136, 64, 9), 64, "relu")
    for name, sizes in ("large", LARGE), ("one row", TOKEN):
        for dtype in ("int8", "uint8"):
            yield Case(f"{name}, {dtype}", Shape(*sizes, dtype=dtype, packed=True))
        for weights in FORMATS:
            yield Case(f"{name}, {weights}", Shape(*sizes, b_dtype=weights, packed=True))


def _profiles(gpu: str) -> dict[str, Profile]:
    """Mesa's Mali driver has no images over buffers, so it gets other kernels than Arm's does."""
    profile = named_profile(gpu)
    if profile.family == "valhall":
        return {
            gpu: profile,
            f"{gpu} under Mesa": replace(profile, image_pitch=0, driver="rusticl"),
        }
    # Mesa has the standard dot product where the vendor has its own.
    return {gpu: replace(profile, dot="khr", driver="rusticl") if profile.dot == "arm" else profile}


def _plan_convolution(profile: Profile, case: Case) -> Plan:
    n, dtype = case.shape.n, BY_NAME[case.shape.dtype]
    sizes = (1, 56, 56, n), (3, 3, n // case.groups, n), (n,)
    names = "x", "w", "bias"
    views = {name: dense(shape, dtype, name) for name, shape in zip(names, sizes, strict=True)}
    options = ConvOptions(
        Sliding(padding=((1, 1), (1, 1)), groups=case.groups), None, case.activation
    )
    return plan_convolution(profile, views, options)


def _plan_product(profile: Profile, case: Case) -> Plan:
    shape, layout = case.shape, None
    if shape.packed:
        layout = heuristics.packing(profile, shape.n, shape.k, shape.b_dtype or shape.dtype)
    (product,) = products_for(shape, layout)
    if case.activation != "identity":
        bias = product.out._replace(row=0, slot="bias")
        product = product._replace(activation=case.activation, bias=bias)
    problem = product.problem(layout)
    config = heuristics.choose(profile, problem)
    config = mobile.alternatives(profile, problem)[0] if case.small_tile else config
    return plan_products(profile, [product], layout, config)


def _plan(profile: Profile, case: Case) -> Planned:
    plan = (_plan_convolution if case.groups else _plan_product)(profile, case)
    sources = dict.fromkeys(step.source for step in plan.steps if isinstance(step, Launch))
    return plan.choices[-1][1] if plan.choices else None, [
        _kernel(profile, source) for source in sources
    ]


def _misses(
    gpu: str, case: Case, config: GemmConfig | None, report: Report, spills: int
) -> Iterator[str]:
    used, most = report.occupancy
    if gpu.startswith("videocore"):
        return
    if spills:
        yield "spills"
    if case.name in ("large, float32", "large, half math") and gpu in SHARE_GPUS:
        if report.share < SHARE_TARGET:
            yield "share"
        if used < most / 2:
            yield "occupancy"
    if case.small_tile and gpu != "adreno-660" and used < most:  # Its registers are fewer.
        yield "occupancy"
    if case.shape.half_math and gpu.startswith("mali") and report.sizes("multiply-add")[1]:
        yield "single halves"
    loaded = report.sizes("load")
    if case.name.startswith("one row") and not case.shape.format:
        # A step's block of B comes in 128-bit loads, and nothing else but A is read.
        bits = 8 * config.n0 * config.k0 * BY_NAME[case.shape.dtype].itemsize
        if not bits <= 128 * loaded[128] <= sum(s * c for s, c in loaded.items()) <= 1.5 * bits:
            yield "loads"


def _brief(config: GemmConfig) -> str:
    tile = f"{config.m0}x{config.n0 * config.n_blocks}x{config.k0}"
    return f"{config.kernel} {config.body} {tile}" + " image" * config.export_to_image


def _kernel(profile: Profile, source: Source) -> compilers.Kernel:
    quirks = replace(profile, driver="rusticl").build_options
    return compilers.Kernel(source.text, f"{source.options} {quirks}", source.entry)


def _row(gpu: str, case: Case, planned: Planned, built: list[compilers.Built]) -> list[str]:
    config, kernels = planned
    head = [case.name, _brief(config) if config else ""]
    for kernel, each in zip(kernels, built, strict=True):
        if not each.report:
            return [*head, *[""] * 8, f"{kernel.entry} does not compile: see {each.listing}", ""]
    spills = sum(each.report.spills for each in built)
    main = max(built, key=lambda each: each.report.products)
    report = main.report
    loads = " ".join(f"{count}x{bits}" for bits, count in sorted(report.sizes("load").items()))
    loop = [
        str(report.mix.total()),
        f"{report.share:.0%}",
        f"{report.products / max(1, report.mix.total()):.2f}",
        loads,
    ]
    figures = [str(report.registers), str(spills), "{}/{}".format(*report.occupancy)]
    group = str(min(each.max_group for each in built))
    misses = ", ".join(_misses(gpu, case, config, report, spills))
    return [*head, *figures, group, *(loop if report.loop else [""] * 4), misses, main.listing.name]


@click.command(help=__doc__)
@click.argument("root", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--gpu", "gpus", multiple=True, type=click.Choice(list(compilers.COMPILERS)))
@click.option("--case", "words", multiple=True, help="Only cases whose name matches this pattern.")
def main(root: Path, gpus: tuple[str, ...], words: tuple[str, ...]) -> None:
    cases = [case for case in _cases() if any(re.search(word, case.name) for word in words or [""])]
    if not cases:
        raise click.BadParameter(f"{words} match none of {[case.name for case in _cases()]}")
    headers = [
        "Case",
        "Config",
        "Registers",
        "Spills",
        "Threads",
        "Group",
        "Loop",
        "Multiply-adds",
        "Products",
        "Loads",
        "Missed",
        "Listing",
    ]
    missed = 0
    for gpu in gpus or compilers.COMPILERS:
        plans = {title: [_plan(p, case) for case in cases] for title, p in _profiles(gpu).items()}
        kernels = [k for each in plans.values() for _, used in each for k in used]
        built = dict(zip(kernels, compilers.build_all(root.resolve(), gpu, kernels), strict=True))
        for title, each in plans.items():
            rows = [
                _row(gpu, case, planned, [built[kernel] for kernel in planned[1]])
                for case, planned in zip(cases, each, strict=True)
            ]
            click.echo(f"\n{title} (static figures)")
            print_table(headers, rows, left=("Case", "Config", "Loads", "Missed"))
            missed += sum(bool(row[-2]) for row in rows)
    sys.exit(f"{missed} cases miss a target" if missed else 0)


if __name__ == "__main__":
    main()
