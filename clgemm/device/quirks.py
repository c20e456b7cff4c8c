"""How GPU families and drivers differ, under names that say what differs and not whose it is.

A device's quirks are the defaults, overridden by its family's row, then by its driver's, then by
the row for that pair.
"""

from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(frozen=True)
class KernelQuirks:
    """Every program gets each of these as a build option, in capitals, set to 0 or 1."""

    # The compiler inlines every function in a late pass. Forced to do so earlier, it leaves
    # structs in memory.
    inlines_late: bool = False
    # It has no load at an offset, and folds a pointer's steps into one sum, which it then
    # recomputes in the innermost loop. Addresses that are added as integers stay as written.
    folds_pointer_steps: bool = False
    # An array that is indexed at run time goes to memory, and unrolling around it spills.
    spills_indexed_arrays: bool = False
    # It fully unrolls a loop with a constant bound, whatever the pragma, and that can spill.
    unrolls_counted_loops: bool = False
    # One load brings four elements at most, so eight halves are best read as four words.
    loads_four_elements: bool = False
    # A loop that tests its condition at the end takes fewer registers.
    prefers_do_while: bool = False
    # fma() is emulated, and only mad() is sure to become the multiply-add instruction.
    prefers_mad: bool = False
    # The 8-bit dot product has no instruction for two signed operands.
    lacks_signed_dot: bool = False
    # It has none for one signed and one unsigned operand.
    lacks_mixed_dot: bool = False
    # A value that is computed before a loop holds its register, even if it is only used after it.
    never_sinks_values: bool = False
    # Reading an image without a sampler crashes.
    needs_sampler: bool = False
    # A subnormal float16 may become zero on its way to float32, as the embedded profile allows.
    flushes_halves: bool = True


@dataclass(frozen=True)
class Quirks(KernelQuirks):
    """The defaults describe a mobile GPU that we know nothing about."""

    threads: int = 512  # that keep a compute unit busy while others wait for memory
    lanes: int = 32  # work-items that run in step
    group: tuple[int, int] = (8, 8)  # the work-group of a kernel that shares nothing
    roomy_group: int = 128  # the largest work-group that leaves each item all its registers
    # How many registers a work-item has: about 32, 64, an unknown number, or well over 128.
    register_room: Literal["scarce", "tight", "usual", "ample"] = "usual"
    spills_early: bool = False  # Its scheduler holds values longer, so less fits in the same room.
    local_memory: bool = False  # whether that is fast memory on the chip, worth staging tiles in
    trip_depth: int = 0  # how deep to unroll the tile body's loop; 0 leaves that to the compiler
    staged_sums: int = 64  # the most that a work-item of the local body holds without spilling
    prefers_images: bool = False  # whether weights are better read through the texture unit
    caches_only_images: bool = False  # Buffers pass its first cache by.
    converts_bytes: bool = True  # whether one instruction turns a byte of a word into a float
    emulates_dot: bool = False  # It lists the 8-bit dot product, but spells each product out.
    units_per_core: int = 1  # the compute units that it reports for each core
    miscompiled_bodies: tuple[str, ...] = ()
    # The multiply-adds that one launch may give each core; 0 for no limit. Panfrost and
    # V3D reset a job after 500 ms. These take about 250 ms on the family's slowest member, if a
    # kernel reaches only a tenth of its peak.
    unit_work: int = 2**27
    # Launches between flushes; 0 for none. A GPU's driver holds work back until it is flushed.
    flush_every: int = 24
    # Whether USE_HOST_PTR lends the caller's memory. GPU drivers copy it, and want ALLOC_HOST_PTR.
    lends_host_memory: bool = False

    @property
    def build_options(self) -> str:
        names = (field.name for field in fields(KernelQuirks))
        options = [f"-D{name.upper()}={getattr(self, name):d}" for name in names]
        if self.prefers_mad:  # for the sums that are not written with mad()
            options.append("-cl-mad-enable")
        return " ".join(options)


Row = dict[str, Any]

_MALI: Row = {
    "lanes": 16,
    "register_room": "tight",
    "lacks_mixed_dot": True,
    "flushes_halves": False,
}
_ADRENO: Row = {
    "threads": 1024,
    "lanes": 64,
    "group": (16, 8),
    "register_room": "ample",
    "prefers_images": True,
    "caches_only_images": True,
    "prefers_do_while": True,
    "prefers_mad": True,
    "lacks_signed_dot": True,
    "converts_bytes": False,
}
_PC: Row = {"local_memory": True, "converts_bytes": False, "unit_work": 2**31}

FAMILIES: dict[str, Row] = {
    "cpu": {
        "flushes_halves": False,
        "converts_bytes": False,
        "unit_work": 0,
        "flush_every": 0,
        "lends_host_memory": True,
    },
    "desktop": _PC | {"flushes_halves": False, "unit_work": 0},  # NVIDIA's
    "intel": _PC | {"lanes": 16, "staged_sums": 16},
    "amd": _PC,
    "apple": _PC | {"staged_sums": 32, "emulates_dot": True},
    "midgard": {"threads": 256, "lanes": 16, "unit_work": 2**26},
    "bifrost": _MALI | {"threads": 384, "roomy_group": 64, "spills_early": True},
    "valhall": _MALI | {"threads": 1024, "prefers_images": True, "unit_work": 2**29},
    "adreno6": _ADRENO | {"unit_work": 2**30},
    "adreno7": _ADRENO | {"unit_work": 2**31},
    "adreno8": _ADRENO | {"unit_work": 2**31},
    "powervr": {"unit_work": 2**28},
    "videocore": {"lanes": 16, "group": (4, 4), "register_room": "scarce"},
    "llvmpipe": {"needs_sampler": True, "miscompiled_bodies": ("blocked",), "unit_work": 0},
    "unknown": {},
}

DRIVERS: dict[str, Row] = {
    "vendor": {},
    "mesa": {
        "inlines_late": True,
        "folds_pointer_steps": True,
        "spills_indexed_arrays": True,
        "unrolls_counted_loops": True,
        "loads_four_elements": True,
        "never_sinks_values": True,
    },
    "pocl": {},
}

_PAIRS: dict[tuple[str, str], Row] = {
    ("bifrost", "mesa"): {"emulates_dot": True},
    ("valhall", "mesa"): {"trip_depth": 32},  # Each trip costs it 20 instructions.
    ("videocore", "mesa"): {"emulates_dot": True},
    ("intel", "vendor"): {"units_per_core": 16},  # It counts execution units.
}

_PLATFORMS = {"rusticl": "mesa", "Clover": "mesa", "Portable": "pocl"}


def driver_family(driver: str) -> str:
    """The key in DRIVERS for a `Profile.driver`, which starts with the platform's name."""
    return _PLATFORMS.get(driver.partition(" ")[0], "vendor")


def quirks_of(family: str, driver: str) -> Quirks:
    """`driver` is a key of DRIVERS."""
    return Quirks(**FAMILIES[family] | DRIVERS[driver] | _PAIRS.get((family, driver), {}))
