"""What the workbench claims of a model, and the jobs with which a real TensorRT tests that."""

import hashlib
from dataclasses import asdict, dataclass, field

import onnx
import onnx_ir as ir

import workbench as wb
from benchmarks.real_engines.engines import packed
from tests.node_cases import NodeCase
from workbench.bench import setup_of
from workbench.check.verdict.verdict import quick_verdict
from workbench.compile.pinning import Pins, pins_of
from workbench.compile.stage_ranges import stage_options
from workbench.devices.interpreter import run_stage, stage_feeds
from workbench.devices.trtexec.fitting import fit
from workbench.devices.trtexec.flags import is_weak


@dataclass
class Job:
    question: dict
    """What engines.py is given."""
    wanted: dict

    @property
    def key(self):
        return hashlib.sha256(repr(self.question).encode()).hexdigest()[:20]


@dataclass
class Trial:
    name: str
    objection: str
    """Why the model is blocked, or nothing."""
    original: Job
    repair: list[Job] = field(default_factory=list)
    """A job for each stage that is for TensorRT."""


def trial_of(case: NodeCase, target, **ranges):
    """Return None if there are no values to hold an engine to. A case with no outputs gets the interpreter's."""
    bench = wb.load(case.model, case.inputs or None, target=target, **ranges)
    setup = setup_of(bench)
    objection = next((each.reason for each in quick_verdict(setup.conversion, None).blockers), "")
    options = setup.loaded.build_options()
    try:
        program = setup.program
        computed = bench.run()
    except wb.WorkbenchError:
        program = None
        computed = None
    wanted = case.outputs or computed
    if not wanted or (computed and case.mismatch(computed)):
        return None
    pins = None
    if is_weak(options.target, False):
        pins = pins_of(program.stages[0], options.target) if program and not objection else _plain_pins(case.model)
    original = Job(_question(case.model, bench.inputs, options.shapes, pins), wanted)
    if not objection or program is None:
        return Trial(case.name, objection, original)
    return Trial(case.name, objection, original, list(_repair_jobs(program, bench.inputs)))


def _repair_jobs(program, inputs):
    for stage, feeds in stage_feeds(program, inputs):
        if stage.on_host:
            continue
        fitted = fit(stage, program.options.target)
        options = stage_options(program, stage, feeds, program.options, widen=False)
        shapes = {fitted.ports.name_of(name): ends for name, ends in options.shapes.items()}
        wanted = {fitted.ports.outputs[name].name: x for name, x in run_stage(stage, feeds).items()}
        yield Job(_question(ir.to_proto(fitted.model), fitted.entering(feeds), shapes, fitted.pins), wanted)


def _plain_pins(model):
    """The flags that a user would pass for a model in FP16, or with Q/DQ."""
    graph = model.graph
    types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
    types |= {x.data_type for x in graph.initializer}
    precisions = ["fp16"] if onnx.TensorProto.FLOAT16 in types else []
    if any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in graph.node):
        precisions.append("int8")
    return Pins(precisions)


def _question(model, feeds, shapes, pins):
    return {
        "model": model.SerializeToString(deterministic=True),
        "feeds": packed(feeds),
        "shapes": dict(shapes),
        "pins": pins and asdict(pins) | {"notes": None},
    }
