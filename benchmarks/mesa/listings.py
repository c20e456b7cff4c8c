"""Reads the statistics and the hot loop out of what Mesa's compilers print."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

ADRENO_THREADS = 16 * 128  # Sixteen waves, which are 64 threads wide unless registers allow 128.


class Instruction(NamedTuple):
    text: str
    kind: str  # "multiply-add", "load", "nop" or "other"
    count: int = 1  # Adreno can repeat an instruction
    size: int = 0  # products in a multiply-add, or bits in a load
    target: int | None = None  # the index that a branch goes to


class Report(NamedTuple):
    registers: int  # of 32 bits
    spills: int  # instructions that move private memory, whether spilled or never in registers
    occupancy: tuple[int, int]  # threads, and the most there can be
    loop: list[Instruction]

    @property
    def mix(self) -> Counter[str]:
        kinds: Counter[str] = Counter()
        for instruction in self.loop:
            kinds[instruction.kind] += instruction.count
        return kinds

    @property
    def share(self) -> float:
        """Multiply-adds among all that the hot loop issues, nops included."""
        return self.mix["multiply-add"] / max(1, self.mix.total())

    @property
    def products(self) -> int:
        """Those in the hot loop, whether they add to a result or only decode a weight."""
        return sum(size * count for size, count in self.sizes("multiply-add").items())

    def sizes(self, kind: str) -> Counter[int]:
        return Counter(i.size for i in self.loop for _ in range(i.count) if i.kind == kind)


def _number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[-1])


def _hot_loop(code: list[Instruction]) -> list[Instruction]:
    """Of the loops that hold no other, the one with the most products."""
    loops = [
        (i.target, end) for end, i in enumerate(code) if i.target is not None and i.target <= end
    ]
    inner = [
        code[start : end + 1]
        for start, end in loops
        if not any(start < other <= last < end for other, last in loops)
    ]
    return max(
        inner,
        key=lambda loop: sum(i.count * i.size for i in loop if i.kind == "multiply-add"),
        default=[],
    )


def _mali_instruction(text: str, target: int | None) -> Instruction:
    name = text.lstrip("*+").split()[0]
    if name.startswith(("FMA.", "IDP")):
        size = 4 if name.startswith("IDP") else 2 if ".v2f16" in name else 1
        return Instruction(text, "multiply-add", 1, size)
    if name.startswith(("LOAD", "TEX")):
        bits = re.search(r"LOAD\.i(\d+)", name)
        half = re.search(r"\.[fsu]16", name)
        return Instruction(text, "load", 1, int(bits[1]) if bits else 64 if half else 128)
    return Instruction(text, "nop" if name.startswith("NOP") else "other", target=target)


def _valhall(listing: str) -> Iterator[Instruction]:
    lines = re.findall(r"^   ([A-Z].*)", listing, re.MULTILINE)
    for index, text in enumerate(lines):
        jump = re.match(r"BRANCHZ\b.*offset:(-?\d+)", text)
        yield _mali_instruction(text, index + 1 + int(jump[1]) if jump else None)


def _labelled(lines: list[str]) -> tuple[list[str], dict[str, int]]:
    """The instructions, and the index that each label stands before."""
    code: list[str] = []
    labels = {}
    for line in lines:
        if line.endswith(":"):
            labels[line[:-1]] = len(code)
        else:
            code.append(line)
    return code, labels


def _bifrost(listing: str) -> Iterator[Instruction]:
    """Each cycle issues a pair: one for the FMA unit (*) and one for the ADD unit (+)."""
    code, labels = _labelled(re.findall(r"^ *(clause_\d+:|[*+][A-Z].*)", listing, re.MULTILINE))
    for text in code:
        jump = re.search(r"clause_\d+", text)
        yield _mali_instruction(text, labels.get(jump[0]) if jump else None)


def _mali(listing: str) -> Report:
    listing = listing.rpartition("shader: MESA_SHADER_KERNEL\n")[2]
    code = list(_bifrost(listing) if "clause_0:" in listing else _valhall(listing))
    spills = _number(r"(\d+):\d+ spills", listing) + _number(r":(\d+) spills", listing)
    registers = {int(n) for i in code for n in re.findall(r"\br(\d+)", i.text)}
    return Report(
        len(registers),
        spills + len(re.findall("@(?:load|store)_scratch", listing)),
        (_number(r"(\d+) threads", listing), 2),
        _hot_loop(code),
    )


def _ir3(listing: str) -> Iterator[Instruction]:
    lines = re.findall(r"^MESA: info: *([a-z(].*)", listing, re.MULTILINE)
    code, labels = _labelled([line.strip() for line in lines])
    index_of = {label: index * 2 for label, index in labels.items()}
    for text in code:
        name = re.sub(r"\(\w+\)", "", text).split()[0]
        repeat, idle = (re.search(rf"\({flag}(\d)\)", text) for flag in ("rpt", "nop"))
        count = 1 + int(repeat[1]) if repeat else 1
        jump = re.search(r"#(l\d+)", text)
        if name.startswith(("mad.f", "dp4acc", "dp2acc")):
            yield Instruction(text, "multiply-add", count, int(name[2]) if "acc" in name else 1)
        elif found := re.match(r"ldg\S*\.[usf](\d+)", name):
            yield Instruction(text, "load", 1, int(found[1]) * int(text.rpartition(",")[2]))
        elif found := re.search(r"sam\S* \([usf](\d+)\)\(([xyzw]+)\)", text):
            yield Instruction(text, "load", 1, int(found[1]) * len(found[2]))
        else:
            kind = "nop" if name == "nop" else "other"
            yield Instruction(text, kind, count, target=index_of[jump[1]] if jump else None)
        yield Instruction("", "nop", int(idle[1]) if idle else 0)


def _adreno(listing: str) -> Report:
    listing = listing.rpartition("Native code for")[2]
    full, half = _number(r"(\d+) full", listing), _number(r"(\d+) half", listing)
    wave = 128 if _number(r"(\d) double_threadsize", listing) else 64
    return Report(
        max(4 * full, 2 * half),
        len(re.findall(r"\b(?:stp|ldp)\.", listing)),
        (_number(r"(\d+) max_waves", listing) * wave, ADRENO_THREADS),
        _hot_loop(list(_ir3(listing))),
    )


def _videocore(listing: str) -> Report:
    spills = _number(r"(\d+):\d+ spills", listing) + _number(r":(\d+) spills", listing)
    threads = _number(r"(\d+) threads", listing)
    return Report(_number(r"(\d+) max-temps", listing), spills, (threads, 4), [])


def _instructions(lines: list[str], kinds: dict[str, int], jump: str) -> Iterator[Instruction]:
    """`kinds` gives the products in each multiply-add, by a pattern for its name."""
    code, labels = _labelled(lines)
    for text in code:
        size = sum(count * len(re.findall(name, text)) for name, count in kinds.items())
        target = re.search(jump, text)
        kind = "multiply-add" if size else "other"
        yield Instruction(text, kind, 1, size, labels.get(target[1]) if target else None)


def _intel(listing: str) -> Report:
    """A kernel is built for several widths of SIMD. The widest that does not spill runs."""
    last = listing[listing.rindex("NIR (final form)") :].split("Native code for")[1:]
    spills = [_number(r"(\d+):\d+ spills", each) + _number(r":(\d+) spills", each) for each in last]
    spilled, chosen = min(zip(spills[::-1], last[::-1], strict=True), key=lambda pair: pair[0])
    lines = re.findall(r"^(LABEL\d+:|(?:\(\S+\) )?[a-z][\w.]*(?: \w+)?\(\d+\).*)", chosen, re.M)
    code = _instructions(lines, {r"^mad\(": 1, r"^dp4a\(": 4}, r"while.*?(LABEL\d+)")
    lanes = _number(r"SIMD(\d+) shader", chosen)
    registers = max(int(number) + 1 for number in re.findall(r"\bg(\d+)", chosen)) * 8 // lanes
    return Report(registers, spilled, (lanes, 32), _hot_loop(list(code)))


def _amd(listing: str) -> Report:
    listing = listing.split("*** SHADER STATS ***", listing.count("SHADER STATS") - 1)[-1]
    lines = re.findall(r"^\t?(BB\d+:|[a-z]+_\w+.*;)", listing, re.MULTILINE)
    kinds = {r"v_(?:dual_)?(?:fmac?|mac|mad)_(?:f32|mix_f32)": 1, r"v_dot4": 4}
    code = _instructions(lines, kinds, r"branch\w* (BB\d+)")
    spills = _number(r"Spilled VGPRs: (\d+)", listing) + listing.count("scratch_store")
    waves = _number(r"Max Waves: (\d+)", listing)
    return Report(_number(r"\nVGPRS: (\d+)", listing), spills, (waves, 16), _hot_loop(list(code)))


def _apple(listing: str) -> Report:
    """The listing holds the kernel and a short preamble, each from address 0."""
    listing = listing.rpartition("shader: MESA_SHADER_COMPUTE")[2]
    programs = re.split(r"^(?= +0: )", listing, flags=re.MULTILINE)[1:]
    lines = re.findall(r"^ *([0-9a-f]+): [0-9a-f]+ +(.*)", max(programs, key=len), re.MULTILINE)
    index_of = {int(address, 16): index for index, (address, _) in enumerate(lines)}
    code = []
    for address, text in lines:
        jump, size = re.match(r"jmp_any +(-\d+)", text), int(text.startswith(("ffma", "fma")))
        target = index_of[int(address, 16) + int(jump[1])] if jump else None
        code.append(Instruction(text, "multiply-add" if size else "other", 1, size, target))
    threads = _number(r"(\d+) threads", listing)
    spills = len(re.findall(r"^ *[0-9a-f]+: .* stack_(?:load|store)", listing, re.MULTILINE))
    return Report(_number(r"(\d+) gprs", listing) // 2, spills, (threads, 1024), _hot_loop(code))


# Rusticl builds each kernel twice. The second, for launches without an offset, is the one we run.
READERS: dict[str, Callable[[str], Report]] = {
    "panfrost": _mali,
    "freedreno": _adreno,
    "v3d": _videocore,
    "iris": _intel,
    "radeonsi": _amd,
    "asahi": _apple,
}
