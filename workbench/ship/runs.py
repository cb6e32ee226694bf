"""Reading run files: a profile, a comparison or a device's check, from another machine or an earlier release."""

from __future__ import annotations

import math
from dataclasses import replace

import pandas as pd

from workbench.check.comparison.comparison import Comparison
from workbench.precision.explain.node_errors import PrecisionComparison
from workbench.ship.device_run import DeviceRun, OutputRow
from workbench.ship.run_file import (
    ComparisonFile,
    DeviceFile,
    OutputEntry,
    PrecisionComparisonFile,
    ProfileFile,
    RunFile,
    profile_cells,
    upgrade_v1,
)
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.json_files import RUN_FORMAT, RUN_VERSION, reading_json
from workbench.support.notes import Note
from workbench.support.schemas import require_format, validated
from workbench.targets.releases import find_release
from workbench.targets.target import Target
from workbench.timing.profile import Profile
from workbench.timing.steps import with_node_times
from workbench.timing.trtexec import TimedStage, stages_profile


def read_run(path: PathLike) -> Profile | Comparison | DeviceRun:
    """Open a run file. That needs neither the model nor a GPU.

    Args:
        path: A saved profile or comparison, or the device-run.json that a shipped check.py wrote.

    Returns:
        A `Profile`, a `Comparison` or a `DeviceRun`.

    Example:
        >>> bench.compare().save("run.json")
        >>> wb.read_run("run.json").passed
        True
    """
    hint = "check.py writes one, as do `workbench profile` and `compare` with -o. read_profile opens trtexec's files."
    with reading_json(path, "a run file that this release reads", hint=hint) as document:
        require_format(document, RUN_FORMAT, RUN_VERSION)
        kind = validated(RunFile, document).kind
        document = upgrade_v1(document, kind)
        if kind == "profile":
            return _profile(validated(ProfileFile, document))
        if kind == "device":
            return _device_run(validated(DeviceFile, document))
        schema = PrecisionComparisonFile if "misfits" in document else ComparisonFile
        return _comparison(validated(schema, document))


def _profile(file: ProfileFile) -> Profile:
    if not file.sources:
        raise ValueError("it names no column of times")
    # An editor may have sorted the keys, and the first column and the first source have a meaning.
    sources = {column: file.sources[column] for column in sorted(file.sources, key=_rank_of_source)}
    first_row = file.rows[0] if file.rows else {}
    unit = "node" if file.rows and first_row.get("step") is None else "step"
    columns = list(dict.fromkeys([unit, *first_row, "op", "scope", *sources]))
    table = pd.DataFrame(profile_cells(file.rows, columns), columns=columns)
    if file.plan is not None and [step.name for step in file.plan.steps] != list(table[unit]):
        raise ValueError("its plan and its rows list different steps")
    table = table.astype(dict.fromkeys(sources, float))
    notes = tuple(entry.to_note() for entry in file.note_details)
    return Profile(table, sources, notes, file.plan, file.latency, file.memory)


def _rank_of_source(column: str) -> int:
    """Rank an engine's times first, and the interpreter's last."""
    if column.startswith("ms"):
        return 0
    return 2 if column == "interpreter_ms" else 1


def _comparison(file: ComparisonFile) -> Comparison:
    notes = tuple(entry.to_note() for entry in file.note_details)
    common = file.rows, file.errors, file.tolerance, file.source, notes
    if isinstance(file, PrecisionComparisonFile):
        return PrecisionComparison(*common, file.misfits, file.faults, unchecked=file.unchecked, measure=file.measure)
    return Comparison(*common, unchecked=file.unchecked, measure=file.measure)


def _device_run(file: DeviceFile) -> DeviceRun:
    place = file.device or "an unnamed device"
    if file.tensorrt:
        place += f" with TensorRT {file.tensorrt}"
    ops = {node.name: node.op for node in file.nodes}
    return DeviceRun(
        rows=tuple(_output_row(entry, file.tolerance) for entry in file.outputs),
        tolerance=file.tolerance,
        source=f"'{file.model}' in {file.precision} for {file.target}, on {place}",
        failures=file.failures,
        notes=_device_notes(file),
        profile=_device_profile(file, ops, place),
        _ops=ops,
        _lists_bodies=file.lists_bodies,
    )


def _output_row(entry: OutputEntry, tolerance: float) -> OutputRow:
    if entry.verdict == "passed" and not entry.error <= (tolerance if entry.tolerance is None else entry.tolerance):
        raise ValueError(f"the output '{entry.name}' has the verdict 'passed' with an error of {entry.error}")
    return OutputRow(
        entry.name, entry.verdict, entry.error, entry.predicted, entry.max_abs_error, entry.reason, entry.measure
    )


def _device_notes(file: DeviceFile) -> tuple[Note, ...]:
    notes = [Note.warning("device-remark", text) for text in file.notes]
    if not file.tensorrt:
        return tuple(notes)
    try:
        shipped = Target.parse(file.target).release
    except BadInput:
        raise ValueError(f"its target {file.target!r:.40} is unknown") from None
    if shipped and find_release(file.tensorrt) != shipped:
        text = f"It was shipped for TensorRT {shipped}, and what was said of it then may not hold for {file.tensorrt}."
        notes.append(Note.warning("other-release", text))
    return tuple(notes)


def _device_profile(file: DeviceFile, ops: dict[str, str], place: str) -> Profile | None:
    if not any(stage.times for stage in file.stages):
        return None
    stages = []
    for stage in file.stages:
        number = stage.number if len(file.stages) > 1 else 0
        origins = {node.name: node.origin for node in stage.nodes}
        stages.append(TimedStage(number, stage.times, stage.layers, origins))
    scopes = {node.name: node.scope for node in file.nodes}
    profile = stages_profile(stages, ops, scopes, place)
    whole = sum(stage.compute_ms for stage in file.stages)
    if not math.isnan(whole):
        profile = replace(profile, latency={"median": whole})
    if file.estimate is None:
        return profile
    times = dict.fromkeys(ops, 0.0) | file.estimate.nodes
    profile = with_node_times(profile, times, {"estimated_ms": file.estimate.source})
    text = (
        f"The estimate was {file.estimate.ms:.4g} ms in all. "
        "Its column has only the nodes that the device's steps name."
    )
    return replace(profile, notes=(Note.info("estimate-total", text),))
