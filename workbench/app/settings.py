"""How a workbench was loaded, as the fields of the model's form and as Python."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.app.code import Code, call_code
from workbench.app.disk import short_path
from workbench.app.edit_data import edits_data
from workbench.app.graph_data import Json
from workbench.compile.loaded import Loaded
from workbench.data.feedback import find_feedback
from workbench.data.roles import assigned_roles
from workbench.editing.edited import history
from workbench.editing.edits import edited_again
from workbench.model import to_proto
from workbench.support.errors import BadInput

GIVEN_IN_PYTHON = "(as given in Python)"

_NO_SHAPES: dict[str, Any] = {"profiles": [{}], "size_ranges": "", "dynamic_batch": "", "state": None}
_LEFT_OUT = {"shapes": _NO_SHAPES, "inputs": {"inputs": ""}, "inputs and shapes": _NO_SHAPES | {"inputs": ""}}
"""The fields that belong to one model, as they are when empty."""


def whole_number(what: str, text: str, hint: str = "") -> int:
    if not text.strip().isdecimal():
        raise BadInput(f"The {what} must be a whole number, not '{text}'.", hint=hint)
    return int(text)


def settings_of(loaded: Loaded) -> Json:
    """Return the form's fields. All are text but the profiles, the roles and the state, None if the names tell it."""
    loaded, edits = history(loaded)
    path = loaded.model.path
    profiles = [
        {f"{end}_shapes": {name: getattr(x, end) for name, x in requests.items()} for end in ("min", "opt", "max")}
        for requests in loaded.profiles
    ]
    return {
        "model": short_path(path) if path else GIVEN_IN_PYTHON,
        "inputs": _source_of_inputs(loaded),
        "profiles": profile_texts(loaded, profiles),
        "size_ranges": repr(dict(loaded.size_ranges)) if loaded.size_ranges else "",
        "dynamic_batch": str(loaded.dynamic_batch or ""),
        "state": None if loaded.feedback == find_feedback(loaded.exported.ir.graph) else dict(loaded.feedback),
        "roles": assigned_roles(loaded.exported.ir.graph),
        "target": str(loaded.target),
        "edits": edits_data(edits),
    }


def _source_of_inputs(loaded: Loaded) -> str:
    inputs = loaded.inputs
    if inputs.generated or not inputs.arrays:
        return ""
    if not inputs.files:
        return GIVEN_IN_PYTHON
    first = inputs.files[0]
    return short_path(first.parent if len(inputs.files) > 1 else first)


def profile_texts(loaded: Loaded, profiles: Sequence[Json]) -> list[dict[str, str]]:
    return [{end: _shapes_text(loaded, shapes) for end, shapes in profile.items()} for profile in profiles]


def _shapes_text(loaded: Loaded, shapes: Mapping[str, Sequence[int | None]]) -> str:
    """Write shapes by dimension where that says the same, since a decoder has dozens of inputs and few dimensions."""
    declared = {value.name: value.shape for value in loaded.exported.ir.graph.inputs}
    by_dimension = dict[str, None]()
    by_input = dict[str, str]()
    for name, sizes in shapes.items():
        shape = declared[name] or [None] * len(sizes)
        said = [(dim, size) for dim, size in zip(shape, sizes, strict=True) if size is not None]
        dynamic = [(getattr(dim, "value", None), size) for dim, size in said if not isinstance(dim, int)]
        if not loaded.changes and all(dim and dim not in declared for dim, _ in dynamic):
            by_dimension |= {f"{dim if str(dim).isidentifier() else repr(dim)}={size}": None for dim, size in dynamic}
        elif said:
            by_input[name] = "x".join("?" if size is None else str(size) for size in sizes)
    return ",".join([*by_dimension, *(f"'{name}':{text}" for name, text in by_input.items())])


