"""Reading run files: a profile or a comparison as JSON, from another machine or an earlier release."""

from __future__ import annotations

from typing import Any

import pandas as pd

from workbench.accuracy.comparison import Comparison, Row
from workbench.fusion.schedule import Schedule
from workbench.fusion.steps import EngineStep, StepTensor
from workbench.precision.causes import PrecisionComparison, PrecisionRow
from workbench.support.files import PathLike
from workbench.support.json_files import RUN_FORMAT, RUN_VERSION, field_of, items_of, reading_json
from workbench.timing.profile import Profile

_TEXT_COLUMNS = ("node", "step", "op", "scope", "kind", "precision", "bound")
_NOT_FINITE = ("nan", "inf", "-inf")


def read_run(path: PathLike) -> Profile | Comparison:
    """What `save` wrote of a profile or a comparison. It needs neither the model nor a GPU."""
    hint = "`workbench profile` and `workbench compare` write one with -o. read_profile opens trtexec's files."
    with reading_json(path, "a run file that this release reads", hint=hint) as document:
        if not isinstance(document, dict) or document.get("format") != RUN_FORMAT:
            raise ValueError(f'it lacks "format": "{RUN_FORMAT}"')
        if (version := field_of(document, "version", int)) > RUN_VERSION:
            raise ValueError(f"its version is {version}, and a newer workbench is needed above {RUN_VERSION}")
        if (kind := field_of(document, "kind", str)) not in ("profile", "comparison"):
            raise ValueError(f"its kind is '{kind}'")
        return _profile(document) if kind == "profile" else _comparison(document)


def _comparison(document: Any) -> Comparison:
    is_emulated = "misfits" in document
    rows = tuple(_comparison_row(entry, is_emulated) for entry in field_of(document, "rows", list))
    source, notes = field_of(document, "source", str), _texts(document, "notes")
    common = rows, _numbers(document, "errors"), _number(document, "tolerance"), source, notes
    # A file without the list says only in a note that some values had no reference.
    doubted = tuple(common[1]) if any("taken unchecked" in note for note in notes) else ()
    unchecked = _texts(document, "unchecked") if "unchecked" in document else doubted
    if is_emulated:
        misfits, faults = _text_map(document, "misfits"), _text_map(document, "faults")
        return PrecisionComparison(*common, misfits, faults, unchecked=unchecked)
    return Comparison(*common, unchecked=unchecked)


def _comparison_row(entry: Any, is_emulated: bool) -> Row:
    names = (field_of(entry, key, str) for key in ("node", "op"))
    errors = (_number(entry, key) for key in ("max_abs_error", "relative_l2", "cosine", "sqnr_db"))
    counts = (field_of(entry, key, int) for key in ("nans", "infs"))
    figures: list[Any] = [*names, *errors, *counts, entry.get("diverges") is True]
    if not is_emulated:
        return Row(*figures)
    figures += [_number(entry, "own_error"), field_of(entry, "precision", str)]
    return PrecisionRow(*figures)


def _profile(document: Any) -> Profile:
    sources, rows = _text_map(document, "sources"), field_of(document, "rows", list)
    if not sources:
        raise ValueError("it names no column of times")
    unit = "node" if rows and field_of(rows[0], "step", str, None) is None else "step"
    # An editor may have sorted the keys, and the first column and the first source have a meaning.
    sources = dict(
        sorted(sources.items(), key=lambda item: (not item[0].startswith("ms"), item[0] == "interpreter_ms"))
    )
    columns = list(dict.fromkeys([unit, *(rows[0] if rows else ()), "op", "scope", *sources]))
    table = pd.DataFrame([[_cell(row, column) for column in columns] for row in rows], columns=columns)
    schedule = None if field_of(document, "plan", dict, None) is None else _schedule(document["plan"])
    if schedule is not None and [step.name for step in schedule.steps] != list(table[unit]):
        raise ValueError("its plan and its rows list different steps")
    table = table.astype(dict.fromkeys(sources, float))
    return Profile(table, sources, _texts(document, "notes"), schedule, _numbers(document, "latency"))


def _cell(row: Any, column: str) -> Any:
    if column == "nodes":
        return _texts(row, column)
    if column in ("flops", "bytes", "stage"):
        return field_of(row, column, int)
    return field_of(row, column, str) if column in _TEXT_COLUMNS else _number(row, column)


def _schedule(entry: Any) -> Schedule:
    steps = tuple(map(_step, field_of(entry, "steps", list)))
    weights, activations = (field_of(entry, key, int, None) for key in ("weight_bytes", "activation_bytes"))
    return Schedule(steps, weights, activations, field_of(entry, "label", str), _text_map(entry, "ops"))


def _step(entry: Any) -> EngineStep:
    name, kind, tactic, metadata = (field_of(entry, key, str) for key in ("name", "kind", "tactic", "metadata"))
    inputs, constants, outputs = (
        tuple(map(_tensor, field_of(entry, key, list))) for key in ("inputs", "constants", "outputs")
    )
    stage = field_of(entry, "stage", int, 0)
    return EngineStep(name, kind, _texts(entry, "nodes"), inputs, constants, outputs, tactic, metadata, stage)


def _tensor(entry: Any) -> StepTensor:
    name, datatype, layout = (field_of(entry, key, str) for key in ("name", "type", "format"))
    return StepTensor(name, items_of(entry, "shape", int), datatype, layout)


def _number(entry: Any, key: str) -> float:
    is_text = isinstance(entry, dict) and entry.get(key) in _NOT_FINITE
    return float(entry[key]) if is_text else field_of(entry, key, float)


def _numbers(entry: Any, key: str) -> dict[str, float]:
    return {name: _number(entry[key], name) for name in field_of(entry, key, dict)}


def _texts(entry: Any, key: str) -> tuple[str, ...]:
    return items_of(entry, key, str)


def _text_map(entry: Any, key: str) -> dict[str, str]:
    return {name: field_of(entry[key], name, str) for name in field_of(entry, key, dict)}
