"""A folder with all that the device needs to build, check and serve a model."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench import runner
from workbench.check.verdict.verdict import read_not_built
from workbench.compile.passes.ports import FIT_PORTS
from workbench.compile.plan import plan_content, plan_title, precisions_in
from workbench.compile.program import Program, condition_text
from workbench.data import metrics
from workbench.devices.trtexec import trtexec_io
from workbench.devices.trtexec.flags import run_flags
from workbench.model import Model, save_model
from workbench.model.scopes import scopes_of
from workbench.model.structure import operators_of
from workbench.precision.plan_notes import FP16_ON_A_CPU
from workbench.ship import check, commands, nvinfer, triton
from workbench.ship.batching import longest_batch
from workbench.ship.device_data import write_data
from workbench.ship.folder import carry_edits, install, sha256_of, staging
from workbench.ship.interface import interface_of
from workbench.ship.orders import Order
from workbench.ship.sample import named, write_expected, write_inputs
from workbench.ship.stages import PortBinding
from workbench.support.cards import Card, Carded, Fold, Point, with_notes
from workbench.support.notes import Note, distinct, notes_data, require_no_error
from workbench.support.wording import counted, listed
from workbench.targets.trtexec import UINT8_AS_NUMBERS
from workbench.timing.profile import Profile
from workbench.timing.trtexec_prediction import node_times

_DIGITS = 12
_FACTS_IN_SIGHT = (
    FIT_PORTS,
    "plugin-needed",
    "dla-placement",
    "choice-adopted",
    "size-input",
    "clamped-masks",
    FP16_ON_A_CPU.code,
)


@dataclass(frozen=True, repr=False)
class Shipment(Carded):
    """A shipment is a folder for the device, with what was and what was not checked of it.

    Attributes:
        folder: The folder that was written.
        files: The files in it.
        error: The worst output's relative L2 error on the sample, as a fraction, emulated on the CPU. NaN if it is not
            known.
        tolerance: The error that check.py holds the device to, as a fraction.
        checked: A sentence for each check that was made here.
        unchecked: A sentence for each that is left to the device.
        notes: What else to know. Only a forced shipment has a note whose severity is "error".

    Example:
        >>> shipment = bench.ship("out", precision="fp16")
        >>> shipment.error < shipment.tolerance
        True
    """

    folder: Path
    files: tuple[Path, ...]
    error: float
    tolerance: float
    checked: tuple[str, ...]
    unchecked: tuple[str, ...]
    notes: tuple[Note, ...]
    headline: str

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        return {
            "folder": str(self.folder),
            "files": list(map(str, self.files)),
            "error": self.error,
            "tolerance": self.tolerance,
            "checked": list(self.checked),
            "unchecked": list(self.unchecked),
            **notes_data(self.notes),
        }

    def _card(self) -> Card:
        points = [Point(f"Copy {self.folder} to the device, and run `sh build.sh && python3 check.py` in it.")]
        if not math.isnan(self.error):
            error = f"The emulated error on the sample is {self.error:.2g} (relative L2)"
            points.append(Point(f"{error}, and check.py allows {self.tolerance:.3g}."))
        points.append(Point(" ".join(self.unchecked)))
        checked = Fold(f"{counted(len(self.checked), 'check')} made here", tuple(map(Point, self.checked)))
        folds = (checked,) if self.checked else ()
        # No engine has run, so it is never green.
        return with_notes(Card(self.headline, "plain", tuple(points), folds), self.notes, facts=_FACTS_IN_SIGHT)


def ship(orders: Sequence[Order], folder: Path, *, force: bool) -> Shipment:
    """Write the folder. Two orders are those of a merged decoder's first step and of its later ones.

    Raises if a note is an error, unless `force` is given.
    """
    order = orders[0]
    target = order.program.options.target
    error = max((each.error for each in orders if not math.isnan(each.error)), default=math.nan)
    checked = tuple(dict.fromkeys(text for each in orders for text in _checked(each)))
    unchecked = tuple(dict.fromkeys(text for each in orders for text in _unchecked(each)))
    notes = [note for each in orders for note in each.notes if note not in unchecked]
    require_no_error(notes, force=force)
    for each in orders:
        notes += triton.notes_on_serving(each.program, each.batching)
    if any(_has_fp16(each.program) for each in orders):
        notes.append(FP16_ON_A_CPU)
    with staging(folder) as new:
        contents = _write(new, orders)
        if target.name.startswith("deepstream:"):
            notes += _write_nvinfer(new, orders, contents["stages"][0]["engine"])
        configs, kept = carry_edits(new, folder, _configs_in(new), max(longest_batch(each.stages) for each in orders))
        notes = nvinfer.without_filled_in([*notes, *kept], new)
        told = {"checked": checked, "unchecked": unchecked, **notes_data(distinct(notes))}
        manifest = {**_settings(order), **told, **contents, "configs": configs, **_graph(order)}
        files = install(new, folder, manifest, order.protected)
    stages = counted(len(contents["stages"]), "stage")
    headline = f"Shipped {stages} in {_precision(order.program)} for {target} ({target.title})."
    return Shipment(folder, tuple(files), error, order.tolerance, checked, unchecked, distinct(notes), headline)


def _checked(order: Order) -> list[str]:
    built = {number: stage.built_by for number, stage in enumerate(order.stages, 1) if stage.built_by}
    if all(stage.built_by or stage.on_host for stage in order.stages):
        which = "each engine"
    else:
        which = ", ".join(f"stage {number}" for number in built)
    texts = [f"NVIDIA's parser in {library} builds the ONNX of {which}." for library in set(built.values())]
    error = order.error
    if not math.isnan(error):
        texts.append(
            f"Emulated on the CPU, the sample's outputs differ from the original's by {error:.2g} (relative L2). "
            f"check.py allows {order.tolerance:.3g}."
        )
    if order.data:
        texts.append(order.data.summary)
    if order.program.when:
        return [f"Where {condition_text(order.program.when)}: {text}" for text in texts]
    return texts


def _unchecked(order: Order) -> Iterator[str]:
    target = order.program.options.target
    for number, stage in enumerate(order.stages, 1):
        if not stage.built_by and not stage.on_host:
            yield f"Stage {number} was not built as it ships, since no TensorRT here takes it."
    if target.name:
        yield read_not_built(target)
    if any(flag in ("--fp16", "--bf16", "--int8") for stage in order.stages for flag in stage.flags):
        yield "A weakly typed builder chooses among the precisions, and may differ from the emulation."
    for doubt in dict.fromkeys(order.sample.doubts.values()):
        names = listed(name for name, each in order.sample.doubts.items() if each == doubt)
        yield f"check.py can't pass {names}. {doubt}"
    yield "No engine has run, and Triton has not loaded the repository."


def _write(new: Path, orders: Sequence[Order]) -> dict[str, Any]:
    """Write the files, and return the manifest's entries. Those of a branch say `when` they hold."""
    (new / "sample").mkdir()
    _copy_scripts(new)
    contents: dict[str, list[dict[str, Any]]] = {"inputs": [], "expected": [], "stages": [], "data": []}
    suffixes = ("_first", "_later") if len(orders) > 1 else ("",)
    for suffix, order in zip(suffixes, orders, strict=True):
        name = _name(order.setup.loaded.model)[: triton.LONGEST_NAME - len(suffix)] + suffix
        program = order.program
        stages = order.stages
        first = {key: len(entries) + 1 for key, entries in contents.items()}
        ports = program.ports.outputs
        outputs = [ports[output].name for output in dict.fromkeys(program.outputs) if output in ports]
        written = {
            "inputs": write_inputs(new, order.sample, stages, first["inputs"]),
            "expected": write_expected(new, order.sample, stages, program.outputs, first["expected"]),
            "stages": _write_stages(new, name, order, outputs, first["stages"]),
            "data": [write_data(new, order.data, stages)] if order.data else [],
        }
        for key, entries in written.items():
            contents[key] += [entry | {"when": dict(program.when)} if program.when else entry for entry in entries]
    engines = [stage for stage in contents["stages"] if stage["engine"]]
    builds = [[f"--onnx={stage['onnx']}", f"--saveEngine={stage['engine']}", *stage["flags"]] for stage in engines]
    folders = sorted(path.relative_to(new).as_posix() for path in new.glob("triton/*/1"))
    _write_script(new / "build.sh", commands.build_script(orders[0].program.options.target, folders, builds))
    _write_script(new / "serve.sh", triton.serve_script([path for stage in engines for path in stage["plugins"]]))
    return contents


