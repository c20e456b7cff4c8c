"""CLBlast, the peer on OpenCL devices, through its C interface."""

import ctypes
import ctypes.util
import json
from collections.abc import Callable
from functools import cache, partial
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clgemm.bench.timer import Contestant, sample, take_turn
from clgemm.core.errors import DeviceError, ValidationError

# The values of clblast_c.h's enumerations.
_ROW_MAJOR, _PLAIN, _TRANSPOSED = map(ctypes.c_int, (101, 111, 112))

MISSING = "CLBlast's library is not installed; on Debian it is libclblast1"

Call = Callable[[], None]
Parameters = dict[str, dict[str, int]]  # by kernel


@cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    except OSError:
        return None


def is_installed() -> bool:
    return _library() is not None


@cache
def cpu_sets(for_gemv: bool) -> dict[str, Parameters]:
    """The distinct parameter sets for Gemv's kernels, or for Gemm's."""
    text = (resources.files("clgemm.bench") / "clblast_cpu.json").read_text(encoding="utf-8")
    sets: dict[str, Parameters] = {}
    for name, kernels in json.loads(text).items():
        own = {k: v for k, v in kernels.items() if k.startswith("Xgemv") == for_gemv}
        # An override lasts, so each set states every kernel: those it leaves out as the first does.
        whole = next(iter(sets.values()), {}) | own
        if whole not in sets.values():
            sets[name] = whole
    return sets


def _convert(argument: Any) -> Any:
    if isinstance(argument, int):
        return ctypes.c_size_t(argument)
    return ctypes.c_void_p(argument.int_ptr) if hasattr(argument, "int_ptr") else argument


class _Matrix(NamedTuple):
    transposed: bool
    start: tuple[Any, int]  # a buffer, and the offset in it
    leading: int
    batch_step: int

    @property
    def arguments(self) -> tuple[Any, int, int]:
        return *self.start, self.leading


def _matrix(array: Array) -> _Matrix:
    size = array.dtype.itemsize
    rows, columns = array.shape[-2:]
    down, across = (stride // size for stride in array.strides[-2:])
    transposed = across != 1 and columns > 1
    if transposed and down != 1 and rows > 1:
        raise ValidationError(f"CLBlast needs a contiguous side, not strides {array.strides}")
    leading = max(across, rows) if transposed else max(down, columns)
    step = array.strides[0] // size if array.ndim == 3 else 0
    return _Matrix(transposed, (array.base_data, array.offset // size), leading, step)


class CLBlast:
    """Makes calls that enqueue CLBlast's routines on a queue, for float32 or float16 arrays."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        library = _library()
        if library is None:
            raise DeviceError(MISSING)
        self.library, self.queue = library, queue

    def gemm(self, a: Array, b: Array, out: Array) -> Call:
        """`out = a @ b`, by Gemv for one row and GemmStridedBatched for a batch.

        Either operand may be a transposed view. Gemv reads `out`, which must therefore be finite.
        """
        (m, k), n = a.shape[-2:], b.shape[-1]
        lhs, rhs, result = map(_matrix, (a, b, out))
        if result.transposed:
            raise ValidationError(f"CLBlast needs a row-major out, not strides {out.strides}")
        half = out.dtype == np.float16
        one = ctypes.c_uint16(0x3C00) if half else ctypes.c_float(1)
        zero = type(one)(0)
        bind = partial(self.bind, "H" if half else "S")
        if _is_gemv(out):
            stored = (_PLAIN, n, k) if rhs.transposed else (_TRANSPOSED, k, n)
            x = (*lhs.start, lhs.leading if lhs.transposed else 1)
            return bind(
                "gemv", _ROW_MAJOR, *stored, one, *rhs.arguments, *x, zero, *result.start, 1
            )
        orders = (_TRANSPOSED if side.transposed else _PLAIN for side in (lhs, rhs))
        head = (_ROW_MAJOR, *orders, m, n, k, one)
        if out.ndim == 2:
            return bind("gemm", *head, *lhs.arguments, *rhs.arguments, zero, *result.arguments)
        inputs = (*lhs.arguments, lhs.batch_step, *rhs.arguments, rhs.batch_step)
        tail = (zero, *result.arguments, result.batch_step, out.shape[0])
        return bind("gemmStridedBatched", *head, *inputs, *tail)

    def variants(self, a: Array, b: Array, out: Array) -> dict[str, Contestant]:
        """`gemm` under each tuned parameter set on a CPU. A GPU keeps CLBlast's own choice."""
        call = self.gemm(a, b, out)
        if self.queue.device.type != cl.device_type.CPU:
            return {"default": Contestant(call, self.queue.finish)}
        bits = 8 * out.dtype.itemsize
        return {
            name: Contestant(call, self.queue.finish, partial(self._override, parameters, bits))
            for name, parameters in cpu_sets(_is_gemv(out)).items()
        }

    def tuned(self, a: Array, b: Array, out: Array) -> tuple[str, Contestant]:
        """The fastest of `variants` on these operands, and its name."""
        variants = self.variants(a, b, out)
        times, failure = {}, None
        for name, variant in variants.items():
            try:
                variant.prepare()
                sample(variant)
                times[name] = take_turn(variant, 0.01)
            except DeviceError as error:  # Some sets ask for a work-group that a shape cannot fill.
                failure = error
        if failure and not times:
            raise failure
        for _ in range(2):
            close = [name for name in times if times[name] < 1.5 * min(times.values())]
            for name in close if len(close) > 1 else ():
                times[name] = min(times[name], take_turn(variants[name], 0.01))
        best = min(times, key=times.__getitem__)
        return best, variants[best]

    def bind(self, prefix: str, routine: str, *arguments: Any) -> Call:
        """A call of any routine. `prefix` is the letter of its type, and the queue is added."""
        name = f"CLBlast{prefix}{routine}"
        function = getattr(self.library, name)
        converted = (*map(_convert, arguments), ctypes.pointer(_convert(self.queue)), None)

        def call(keep: object = (self.queue, arguments)) -> None:
            _require_success(name, function(*converted))

        return call

    def _override(self, parameters: Parameters, bits: int) -> None:
        for kernel, values in parameters.items():
            count = len(values)
            status = self.library.CLBlastOverrideParameters(
                _convert(self.queue.device),
                kernel.encode(),
                ctypes.c_int(bits),
                ctypes.c_size_t(count),
                (ctypes.c_char_p * count)(*map(str.encode, values)),
                (ctypes.c_size_t * count)(*values.values()),
            )
            _require_success("CLBlastOverrideParameters", status)


def _is_gemv(out: Array) -> bool:
    return out.ndim == 2 and out.shape[0] == 1


def _require_success(name: str, status: int) -> None:
    if status:
        raise DeviceError(f"{name} failed with status {status}")
