"""Holds what the workbench says of classic TensorRT to the releases of TensorRT-RTX, which build without a GPU.

    python benchmarks/releases.py FOLDER [--rtx 1.4 ...] [--match TEXT] [--build all|kinds|doubts] [--verbose]
    python benchmarks/releases.py FOLDER --zoo MODELS...

Each TensorRT-RTX is installed in FOLDER, unless it is there, and its answers are kept there. Each of ONNX's node
tests is tried as it is, with all inputs but the first as constants, and like that in FP16. The workbench takes a model
if the conversion for the nearest classic release finds no blocker. RTX takes it if its parser makes an engine, and if
that network, read back and run on the interpreter, gives the test's values. Each difference needs a reason below, or
the script fails.

Every model is parsed. To save time, `--build kinds` builds and repairs only the first of each kind: the same
operators, types and verdict. `--build doubts` builds only those kinds that we refuse, and the kinds in FP16.

With `--zoo`, each folder's model.onnx is shipped in FP16 for the oldest of those releases, and every RTX parses that.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from workbench.bench import setup_of
from workbench.support.files import write_atomically
from workbench.targets.target import Target
from workbench.trt.client import version, worker_for
from workbench.trt.engine import Engine
from workbench.trt.parser import build_with_parser, parse_refusals

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.node_cases import node_cases

KIN = {"1.4": ("1.4.0.76", "10.16"), "1.5": ("1.5.0.114", "11"), "1.6": ("1.6.1.120", "11.2")}
"""For each TensorRT-RTX, its packages' version and the classic release of its time."""
RTX = Target("rtx")
ONLY_WE = "only the workbench takes it"
ONLY_RTX = "only RTX takes it"
SILENT = "silently wrong"
REPAIR = "repair: RTX doesn't parse it"


@dataclass(frozen=True)
class Reason:
    kinds: tuple[str, ...]
    cases: str
    """A pattern for the names of the tests."""
    objection: str
    """A pattern for what the side that doesn't take the model says."""
    text: str

    def explains(self, kind, name, objection):
        return kind in self.kinds and re.match(f"test_({self.cases})", name) and re.search(self.objection, objection)


_WE = (ONLY_WE, REPAIR)
# fmt: off
REASONS = (
    Reason(_WE, "nonzero|nonmaxsuppression|piper|kokoro", "no runners|NonZero plugin",
           "Only RTX lacks NonZero and NMS."),
    Reason(_WE, "roialign|(basic_)?deform_conv|scatter_elements", "No importer|Unsupported reduction|plugin",
           "Classic TensorRT has plugins for RoiAlign, DeformConv and ScatterElements' reductions, and RTX none."),
    Reason(_WE, "dequantizelinear", "cannot be quantized by x",
           "Not judged: RTX 1.4 refuses any 8-bit input, even into the DequantizeLinear that its message asks for."),
    Reason(_WE, "", "generateForCurrent", "Not judged: RTX 1.4 wants a GPU to build with computed 8-bit tensors."),
    Reason((ONLY_RTX,), "", "float64", "The parser computes float64 in float32, which the workbench calls a change."),
    Reason((ONLY_RTX,), "cumsum|slice|(constant|negative)_pad", "axes of .* to be known when it builds",
           "The axes are an input, which RTX takes since its profile holds them to one value."),
    Reason((ONLY_RTX,), "", "takes the log of a Softmax|subtract the largest element",
           "The layers for LogSoftmax, and for ReduceLogSumExp in FP16, overflow on scores that this test lacks."),
    Reason((ONLY_RTX,), "", "takes an int8 input only",
           "RTX takes an int8 input from 1.5 on. Nothing says that a classic release does."),
    Reason((ONLY_RTX,), "mod|pow", "its remainder may be off|round integers above|rounds results above",
           "The parser's layers for Mod of floats and Pow of integers round, but not on this test's data."),
    Reason((ONLY_RTX,), "(de)?quantizelinear", "needs the zero point when it builds",
           "The parser ignores an FP8 zero point that is an input, and this test's is 0."),
    Reason((ONLY_RTX,), "gru|simple_rnn|rnn", "first state that is left out",
           "The source of 11.0 makes that state in float32. RTX has mended it since 1.5."),
    Reason((ONLY_RTX,), "gridsample", "would take the nearest pixel",
           "RTX reads the modes linear and cubic from 1.6 on. Nothing says that 11.2 does for an image."),
    Reason((ONLY_RTX,), "(de)?quantizelinear", "only for weights",
           "RTX builds an activation with a scale for each channel, which classic's header forbids."),
    Reason((ONLY_RTX,), "stft", "only float32 in STFT",
           "RTX takes an STFT in FP16 from 1.6 on. Nothing says that 11.2 does."),
    Reason((ONLY_RTX,), "equal_uint8", "uint8", "Classic's table of operators has no uint8 for Equal."),
    Reason((ONLY_RTX,), "triu|(negative|reflect|wrap)_pad|scan_sum", "lower triangle|cropped and|along the batch",
           "The parser misreads such a node, but not on this test's data."),
    Reason((ONLY_RTX,), "tensorscatter", "update is a constant",
           "RTX 1.7 fails on a TensorScatter with a constant update, so the workbench refuses it for every target."),
)
# fmt: on


