"""The environment variables that drivers and pyopencl read when they start."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from platformdirs import user_cache_dir

from clgemm.device.embedded import embedded_driver, is_loadable, mirror


def _offer_embedded_driver() -> None:
    """Its own .icd file names a path that does not exist, so the loader is given the library."""
    listed = list(filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)))
    library = embedded_driver()
    if not library or any(
        path.name == library.name and path.exists() for path in map(Path, listed)
    ):
        return
    if not is_loadable(library):
        cache = Path(user_cache_dir("clgemm")).resolve()
        library = mirror(library, cache if is_loadable(cache) else Path(_temporary_folder()))
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*listed, str(library)])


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


def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="clgemm-")
    atexit.register(_remove, folder, os.getpid())
    return folder


def _provide_cache_folder() -> None:
    """With no folder to cache in, PoCL offers no device and pyopencl makes no kernel."""
    try:
        tempfile.TemporaryFile(dir=user_cache_dir(ensure_exists=True)).close()
    except OSError:
        os.environ["XDG_CACHE_HOME"] = _temporary_folder()


def prepare() -> None:
    _provide_cache_folder()
    _offer_embedded_driver()
    _pin_pocl_threads()
    # pyopencl builds afresh when its cache is damaged, but first reads this without a default.
    os.environ.setdefault("PYOPENCL_CACHE_FAILURE_FATAL", "")
