"""The command line: flags in, results out."""

import atexit
import gc
import io
import os
import sys

from ..console import printable
from ..errors import UserError
from .commands import app


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8")  # a pipe on Windows otherwise cannot carry Korean
    if arguments is None:  # the process is ours, and walking PyTorch's objects for cycles would take half a second
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="selftaught")
    except UserError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
