"""Settings for the processes that are our own: the command and the workers, never a caller of the API.

Column work makes and frees arrays of a few megabytes all the time. By default each goes back to the kernel,
which then has to clear every page again, and NumPy and Arrow each keep a pool that the other cannot use.
"""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

_HAS_GLIBC = "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", {})
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h


def environment() -> dict[str, str]:
    """What NumPy and Arrow must find when they are imported. The user's own settings hold."""
    # Without these, both start threads that we have no use for, and the workers could not be forked.
    wanted = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
    if _HAS_GLIBC:
        wanted["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    return {name: os.environ.get(name, value) for name, value in wanted.items()}


@contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """The environment is put back afterwards, so that no program which we start or measure inherits them."""
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(earlier)


def import_engine() -> None:
    """Tunes this process, and imports what every command needs. It leaves a process alone that has Arrow."""
    if "pyarrow" in sys.modules:
        return
    tune_memory()
    # Importing makes many objects and no garbage. Looking through them would add a tenth to a small merge.
    gc.disable()
    with environment_with(environment()):
        import_module("pyarrow").default_memory_pool()  # Arrow chooses its pool when first asked
        import_module("numpy.ma")  # or `np.unique` would, in each worker
        import_module(".api", __package__)
        import_module(".sources.registry", __package__).readers()  # a plugin may want pandas
    keep_pandas_out()
    gc.freeze()
    gc.enable()


def keep_pandas_out() -> None:
    """Arrow tries once to import pandas, when it first sees a Python value. That would take 0.15 s.

    So it gets one now, while nothing can be imported.
    """
    if "pandas" not in sys.modules:
        arrow, finders = import_module("pyarrow"), sys.meta_path
        sys.meta_path = []
        try:
            arrow.scalar(0)
        finally:
            sys.meta_path = finders


def tune_memory() -> None:
    # Nearly all our objects are freed by their counts, so looking for circles finds little.
    gc.set_threshold(50_000, 20, 20)
    if _HAS_GLIBC and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 16 * 2**20)
        mallopt(_TRIM_THRESHOLD, 48 * 2**20)
        mallopt(_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Gives back to the kernel what `tune_memory` keeps for reuse. This is harmless in any process."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
