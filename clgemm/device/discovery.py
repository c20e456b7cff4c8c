"""Finding devices, and choosing one when the caller has not."""

import os
import threading
from contextlib import suppress
from functools import cache

import pyopencl as cl

from clgemm.core.errors import DeviceError, ValidationError
from clgemm.device.advice import no_device_advice
from clgemm.device.cpus import is_intel_runtime
from clgemm.device.embedded import embedded_driver
from clgemm.device.forking import require_same_process
from clgemm.device.profiles import Profile, read_profile

_lock = threading.Lock()


@cache
def profile_of(device: cl.Device) -> Profile:
    return read_profile(device)


def _rank(device: cl.Device, embedded: cl.Device | None) -> tuple[bool, ...]:
    """GPUs first, then the faster of two drivers for one GPU, and a system's before our own."""
    platform = device.platform
    emulated = "llvmpipe" in device.name or "Oclgrind" in platform.name
    # PyPI's PoCL, which `pyopencl[pocl]` installs, miscompiles for Zen 4 and fails on later CPUs.
    unsound = "PoCL 3.0-rc2" in platform.version
    on_gpu = bool(device.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR))
    mesa = platform.name in ("rusticl", "Clover")
    shared_memory = bool(device.host_unified_memory)
    return unsound, emulated, not on_gpu, shared_memory, mesa, device is embedded


def all_devices() -> list[cl.Device]:
    """Every usable device, the best first. A broken or empty platform hides no other."""
    require_same_process()
    found: dict[tuple[str, str, int], cl.Device] = {}
    platforms = []
    with suppress(cl.Error):
        platforms = cl.get_platforms()
    for platform in platforms:
        with suppress(cl.Error):
            for index, device in enumerate(platform.get_devices()):
                if device.available and device.compiler_available:
                    found.setdefault((platform.version, device.name, index), device)
    # The loader lists the embedded driver before any copy of it that the system has.
    embedded = next(filter(is_intel_runtime, found.values()), None) if embedded_driver() else None
    return sorted(found.values(), key=lambda device: _rank(device, embedded))


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name} {device.driver_version})"


def find_device(wanted: str | None = None) -> cl.Device:
    """The device with this index or part of a name; by default PYOPENCL_CTX's, or the best."""
    devices = all_devices()
    if not devices:
        raise DeviceError(no_device_advice())
    listed = "; ".join(f"{index}: {describe(device)}" for index, device in enumerate(devices))
    if wanted is None and (choice := os.environ.get("PYOPENCL_CTX")):
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError, IndexError) as error:
            raise DeviceError(
                f"PYOPENCL_CTX={choice!r} matches no device; unset it, or name one of {listed}"
            ) from error
    for index, device in enumerate(devices):
        if wanted is None or (
            wanted == str(index) if wanted.isdigit() else wanted.lower() in describe(device).lower()
        ):
            return device
    raise ValidationError(f"device={wanted!r} matches no device; use one of {listed}")


@cache
def _context(device: cl.Device) -> cl.Context:
    """Kept for good: Intel's runtime disowns a context that only its queues still refer to."""
    return cl.Context([device])


def open_queue(device: cl.Device) -> cl.CommandQueue:
    require_same_process()
    try:
        return cl.CommandQueue(_context(device))
    except cl.Error as error:
        raise DeviceError(f"cannot open {describe(device)}: {error}") from error


@cache
def _default_queue() -> cl.CommandQueue:
    return open_queue(find_device())


def default_queue() -> cl.CommandQueue:
    """The queue that clgemm uses when it has none to go by. There is one for the process."""
    require_same_process()
    with _lock:
        return _default_queue()
