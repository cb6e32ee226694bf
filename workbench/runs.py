"""Run files: a profile or a comparison as JSON, to be opened on another machine or by a later release."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.accuracy.comparison import Comparison, Row
from workbench.fusion.schedule import EnginePlan
from workbench.fusion.steps import EngineStep, StepTensor
from workbench.precision.causes import PrecisionComparison, PrecisionRow
from workbench.support.files import PathLike, write_atomically
from workbench.support.json_files import field_of, finite_json, items_of, reading_json

if TYPE_CHECKING:
    from workbench.timing.profile import Profile

FORMAT = "workbench-run"
VERSION = 1
_TEXT_COLUMNS = ("node", "step", "op", "scope", "kind", "precision", "bound")
_NOT_FINITE = ("nan", "inf", "-inf")


def save_run(result: Profile | Comparison, path: PathLike, *, protect: Iterable[Path] = ()) -> None:
    if isinstance(result, Comparison):
        content = {"kind": "comparison", **{key.lstrip("_"): value for key, value in asdict(result).items()}}
    else:
        content = {"kind": "profile", "sources": result.sources, "notes": result.notes, "latency": result.latency}
        content |= {"rows": result.table.to_dict("records"), "plan": result.plan and asdict(result.plan)}
    document = finite_json({"format": FORMAT, "version": VERSION, **content})
    write_atomically(path, json.dumps(document).encode(), protect=protect)


def read_run(path: PathLike) -> Profile | Comparison:
    """What `save` wrote of a profile or a comparison. It needs neither the model nor a GPU."""
    hint = "`workbench profile` and `workbench compare` write one with -o. read_profile opens trtexec's files."
    with reading_json(path, "a run file that this release reads", hint=hint) as document:
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        if (version := field_of(document, "version", int)) > VERSION:
            raise ValueError(f"its version is {version}, and a newer workbench is needed for any above {VERSION}")
        if (kind := field_of(document, "kind", str)) not in ("profile", "comparison"):
            raise ValueError(f"its kind is '{kind}'")
        return _profile(document) if kind == "profile" else _comparison(document)


def _comparison(document: Any) -> Comparison:
    is_emulated = "misfits" in document
    rows = tuple(_comparison_row(entry, is_emulated) for entry in field_of(document, "rows", list))
    source, notes = field_of(document, "source", str), _texts(document, "notes")
    common = rows, _numbers(document, "errors"), _number(document, "tolerance"), source, notes
    if is_emulated:
        return PrecisionComparison(*common, _text_map(document, "misfits"), _text_map(document, "faults"))
    return Comparison(*common)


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
    import pandas as pd

    from workbench.timing.profile import Profile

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
    plan = None if field_of(document, "plan", dict, None) is None else _plan(document["plan"])
    if plan is not None and [step.name for step in plan.steps] != list(table[unit]):
        raise ValueError("its plan and its rows list different steps")
    table = table.astype(dict.fromkeys(sources, float))
    return Profile(table, sources, _texts(document, "notes"), plan, _numbers(document, "latency"))


def _cell(row: Any, column: str) -> Any:
    if column == "nodes":
        return _texts(row, column)
    if column in ("flops", "bytes"):
        return field_of(row, column, int)
    return field_of(row, column, str) if column in _TEXT_COLUMNS else _number(row, column)


def _plan(entry: Any) -> EnginePlan:
    steps = tuple(map(_step, field_of(entry, "steps", list)))
    weights, activations = (field_of(entry, key, int, None) for key in ("weight_bytes", "activation_bytes"))
    return EnginePlan(steps, weights, activations, field_of(entry, "label", str), _text_map(entry, "ops"))


def _step(entry: Any) -> EngineStep:
    name, kind, tactic, metadata = (field_of(entry, key, str) for key in ("name", "kind", "tactic", "metadata"))
    inputs, constants, outputs = (
        tuple(map(_tensor, field_of(entry, key, list))) for key in ("inputs", "constants", "outputs")
    )
    return EngineStep(name, kind, _texts(entry, "nodes"), inputs, constants, outputs, tactic, metadata)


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