class Judge:
    """One TensorRT-RTX, which is the only TensorRT while it is open. An empty answer means that it has no objection."""

    def __init__(self, folder, name):
        self.package, release = KIN[name]
        self.target = f"tensorrt:{release}"
        self.folder = folder.resolve() / self.package
        self.file = self.folder / "answers.json"
        self.builds = 0

    def __enter__(self):
        if not (self.folder / "tensorrt_rtx").is_dir():
            packages = [f"tensorrt-rtx-cu12{part}=={self.package}" for part in ("", "-libs", "-bindings")]
            pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", self.folder]
            subprocess.run([*pip, *packages], check=True)
        # TensorRT's process is started with this path.
        sys.path.insert(0, str(self.folder))
        worker_for(RTX).stop()
        if self.package not in version(RTX):
            sys.exit(f"{self.folder} gives {version(RTX)}. Name a new folder.")
        self.answers = json.loads(self.file.read_text()) if self.file.exists() else {}
        return self

    def __exit__(self, *_):
        write_atomically(self.file, json.dumps(self.answers).encode())
        sys.path.remove(str(self.folder))

    def _kept(self, question, model, ask):
        key = f"{question} {hashlib.sha256(model.SerializeToString()).hexdigest()}"
        if key not in self.answers:
            try:
                self.answers[key] = ask()
            except wb.WorkbenchError as error:
                self.answers[key] = str(error)
        return self.answers[key]

    def parse_file(self, path):
        return " ".join(refusal.cause for refusal in parse_refusals(path, RTX)[:1])

    def parse(self, model):
        def ask():
            path = self.folder / "model.onnx"
            onnx.save(model, path)
            return self.parse_file(path)

        return self._kept("parse", model, ask)

    def build_and_run(self, case):
        def ask():
            bench = wb.load(case.model, case.inputs, target="rtx")
            loaded = setup_of(bench).loaded
            answer = build_with_parser(loaded.model.ir, replace(loaded.build_options(), detailed=False))
            if not isinstance(answer, Engine):
                return answer.cause
            wrong = case.mismatch(bench.nvidia().run())
            return f"{SILENT}: {wrong}" if wrong else ""

        self.builds += 1
        return self._kept(f"build {case.name}", case.model, ask)


