"""The environment variables that drivers and pyopencl read when they start."""

import atexit
import os
import shutil
import tempfile

from platformdirs import user_cache_dir


def _pin_pocl_threads() -> None:
    """Unpinned, PoCL's workers often wake on one core and a short launch takes twice as long.

    PoCL pins worker i to core i, so this is right only when it may use every core.
    """
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
        limits = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
        if not any(name in os.environ for name in limits):
            os.environ.setdefault("POCL_AFFINITY", "1")


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not a fork
        shutil.rmtree(folder, ignore_errors=True)


def _provide_cache_folder() -> None:
    """With no folder to cache in, PoCL offers no device and pyopencl makes no kernel."""
    try:
        tempfile.TemporaryFile(dir=user_cache_dir(ensure_exists=True)).close()
    except OSError:
        os.environ["XDG_CACHE_HOME"] = folder = tempfile.mkdtemp(prefix="clgemm-")
        atexit.register(_remove, folder, os.getpid())


def prepare() -> None:
    _pin_pocl_threads()
    _provide_cache_folder()
