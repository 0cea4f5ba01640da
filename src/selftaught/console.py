"""Messages and progress for the person at the terminal. All of it goes to standard error."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

SECONDS_BETWEEN_LINES = 15


def quiet() -> bool:
    """Under torchrun, only the first worker speaks."""
    return any(os.environ.get(name, "0") not in ("", "0") for name in ("SELFTAUGHT_QUIET", "RANK"))


def printable(text: str) -> str:
    """Escapes control characters, so that text from a file cannot drive the terminal."""
    return "".join(repr(c)[1:-1] if (c < " " and c not in "\n\t") or "\x7f" <= c <= "\x9f" else c for c in text)


def say(message: str) -> None:
    if not quiet():
        print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.1f} min"


@contextlib.contextmanager
def progress(label: str, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(share done, remark)`. A terminal gets a bar; a pipe gets a line now and then."""
    start = last = time.monotonic()
    first: float | None = None
    bar = None

    def update(done: float, remark: str) -> None:
        nonlocal first, last, bar
        now, first = time.monotonic(), done if first is None else first
        if not shown or quiet() or now - last < (0.5 if sys.stderr.isatty() else SECONDS_BETWEEN_LINES):
            return
        last = now
        if done > first:
            remark += f", {duration((now - start) * (1 - done) / (done - first))} left"
        if not sys.stderr.isatty():
            say(f"{label} {done:4.0%}  {remark}")
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn

            columns = label, BarColumn(30), TaskProgressColumn(), "{task.description}"
            bar = Progress(
                *columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
            )
            stack.enter_context(bar).add_task(remark, total=1)
        bar.update(bar.task_ids[0], completed=done, description=remark, refresh=True)

    with contextlib.ExitStack() as stack:
        yield update
