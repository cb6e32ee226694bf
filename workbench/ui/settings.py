"""How a workbench was loaded, as the text of the picker's fields and as Python."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.bench import Workbench, load
from workbench.model import to_proto
from workbench.ui.disk import short_path

GIVEN_IN_PYTHON = "(as given in Python)"


def settings_of(bench: Workbench) -> dict[str, str]:
    path, inputs = bench._model.path, bench._inputs
    source = short_path(inputs.files[0]) if len(inputs.files) == 1 else GIVEN_IN_PYTHON
    settings = {"model": short_path(path) if path else GIVEN_IN_PYTHON, "inputs": "" if inputs.generated else source}
    for bound in ("min", "opt", "max"):
        requests = {name: getattr(request, bound) for name, request in bench._shapes.items()}
        settings[f"{bound}_shapes"] = ",".join(
            f"'{name}':{'x'.join('?' if size is None else str(size) for size in sizes)}"
            for name, sizes in requests.items()
            if any(size is not None for size in sizes)
        )
    return settings | {"target": str(bench._target)}


def loaded(settings: Mapping[str, str], current: Workbench) -> Workbench:
    given: dict[str, Any] = {name: text.strip() or None for name, text in settings.items()}
    if given["model"] in (None, GIVEN_IN_PYTHON):
        given["model"] = current._model.path or to_proto(current._model.ir)
    if given["inputs"] == GIVEN_IN_PYTHON:
        given["inputs"] = current.inputs
    return load(**given)


def loading_code(settings: Mapping[str, str]) -> list[str]:
    given = {
        name: name if text == GIVEN_IN_PYTHON else repr(Path(text).as_posix() if name in ("model", "inputs") else text)
        for name, text in settings.items()
        if text.strip()
    }
    arguments = [given.pop("model", "model"), *(f"{name}={text}" for name, text in given.items())]
    return ["import workbench as wb", f"bench = wb.load({', '.join(arguments)})"]


def call_code(function: str, *arguments: object, **options: object) -> str:
    """Options that are None are left out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"{function}({', '.join([*map(repr, arguments), *named])})"