def load_arguments(settings: Json) -> Json:
    """Return the arguments of `load`. An empty field, or an empty profile, is left out."""
    given: Json = {name: text.strip() for name, text in settings.items() if isinstance(text, str) and text.strip()}
    profiles = [{end: text.strip() for end, text in each.items() if text.strip()} for each in settings["profiles"]]
    profiles = [profile for profile in profiles if profile]
    if len(profiles) > 1:
        given["profiles"] = profiles
    elif profiles:
        given |= profiles[0]
    if given.get("dynamic_batch", "").isdecimal():
        given["dynamic_batch"] = int(given["dynamic_batch"])
    if "size_ranges" in given:
        given["size_ranges"] = _size_ranges(given["size_ranges"])
    if settings["state"] is not None:
        given["state"] = settings["state"]
    if settings.get("roles"):
        given["roles"] = settings["roles"]
    return given


def _size_ranges(text: str) -> dict[str, Any]:
    try:
        return dict(ast.literal_eval(text))
    except (ValueError, TypeError, SyntaxError):
        raise BadInput(f"Can't read {text} as ranges of values.", hint="Write them as {'k': (1, 100)}.") from None


def is_same_model(current: Loaded, settings: Json) -> bool:
    return settings["model"].strip() in ("", settings_of(current)["model"])


def read_settings(current: Loaded, settings: Json) -> Loaded:
    """Load what the form asks for. It has no field for the roles, which stay with the model that they were given to."""
    current, edits = history(current)
    given = load_arguments(settings | {"roles": None})
    if given.get("inputs") == GIVEN_IN_PYTHON:
        given["inputs"] = current.inputs.arrays
    if given.get("model", "").lower().endswith(".json") and _holds_a_list(given["model"]):
        raise BadInput(f"{given['model']} is not a model.", hint="The Timing tab opens a profile from trtexec.")
    if is_same_model(current, settings):
        given["model"] = current.model.path or to_proto(current.exported.ir)
        given["roles"] = assigned_roles(current.exported.ir.graph)
    loaded = edited_again(Loaded.read(**given), edits if is_same_model(current, settings) else ())
    # The form shows the target also where nobody chose it.
    is_unchosen = not current.is_target_given and loaded.target == current.target
    return replace(loaded, is_target_given=False) if is_unchosen else loaded


def read_what_fits(current: Loaded, shown: Json, settings: Json) -> tuple[Loaded, Json, str | None]:
    """Load what the form asks for, and return it with the settings that it took, and a message if those are fewer.

    The form goes on showing the open model's inputs and shapes. Another model gets those that it takes.
    """
    try:
        return read_settings(current, settings), settings, None
    except BadInput as refusal:
        if is_same_model(current, settings):
            raise
        error = refusal
    tried = [load_arguments(settings)]
    for what, empty in _LEFT_OUT.items():
        fewer = settings | {name: value for name, value in empty.items() if _is_untouched(name, shown, settings)}
        if load_arguments(fewer) in tried:
            continue
        tried.append(load_arguments(fewer))
        try:
            message = f"This model does not take the {what} of the one before it, so they are left out."
            return read_settings(current, fewer), fewer, message
        except BadInput as refusal:
            error = refusal
    raise error


def _is_untouched(field: str, shown: Json, settings: Json) -> bool:
    return load_arguments(settings | {field: shown.get(field, "")}) == load_arguments(settings)


def _holds_a_list(path: str) -> bool:
    with suppress(OSError), Path(path).expanduser().open("rb") as file:
        return file.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"[")
    return False


def loading_code(settings: Json, variable: str | None) -> list[str]:
    """Return the lines that load the model. What was given in Python comes from the workbench in `variable`."""
    given = load_arguments(settings)
    model = given.pop("model")
    remark = ""
    edits = [edit["code"] for edit in settings.get("edits", ())]
    if model == GIVEN_IN_PYTHON or None in edits or (edits and given.get("inputs") == GIVEN_IN_PYTHON):
        start = f"bench = {variable}  " if variable not in (None, "bench") else ""
        return [
            "import workbench as wb",
            f"{start}# The model was given in Python, so this goes on with its workbench.",
        ]
    if given.get("inputs") == GIVEN_IN_PYTHON:
        given["inputs"] = Code(f"{variable}.inputs") if variable else None
        remark = "  # The inputs were given in Python. In another kernel, give them here."
    return ["import workbench as wb", f"bench = {call_code('wb.load', model, **given)}{remark}", *edits]
