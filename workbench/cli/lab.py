"""Open the workbench in JupyterLab, on a model or on a sample. Jupyter's own flags, such as --ip, are passed on."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.cli.common import add_model_arguments, loading_options, open_bench, show

_JUPYTER_SETTING = re.compile(r"[A-Z]\w*\.[\w.]+")
_ADDRESS_FLAGS = ("--ip", "--ServerApp.ip", "--sock", "--ServerApp.sock")
# These two would call servers on the internet.
_OFFLINE = ("--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")


class _PassOn(Action):
    def __call__(self, parser: ArgumentParser, arguments: Namespace, value: Any, flag: str | None = None) -> None:
        word = flag if self.nargs == 0 else f"{flag}={value}"
        arguments.jupyter_flags = [*arguments.jupyter_flags, word]


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, optional_model=True)
    parser.add_argument("--folder", default="workbench-notebooks", help="for the notebooks (default: %(default)s)")
    parser.add_argument("--port", type=int, action=_PassOn, help="for JupyterLab's server")
    parser.add_argument("--no-browser", nargs=0, action=_PassOn, help="only print the address")
    parser.set_defaults(jupyter_flags=[])


def accept_jupyter_flags(parser: ArgumentParser, words: Sequence[str]) -> None:
    """Let `parser` pass on those of `words` that Jupyter knows. Any other stays an error, as a typing mistake."""
    from jupyter_server.serverapp import aliases as server_aliases
    from jupyterlab.labapp import LabApp

    flags = {word.partition("=")[0] for word in words if word.startswith("--")}
    for flag in flags:
        name = flag.removeprefix("--")
        if name in LabApp.flags:
            parser.add_argument(flag, nargs=0, action=_PassOn, dest="jupyter_flags")
        elif name in LabApp.aliases or name in server_aliases or _JUPYTER_SETTING.fullmatch(name):
            parser.add_argument(flag, action=_PassOn, dest="jupyter_flags")


def jupyter_flags(folder: Path, given: Sequence[str]) -> list[str]:
    """Return our flags for JupyterLab, and then the user's, which replace any of the same name."""
    ours = [f"--ServerApp.root_dir={folder}", *_OFFLINE]
    named = {flag.partition("=")[0] for flag in given}
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        # Most containers run as root. Jupyter asks for a token by itself, and no config file may open it to a network.
        ours.append("--allow-root")
        if named.isdisjoint(_ADDRESS_FLAGS):
            ours.append("--ip=127.0.0.1")
    return [*(flag for flag in ours if flag.partition("=")[0] not in named), *given]


def run(arguments: Namespace) -> int:
    from workbench.app.notebooks import copy_notebooks, starting_notebook
    from workbench.bench import setup_of

    # A bad file is better reported here than in a browser.
    loaded = setup_of(open_bench(arguments)).loaded if arguments.model else None
    folder = Path(arguments.folder).expanduser().absolute()
    kept = copy_notebooks(folder)
    options = loading_options(arguments)
    if loaded and loaded.size_ranges:
        options["size_ranges"] = dict(loaded.size_ranges)
    notebook = starting_notebook(folder, arguments.model, options, arguments.imports or ())
    lines = [*(f"Kept your {path.name}." for path in kept), f"Opening {notebook}. Run its first cell."]
    show(arguments, "\n".join(lines), {"notebook": str(notebook), "kept": [str(path) for path in kept]})
    sys.stdout.flush()
    command = [sys.executable, "-m", "jupyterlab", str(notebook), *jupyter_flags(folder, arguments.jupyter_flags)]
    if sys.platform == "win32":
        return subprocess.call(command)
    # JupyterLab takes this process's place, and with it Ctrl-C and the memory of the model just loaded.
    return os.execv(sys.executable, command)
