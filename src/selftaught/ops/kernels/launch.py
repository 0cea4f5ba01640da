"""Compiles kernels, keeps them on disk, and spreads each call over the cores."""

import contextlib
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from numba.extending import register_jitable

from ...console import say

# Reordered sums let loops vectorise. NaN and infinity keep their meaning, so that divergence shows.
OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
WORTH_SHARING = 20_000  # elements; below this, waking another thread costs more than it saves
NOTHING = np.zeros((0, 0), dtype=np.float32)  # an absent argument, without compiling another variant
SHARED_SOURCES = [Path(__file__).with_name(name) for name in ("simd.py", "tile.py", "panels.py")]

njit: Any = numba.njit
helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)
routine: Any = register_jitable(no_cfunc_wrapper=True, **OPTIONS)  # compiled once, whatever constants it is given

_pool = threading.Lock()  # some of Numba's thread pools abort when two threads enter at once
body: Any = None  # each copy of `_run_parts` sees its own kernel under this name


class _Caller(threading.local):
    threads = 0  # what Numba was last told by this thread


_caller = _Caller()


def _run_parts(parts: int, together: bool, arguments: tuple[Any, ...]) -> None:
    if together:
        for part in numba.prange(parts):
            body(np.int64(part), parts, *arguments)
    else:
        for part in range(parts):
            body(part, parts, *arguments)


class _FirstCompilation(event.Listener):
    announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced and compilation.data["dispatcher"].py_func.__module__ == __name__:
            self.announced = True
            say("Compiling kernels for this CPU. They are kept, so this happens once.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


def parts_for(elements: int) -> int:
    return torch.get_num_threads() if elements >= WORTH_SHARING else 1


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and the stop of one part's share of `count` items."""
    return count * part // parts, count * (part + 1) // parts


def _use_threads(count: int) -> None:
    torch_threads = torch.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != torch_threads:  # starting Numba's pool resets OpenMP's count
        torch.set_num_threads(torch_threads)
    _caller.threads = count


def kernel(function: Any) -> Callable[..., None]:
    """Turns `function(part, parts, *arguments)` into `launch(parts, *arguments)`, which runs every part."""
    # Numba caches by name and cannot cache a closure over a kernel, so each gets a named copy of the loop.
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    loop = FunctionType(_run_parts.__code__, {**globals(), "body": routine(function)})
    # It watches only this file for changes, so the name also tells the version of the kernel's own source.
    sources = b"".join(file.read_bytes() for file in (Path(function.__code__.co_filename), *SHARED_SOURCES))
    loop.__qualname__ = "_".join([function.__name__, *constants, f"{zlib.crc32(sources):x}"])
    compiled = njit(parallel=True, nogil=True, no_cfunc_wrapper=True)(loop)
    with contextlib.suppress(RuntimeError):  # no writable cache folder: compile in every process
        compiled.enable_caching()

    def launch(parts: int, *arguments: Any) -> None:
        if _caller.threads != parts and (parts > 1 or not _caller.threads):
            _use_threads(parts)
        if parts > 1 and _pool.acquire(False):
            try:
                compiled(parts, True, arguments)
            finally:
                _pool.release()
        else:
            compiled(parts, False, arguments)

    return launch


def array(tensor: torch.Tensor | None) -> np.ndarray:
    """A tensor's numbers as a contiguous matrix, shared where possible."""
    return NOTHING if tensor is None else np.atleast_2d(tensor.detach().contiguous().numpy())
