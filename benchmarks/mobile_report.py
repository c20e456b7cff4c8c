"""Compiles the kernels that each GPU would run, with Mesa's compiler for it.

    DEBIAN_MIRROR=URL benchmarks/mesa/fetch ROOT
    scripts/python benchmarks/mobile_report.py ROOT [--gpu mali-g610] [--case large] [--arm FOLDER]

The figures are static: nothing is launched. Exits non-zero if a target is missed. A kernel takes
about a second, and its assembly is kept in ROOT/listings/GPU. docs/mobile.md has the method.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import arm_kernels
import click
from mesa.compilers import COMPILERS, Built, Kernel, build_all
from mesa.listings import Report
from mobile_cases import HALF_MATH, LARGE, Case, cases

from clgemm.cli.common import print_table
from clgemm.core.config import GemmConfig, Problem
from clgemm.core.dtypes import BY_NAME
from clgemm.device.profiles import Profile, named_profile
from clgemm.runtime.launch import Launch
from clgemm.runtime.plans import Plan
from clgemm.selection.shape import Shape

# The least share of multiply-adds in the loop, and the least products an instruction.
SHARE_TARGETS = {
    (gpu, f"large, {sums}"): 0.7
    for gpu in ("mali-g610", "adreno-740")
    for sums in ("float32", "half math")
}
PRODUCT_TARGETS = {("mali-g610", f"convolution, {x}"): 2.0 for x in ("int8", "uint8")}
for _weights in "q8_0", "q4_0", "q4_k", "q6_k":
    for _case, _least in {
        f"large, {_weights}": (0.65, 0.65),
        f"large, {_weights}_a8": (2.0, 1.2),
        f"one row, {_weights}": (0, 0) if _weights == "q6_k" else (0.33, 0.28),
        f"one row, {_weights}_a8": (0, 0) if _weights == "q6_k" else (1.0, 0),
    }.items():
        PRODUCT_TARGETS["mali-g610", _case], PRODUCT_TARGETS["adreno-740", _case] = _least
ARM_TARGET = 2.0  # times the best of Arm's kernels, on a Mali-G610 under Mesa
HEADERS = ("Case", "Config", "Registers", "Spills", "Threads", "Group", "Loop", "Multiply-adds")
HEADERS += ("Products", "Loads", "Missed", "Listing")


class Result(NamedTuple):
    """One case on one GPU."""

    case: Case
    problem: Problem | None
    config: GemmConfig | None
    built: list[Built]  # each kernel that it launches
    main: Built  # the one that multiplies, unless another failed to build

    @property
    def spills(self) -> int:
        return sum(each.report.spills for each in self.built if each.report)

    @property
    def products(self) -> float:
        return products_an_instruction(self.main.report, self.config)


def products_an_instruction(report: Report | None, config: GemmConfig | None) -> float:
    """Useful ones only: a trip of the loop adds a power of two of products to each of a tile's
    sums. Its other multiply-adds decode weights or apply scales."""
    if not (report and report.products):
        return 0
    sums = config.m0 * config.n0 * config.n_blocks if config else report.products
    depth = report.products // sums
    useful = sums * 2 ** (depth.bit_length() - 1) if depth else report.products
    return useful / report.mix.total()


def _profiles(gpu: str) -> dict[str, Profile]:
    """Mesa has the standard dot product on every GPU, and on Mali no images over buffers."""
    profile = named_profile(gpu)
    mesa = replace(profile, driver="rusticl", dot="khr")
    if COMPILERS[gpu].driver != "panfrost":
        return {gpu: mesa}
    by_arm = {f"{gpu}, with images": mesa} if profile.quirks.prefers_images else {}
    return {gpu: replace(mesa, image_pitch=0)} | by_arm


def _kernels(profile: Profile, plan: Plan) -> list[Kernel]:
    sources = dict.fromkeys(step.source for step in plan.steps if isinstance(step, Launch))
    return [Kernel(s.text, f"{s.options} {profile.build_options}", s.entry) for s in sources]


def _results(root: Path, gpu: str, profile: Profile, pattern: str) -> Iterator[Result]:
    plans = {case: case.plan(profile) for case in cases(profile) if re.search(pattern, case.name)}
    kernels = {case: _kernels(profile, plan) for case, plan in plans.items()}
    every = [kernel for each in kernels.values() for kernel in each]
    built = dict(zip(every, build_all(root, gpu, every), strict=True))
    for case, plan in plans.items():
        problem, config = plan.choices[-1] if plan.choices else (None, None)
        every_one = [built[kernel] for kernel in kernels[case]]
        multiplies = [built[kernel] for kernel in kernels[case] if kernel.entry == "multiply"]
        main = next((each for each in every_one if not each.report), (multiplies or every_one)[-1])
        yield Result(case, problem, config if multiplies else None, every_one, main)


def _reads_b_whole(problem: Problem, config: GemmConfig, report: Report) -> bool:
    """A step's block of B comes in 128-bit loads, and nothing else but A is read."""
    loaded = report.sizes("load")
    bits = 8 * config.n0 * config.k0 * BY_NAME[problem.dtype].itemsize
    return bits <= 128 * loaded[128] <= sum(size * n for size, n in loaded.items()) <= 1.5 * bits


