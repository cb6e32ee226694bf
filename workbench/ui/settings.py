"""How a workbench was loaded, as the text of the picker's fields and as Python."""

from __future__ import annotations

from collections.abc import Mapping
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
    """The same model keeps what the picker has no field for."""
    given: dict[str, Any] = {name: text.strip() or None for name, text in settings.items()}
    if given["inputs"] == GIVEN_IN_PYTHON:
        given["inputs"] = current.inputs
    if given["model"] not in (None, settings_of(current)["model"]):
        return load(**given)
    given["model"] = current._model.path or to_proto(current._model.ir)
    bench = load(**given)
    bench._choices, bench._size_ranges = current._choices, current._size_ranges
    return bench


def loading_code(settings: Mapping[str, str], bench: Workbench) -> list[str]:
    given = {name: name if text == GIVEN_IN_PYTHON else repr(text) for name, text in settings.items() if text.strip()}
    given |= {"size_ranges": repr(dict(bench._size_ranges))} if bench._size_ranges else {}
    arguments = [given.pop("model", "model"), *(f"{name}={text}" for name, text in given.items())]
    chosen = {"bench.apply": bench._choices.applied, "bench.undo": bench._choices.undone}
    choices = [
        call_code(method, *filter(None, key)) for method, keys in chosen.items() for key in sorted(keys, key=str)
    ]
    return ["import workbench as wb", f"bench = wb.load({', '.join(arguments)})", *choices]


def call_code(function: str, *arguments: object, **options: object) -> str:
    """Options that are None are left out."""
    named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
    return f"{function}({', '.join([*map(repr, arguments), *named])})"
