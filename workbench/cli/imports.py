"""Running the Python files that hold a user's importers, plugins and rewrites."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from workbench.support.errors import BadInput
from workbench.support.notes import Note


def import_files(files: Sequence[str]) -> list[Note]:
    """Run each file once, in order, and return a warning for each that registers nothing."""
    if not files:
        return []
    from workbench.compile.conversion.extensions import registered

    notes = []
    for number, path in enumerate(dict.fromkeys(Path(file).expanduser().resolve() for file in files), 1):
        before = registered()
        _run(path, f"imported_{number}")
        if registered() == before:
            text = f"'{path.name}' has registered no importer, plugin or rewrite."
            notes.append(Note.warning("nothing-imported", text))
    return notes


def _run(path: Path, name: str) -> None:
    """Run the source itself. Python's stored bytecode can miss an edit that is made within a second."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise BadInput(f"--import can't read '{path}': {error.strerror}.") from None
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module  # A dataclass looks its module up.
    sys.path.append(str(path.parent))  # Its neighbours can be imported, and hide no library.
    try:
        with redirect_stdout(sys.stderr):  # What it prints must not spoil --json.
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:  # Its own exit status would pass for the command's.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        raise BadInput(
            f"'{path.name}' raised {type(error).__name__}{where}: {error}",
            hint="--import takes a Python file that uses @wb.importer, @wb.plugin or @wb.rewrite.",
        ) from error