def _copy_scripts(new: Path) -> None:
    """Copy the code that runs on the device."""
    for source in (Path(check.__file__), Path(check.__file__).with_name("run.py"), Path(trtexec_io.__file__)):
        (new / source.name).write_bytes(source.read_bytes())
    for package in (Path(metrics.__file__).parent, Path(runner.__file__).parent):
        (new / package.name).mkdir()
        for source in package.glob("*.py"):
            (new / package.name / source.name).write_bytes(source.read_bytes())


def _write_script(path: Path, text: str) -> None:
    path.write_bytes(text.encode())
    path.chmod(0o755)


def _write_stages(new: Path, title: str, order: Order, outputs: Sequence[str], first: int) -> list[dict[str, Any]]:
    target = order.program.options.target
    whole, names = triton.model_names(title, len(order.stages))
    models = dict(zip(names, order.stages, strict=True))
    entries = []
    for number, (name, stage) in enumerate(models.items(), first):
        home = f"triton/{name}/1"
        (new / home).mkdir(parents=True)
        onnx = f"{home}/model.onnx" if stage.on_host else f"stage-{number}.onnx"
        save_model(stage.model, new / onnx)
        engine = None if stage.on_host else f"{home}/{_engine_name(new / onnx, [str(target), *stage.flags])}"
        triton.write_stage(new / "triton", name, stage, Path(engine or onnx).name, order.batching)
        files = {"onnx": onnx, "on_host": stage.on_host, "engine": engine, "plugins": stage.plugins}
        ports = {"inputs": list(map(_binding, stage.inputs)), "outputs": list(map(_binding, stage.outputs))}
        nodes = [{"name": node, "origin": origin} for node, origin in stage.origins.items()]
        entries.append({**files, **ports, "flags": stage.flags, "nodes": nodes})
    if len(models) > 1:
        triton.write_ensemble(new / "triton", whole, models, outputs, order.batching)
    return entries


