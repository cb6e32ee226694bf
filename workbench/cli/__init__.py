"""The `workbench` command. It exits 0 when all is well, 1 when the model falls short, and 2 on bad input.

Each command is a module here with `configure(parser)` and `run(arguments)`. They import the library only inside
`run`, so that `--help` stays quick.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from workbench import __version__
from workbench.cli import lab
from workbench.cli.common import print_notes
from workbench.cli.imports import import_files
from workbench.support.errors import BadInput, Unavailable, WorkbenchError, WorkerKilled

_COMMANDS = (
    "lab",
    "check",
    "explain",
    "repair",
    "reduce",
    "edit",
    "convert",
    "compare",
    "profile",
    "findings",
    "report",
    "tune",
    "ship",
    "cache",
)
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_TERMINATED = 143


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("workbench", description="Explain, repair and tune ONNX-to-TensorRT conversion.")
    parser.add_argument("--version", action="version", version=f"workbench {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"workbench.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        if arguments.run is lab.run:
            lab.accept_jupyter_flags(commands.choices["lab"], unknown)
        arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A node's name may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Spares a last collection over the model's graphs, as the process ends anyway.
    try:
        with _exiting_on_sigterm():
            status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        with Path(os.devnull).open("w") as nowhere:  # Python flushes both again as it ends.
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        return _PIPE_CLOSED
    return status


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, which removes temporary files and stops the worker on its way."""

    def leave(*_: object) -> None:
        if not isinstance(sys.exception(), SystemExit):  # `timeout` sends it twice.
            sys.exit(_TERMINATED)

    with ExitStack() as stack:
        with suppress(ValueError):  # Only the main thread gets signals.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield


def _run(arguments: argparse.Namespace) -> int:
    try:
        print_notes(import_files(getattr(arguments, "imports", None) or ()))
        return arguments.run(arguments)
    except WorkbenchError as error:
        if getattr(arguments, "json", False):
            print(json.dumps({"error": error.diagnostic.to_dict()}, indent=1))
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInput | Unavailable | WorkerKilled) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
