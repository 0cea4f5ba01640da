"""The command line: flags in, results out."""

import os
import sys

from ..console import printable
from ..errors import UserError
from .commands import app


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="selftaught")
    except UserError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