def _write_nvinfer(new: Path, orders: Sequence[Order], engine: str | None) -> Sequence[Note]:
    config = nvinfer.nvinfer_config(orders, engine)
    if config.text:
        (new / nvinfer.CONFIG).parent.mkdir()
        (new / nvinfer.CONFIG).write_bytes(config.text.encode())
    return config.notes


def _configs_in(new: Path) -> list[str]:
    paths = (*new.glob(f"triton/*/{triton.CONFIG}"), *new.glob(nvinfer.CONFIG))
    return sorted(path.relative_to(new).as_posix() for path in paths)


def _engine_name(onnx: Path, flags: Sequence[str]) -> str:
    """Name an engine after all that decides it, so that one which an earlier shipment left is never used."""
    digests = map(sha256_of, sorted(onnx.parent.glob(f"{onnx.name}*")))
    return f"model-{hashlib.sha256(repr([*digests, *flags]).encode()).hexdigest()[:_DIGITS]}.plan"


def _binding(x: PortBinding) -> dict[str, Any]:
    """Return a port's entry in the manifest. Its `range` is that of the first profile."""
    ranges = [dict(zip(("min", "opt", "max"), bounds, strict=True)) for bounds in x.ranges]
    profiles = {"range": next(iter(ranges), None)} | ({"profiles": ranges} if ranges[1:] else {})
    return {**named(x.port), "shape": x.shape, **profiles, "is_size": x.is_size}


def _settings(order: Order) -> dict[str, Any]:
    program = order.program
    target = order.program.options.target
    feedback = order.setup.loaded.feedback
    return {
        "model": _name(order.setup.loaded.model),
        "target": str(target),
        "precision": _precision(program),
        "plan": program.plan and plan_content(program.plan),
        **({"state": dict(feedback)} if feedback else {}),
        "interface": interface_of(program, feedback),
        "dla_core": next((stage.dla_core for stage in order.stages if stage.dla_core is not None), None),
        "weakly_typed": order.weakly_typed,
        "tolerance": order.tolerance,
        "mask": order.mask and program.ports.name_of(order.mask),
        "tool": commands.tool_of(target),
        "run_flags": run_flags(target),
        "uint8_as_numbers": target.has(UINT8_AS_NUMBERS),
    }


def _graph(order: Order) -> dict[str, Any]:
    """Return what joins the device's times to the user's nodes, on a machine that lacks the model."""
    ops = operators_of(order.program.original)
    scopes = scopes_of(order.program.original)
    nodes = [{"name": name, "op": op, "scope": scopes.get(name, "")} for name, op in ops.items()]
    return {"nodes": nodes, "estimate": _estimate(order.estimate)}


def _estimate(profile: Profile | None) -> Mapping[str, Any] | None:
    if profile is None:
        return None
    return {"source": profile.sources["ms"], "ms": profile.totals["ms"], "nodes": node_times(profile)}


def _name(model: Model) -> str:
    """Return the name of the model. Many exports are called model.onnx, and their folder says more."""
    if model.path and model.name == "model":
        return model.path.absolute().parent.name or model.name
    return model.name


def _has_fp16(program: Program) -> bool:
    return program.plan is not None and "fp16" in precisions_in(program.plan)


def _precision(program: Program) -> str:
    if program.plan is None:
        return "its own precision"
    return plan_title(program.plan).upper().replace(" AND ", " and ")