def in_fp16(case):
    """Return the case with float16 for every float32, or None if ONNX doesn't allow that or there is none."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph = model.graph
    if case.inputs and next(iter(case.inputs.values())).dtype != np.float32:
        return None
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    with np.errstate(over="ignore"):
        inputs, outputs = (
            {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in arrays.items()}
            for arrays in (case.inputs, case.outputs)
        )
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    return replace(case, model=model, inputs=inputs, outputs=outputs) if inputs else None


def variants(case):
    for form, (model, inputs) in zip(("", " with constants"), case.forms(), strict=False):
        yield replace(case, name=case.name + form, model=model, inputs=inputs)
    if half := in_fp16(case):
        *_, (model, inputs) = half.forms()
        yield replace(half, name=f"{case.name} in FP16", model=model, inputs=inputs)


def kind_of(case, ours):
    """Return what the models that are built as one have in common."""
    graph = case.model.graph
    types = [port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)]
    return frozenset(node.op_type for node in graph.node), frozenset(types), re.sub(r"[^a-z]", "", ours)[:60]


def our_objection(bench):
    failure = bench.next_failure()
    if failure is None:
        return ""
    return next((step.diagnostic.cause for step in failure.walk() if step.diagnostic), failure.status)


def outcome_of_repair(bench):
    try:
        stages = [stage for stage in setup_of(bench).program.stages if not stage.on_host]
    except wb.WorkbenchError:
        return "repair: there is none", None
    try:
        objections = [refusal.cause for stage in stages for refusal in parse_refusals(stage.model, RTX)]
    except wb.WorkbenchError as error:
        objections = [str(error)]
    return (REPAIR, objections[0]) if objections else ("repair: RTX parses it", None)


def outcomes(judge, cases, build):
    """Give (name, kind, objection), with an objection only where there is a difference to explain."""
    built = {}
    repaired = set()
    for case in cases:
        bench = wb.load(case.model, case.inputs, target=judge.target)
        ours = our_objection(bench)
        kind = case.name if build == "all" else kind_of(case, ours)
        theirs = judge.parse(case.model)
        if not theirs and (build != "doubts" or ours or case.name.endswith("FP16")):
            if kind not in built:
                built[kind] = judge.build_and_run(case)
            theirs = built[kind]
        if ours and theirs:
            yield case.name, f"neither takes it, and RTX {'is silently wrong' if SILENT in theirs else 'refuses'}", None
        elif ours:
            yield case.name, ONLY_RTX, ours
        elif theirs:
            yield case.name, ONLY_WE, theirs
        else:
            yield case.name, "both take it", None
        if ours and kind not in repaired:
            repaired.add(kind)
            yield case.name, *outcome_of_repair(bench)


def shipped_stages(folder, model):
    """Ship a model in FP16, unless that was done, and return its files for TensorRT."""
    out = folder / "shipped" / model.name
    if not out.exists():
        _, oldest = KIN["1.4"]
        bench = wb.load(model / "model.onnx", model / "inputs.npz", target=f"tensorrt:{oldest}")
        # What matters here is whether the file parses, and not how accurate it is.
        bench.ship(out, precision="fp16", force=True)
    manifests = {path.parent: json.loads(path.read_text()) for path in out.rglob("manifest.json")}
    return [at / stage["onnx"] for at, each in manifests.items() for stage in each["stages"] if not stage["on_host"]]


def zoo_outcomes(judge, files):
    for name, stages in files.items():
        objection = next(filter(None, map(judge.parse_file, stages)), None)
        yield f"test_{name}", ONLY_WE if objection else "both take it", objection


def report(rows, verbose):
    """Print the counts, and return that of the differences which no reason explains."""
    counts = Counter()
    explained = defaultdict(list)
    unexplained = 0
    for name, kind, objection in rows:
        counts[kind] += 1
        if objection is None:
            continue
        if reason := next((each for each in REASONS if each.explains(kind, name, objection)), None):
            explained[kind, reason.text].append(name)
        else:
            unexplained += 1
            print(f"UNEXPLAINED {name}: {kind}: {' '.join(objection.split())[:400]}", flush=True)
    for kind, count in sorted(counts.items()):
        print(f"{count:5} {kind}")
        for (each, text), names in explained.items():
            if each == kind:
                shown = names if verbose else []
                print(f"{len(names):11} {text}", *shown, sep="\n" + " " * 14)
    print(f"{unexplained} unexplained.")
    return unexplained


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rtx", nargs="+", choices=KIN, default=list(KIN))
    parser.add_argument("--match", default="", help="only the tests whose names hold this pattern")
    parser.add_argument("--build", choices=("all", "kinds", "doubts"), default="kinds")
    parser.add_argument("--zoo", nargs="+", type=Path, default=[], help="folders with model.onnx and inputs.npz")
    parser.add_argument("--verbose", action="store_true", help="name the tests under each reason")
    arguments = parser.parse_args()
    files = {model.name: shipped_stages(arguments.folder, model) for model in arguments.zoo}
    chosen = [] if files else [case for name, case in node_cases().items() if re.search(arguments.match, name)]
    if not (files or chosen):
        parser.error(f"No test is called {arguments.match}.")
    cases = [variant for case in chosen for variant in variants(case)]
    unexplained = 0
    for name in arguments.rtx:
        with Judge(arguments.folder, name) as judge:
            print(f"TensorRT-RTX {name} against {judge.target}, on {len(files or cases)} models", flush=True)
            rows = zoo_outcomes(judge, files) if files else outcomes(judge, cases, arguments.build)
            unexplained += report(rows, arguments.verbose)
            print(f"{judge.builds} were built.", flush=True)
    return int(unexplained > 0)


if __name__ == "__main__":
    os.environ["WORKBENCH_CACHE"] = "off"
    sys.exit(main())