def _misses(gpu: str, result: Result) -> Iterator[str]:
    (case, problem, config, *_), report = result, result.main.report
    if not report:
        # Apple's and VideoCore's no-op drivers cannot upload a kernel's constants.
        stopped = "export failed" in result.main.listing.read_text().lower()
        yield "needs a real driver" if stopped else "does not compile"
    if not (report and report.loop and case.is_default):
        return
    used, most = report.occupancy
    if result.spills:
        yield "spills"
    if result.products < PRODUCT_TARGETS.get((gpu, case.name), 0):
        yield "products"
    if (gpu, case.name) in SHARE_TARGETS:
        if report.share < SHARE_TARGETS[gpu, case.name]:
            yield "share"
        if used < most / 2:
            yield "occupancy"
    if case.name == "full occupancy" and gpu != "adreno-660" and used < most:  # It has less room.
        yield "occupancy"
    if not (problem and config) or config.body == "local":
        return
    if problem.half_math and gpu.startswith("mali") and report.sizes("multiply-add")[1]:
        yield "single halves"
    if problem.m == 1 and not problem.is_quantized and not _reads_b_whole(problem, config, report):
        yield "loads"


def _brief(config: GemmConfig | None) -> str:
    if not config:
        return ""
    tile = f"{config.m0}x{config.n0 * config.n_blocks}x{config.k0}"
    return f"{config.kernel} {config.body} {tile}" + (" image" if config.export_to_image else "")


def _row(result: Result, misses: list[str]) -> list[str]:
    report, figures = result.main.report, [""] * 8
    if report:
        group = min(each.max_group for each in result.built)
        loads = " ".join(f"{count}x{bits}" for bits, count in sorted(report.sizes("load").items()))
        loop = [str(report.mix.total()), f"{report.share:.0%}", f"{result.products:.2f}", loads]
        figures = [str(report.registers), str(result.spills), "{}/{}".format(*report.occupancy)]
        figures += [str(group), *(loop if report.loop else [""] * 4)]
    ends = ", ".join(misses), result.main.listing.name
    return [result.case.name, _brief(result.config), *figures, *ends]


def _arms_best(root: Path, gpu: str, folder: Path, shape: Shape, images: bool) -> tuple[float, str]:
    """Its most products an instruction, with spills or without, and the kernel that has them."""
    configs = [config for config in arm_kernels.blocks() if min(config.m0, config.n0) >= 4]
    if images:
        packed = (config for config in configs if config.kernel != "native" and config.k0 >= 4)
        configs += [replace(config, export_to_image=True) for config in list(packed)]
    kernels = [Kernel(*arm_kernels.multiply_kernel(folder, shape, config)) for config in configs]
    return max(
        (products_an_instruction(built.report, config), _brief(config))
        for config, built in zip(configs, build_all(root, gpu, kernels), strict=True)
    )


def _beside_arm(root: Path, gpu: str, profile: Profile, folder: Path, results: list[Result]) -> int:
    """Prints each large float case beside Arm's best kernel for it, and counts the misses."""
    shapes = {"large, float32": Shape(*LARGE), "large, half math": Shape(*LARGE, **HALF_MATH)}
    missed, images = 0, bool(profile.image_pitch)
    for result in (result for result in results if result.case.name in shapes):
        best, kernel = _arms_best(root, gpu, folder, shapes[result.case.name], images)
        ratio = result.products / best
        is_missed = gpu == "mali-g610" and not images and ratio < ARM_TARGET
        line = f"{result.case.name}: {ratio:.2f}x Arm's best, {best:.3f} from {kernel}"
        click.echo(f"{line}. Mesa splits its vector loads.{'  MISSED' if is_missed else ''}")
        missed += is_missed
    return missed


def _print_summary(columns: dict[str, list[Result]]) -> None:
    cells: dict[str, dict[str, str]] = {}
    for title, results in columns.items():
        for result in results:
            figure = f"{result.products:.2f}" if result.products else "-"
            cell = figure + ("*" if result.spills else "") if result.main.report else "fails"
            cells.setdefault(result.case.name, {})[title] = cell
    click.echo("\nProducts an instruction (static figures; * spills)")
    rows = [[name, *(row.get(title, "") for title in columns)] for name, row in cells.items()]
    print_table(["Case", *columns], rows, left=("Case",))


FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("root", type=FOLDER)
@click.option("--gpu", "gpus", multiple=True, type=click.Choice(list(COMPILERS)))
@click.option("--case", "patterns", multiple=True, help="Only cases whose name matches this.")
@click.option("--arm", type=FOLDER, help="Arm Compute Library's source, as a peer on Mali.")
def main(root: Path, gpus: tuple[str, ...], patterns: tuple[str, ...], arm: Path | None) -> None:
    missed, columns = 0, {}
    for gpu in gpus or COMPILERS:
        for title, profile in _profiles(gpu).items():
            columns[title] = results = list(_results(root, gpu, profile, "|".join(patterns)))
            if not results:
                raise click.BadParameter(
                    f"{patterns} match none of {[c.name for c in cases(profile)]}"
                )
            misses = [list(_misses(gpu, result)) for result in results]
            click.echo(f"\n{title} (static figures)")
            rows = list(map(_row, results, misses))
            print_table(list(HEADERS), rows, left=("Case", "Config", "Loads", "Missed"))
            missed += sum(map(bool, misses))
            if arm and COMPILERS[gpu].driver == "panfrost":
                missed += _beside_arm(root, gpu, profile, arm, results)
    if len(columns) > 1:
        _print_summary(columns)
    sys.exit(f"{missed} cases miss a target" if missed else 0)


if __name__ == "__main__":
    main()
