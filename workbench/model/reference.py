"""The reference that results are held to: onnxruntime with optimisation off, or else ONNX's own evaluator."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.model import limits
from workbench.model.batch_first import is_batch_first, run_batch_first
from workbench.model.control import Control, bodies_of_node
from workbench.model.external import all_tensors, inlined, replace_tensors, weight_bytes
from workbench.model.growth import require_results_fit
from workbench.model.parts import anonymous
from workbench.model.saving import save_model
from workbench.model.stopping import has_loop, interrupting, require_few_trips, terminating
from workbench.model.structure import (
    RANDOM_OPS,
    constant_tensor,
    every_node,
    nodes_inside,
    root_graphs,
    subgraphs,
    values_read,
)
from workbench.model.trace import MOST_PASSES, Trace
from workbench.network.allowance import Deadline, PastLimit, allowance_for, bytes_of
from workbench.support import progress
from workbench.support.errors import BadInput, Location
from workbench.support.files import scratch_folder
from workbench.support.notes import Note, Severity
from workbench.support.wording import listed

_IR_VERSION = 10
"""The IR version that every allowed onnxruntime reads. None of them holds a model's types to its version."""
# NumPy has no such types, so onnxruntime's Python interface refuses them or hands back their raw bits.
_FOREIGN_TYPES = ("bfloat16", "float8", "float6", "float4", "int4", "int2")
_ELEMENTS_WORTH_THREADS = 2**17
_MOST_OPEN_SESSIONS = 64
_DEPARTURES: dict[str, tuple[Severity, str]] = {
    "reference-random-draw": ("info", "The reference goes on from our draw at the random nodes {}."),
    "no-reference": ("warning", "No reference can run {}, so our values there are taken unchecked."),
    "reference-evaluator": ("info", "onnxruntime can't run {}, so ONNX's reference evaluator did."),
}
"""The ways in which a node's values may not come from onnxruntime, by the code of their note."""


def _onnxruntime() -> Any:
    """Import onnxruntime on its first use, since converting a model and building it need none."""
    return importlib.import_module("onnxruntime")


def session_options(*, threads: int = 0) -> Any:
    options = _onnxruntime().SessionOptions()
    options.graph_optimization_level = _onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    return options


def open_session(model: ir.Model, options: Any = None, *, is_plain: bool = False) -> Any:
    """Open a session of the whole model, of any size. Raises `BadInput` with onnxruntime's reason if it refuses."""
    model = _runnable(model, is_plain=is_plain)
    options = options or session_options()
    try:
        if sum(tensor.size * 8 for tensor in all_tensors(model)) < limits.MAX_FILE_BYTES:
            return _session(ir.serde.serialize_model(model).SerializeToString(), options)
        with scratch_folder() as folder:
            path = folder / "model.onnx"
            save_model(model, path)
            return _session(str(path), options)
    except _Refused as refusal:
        raise BadInput(f"onnxruntime can't load the model. {refusal}", stage="run") from None


def session_runner(session: Any, model: ir.Model) -> Callable[[Mapping[str, Any]], Sequence[Any]]:
    """Return a function that runs a session of the whole `model`, and raises `BadInput` if a loop takes too long."""
    is_looping = any(has_loop(every_node(root)) for root in root_graphs(model))
    stored = weight_bytes(model)

    def run(inputs: Mapping[str, Any]) -> Sequence[Any]:
        return _run_session(session, inputs, Deadline(stored + bytes_of(inputs.values())) if is_looping else None)

    return run


def run_plainly(model: ir.Model, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's outputs from one session with onnxruntime's default optimisations."""
    options = session_options()
    options.graph_optimization_level = _onnxruntime().GraphOptimizationLevel.ORT_ENABLE_ALL
    session = open_session(model, options, is_plain=True)
    names = [value.name or "" for value in model.graph.outputs]
    try:
        _with_known_types(session)
        return dict(zip(names, _attempt(lambda: session_runner(session, model)(inputs)), strict=True))
    except _Refused as refusal:
        raise BadInput(f"onnxruntime can't run the model. {refusal}", stage="run") from None


def whole_reference(model: ir.Model) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Return a function for many runs: in one session if onnxruntime takes the whole model, or else node by node."""
    try:
        run_whole = session_runner(_with_known_types(open_session(model)), model)
        names = [value.name or "" for value in model.graph.outputs]
    except (BadInput, _Refused):
        return partial(run_reference, model)

    def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(names, _attempt(lambda: run_whole(inputs)), strict=True))
        except _Refused:  # Node by node, the failure gets its place.
            return run_reference(model, inputs)

    return run


def run_reference(model: ir.Model, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Run the model node by node, and return its outputs."""
    reference = Reference(model, inputs)
    for _ in reference:
        pass
    return reference.outputs


class Reference:
    """Runs a model's main graph one node at a time, and holds only the values that are still needed.

    Iterating gives each node with its outputs by name. Weights are fed like inputs, so a model may have any size.
    """

    def __init__(self, model: ir.Model, inputs: Mapping[str, Any], skipped: Collection[str | None] = ()) -> None:
        self._model = _runnable(model)
        self.nodes = list(self._model.graph)
        self._reads = {node: values_read(node) for node in self.nodes}
        self._skipped = set(skipped)
        for node in reversed(self.nodes):  # A body runs whole, so it also needs what only its unused nodes read.
            if node.name not in self._skipped:
                self._skipped -= {maker.name for value in self._reads[node] if (maker := value.producer())}
        self._last_use = {value: node for node in self.nodes for value in (*node.outputs, *self._reads[node])}
        self._functions = [ir.serde.serialize_function(function) for function in self._model.functions.values()]
        self._open = lru_cache(_MOST_OPEN_SESSIONS)(_node_session)
        self._departures: dict[str, dict[str, None]] = {}
        self._unchecked: set[ir.Value] = set()
        self._weight_bytes = weight_bytes(self._model)
        self._has_looping_function = any(has_loop(each.all_nodes()) for each in self._model.functions.values())
        self.restart(inputs)

    def restart(self, inputs: Mapping[str, Any]) -> None:
        """Begin again on other inputs, with the sessions that are open."""
        self._values = {value: inputs[value.name or ""] for value in self._model.graph.inputs}
        self._given_bytes = self._weight_bytes + bytes_of(self._values.values())

    def __iter__(self) -> Iterator[tuple[ir.Node, dict[str, Any]]]:
        for done, node in enumerate(self.nodes):
            progress.report("Running onnxruntime", done, len(self.nodes))
            yield node, self.run(node)

    @property
    def outputs(self) -> dict[str, Any]:
        return {value.name or "": self._value(value) for value in self._model.graph.outputs}

    @property
    def unchecked(self) -> tuple[str, ...]:
        """The outputs that depend on a node which no reference could run."""
        return tuple(value.name or "" for value in self._model.graph.outputs if value in self._unchecked)

    @property
    def notes(self) -> list[Note]:
        """The notes on the nodes whose values did not come from onnxruntime."""
        notes = []
        for code, names in self._departures.items():
            severity, sentence = _DEPARTURES[code]
            nodes = list(names)
            notes.append(Note(code, severity, sentence.format(listed(nodes)), nodes))
        return notes

    def run(self, node: ir.Node, stand_in: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run the next of `nodes`. `stand_in` gives the outputs to go on from if it is random or can't be run."""
        if node.name in self._skipped:
            return {}
        results = self._results(node, stand_in)
        named = _named(node)
        self._values.update(zip(named, results, strict=True))
        if self._unchecked and not self._unchecked.isdisjoint(self._reads[node]):
            self._unchecked.update(named)
        for value in (*self._reads[node], *named):
            if self._last_use[value] is node and not value.is_graph_output():
                self._values.pop(value, None)
        return {value.name or "": result for value, result in zip(named, results, strict=True)}

    def inside(self, node: ir.Node, ours: Trace) -> Trace:
        """Return the tensors in the bodies of the next of `nodes`. `ours` stands in as it does for `run`."""
        trace = Trace()
        if node.name in self._skipped:
            return trace
        outer = self._values
        departures = self._departures
        self._values = dict(outer)
        self._departures = {}
        # What no reference can run, `run` tells of the whole node. Its rows so far still hold.
        with suppress(BadInput):
            for inner, results in self._inside(node, ours, Counter()):
                for value, result in zip(_named(inner), results, strict=True):
                    if value not in self._unchecked:
                        trace.add(value.name or "", result)
        self._values = outer
        self._departures = departures
        return trace

    def _inside(self, node: ir.Node, ours: Trace, passes: Counter[ir.Graph]) -> Iterator[tuple[ir.Node, Sequence[Any]]]:
        def run_body(label: str, arguments: Sequence[Any]) -> Generator[Any, None, list[Any]]:
            body = bodies[label]
            run = passes[body]
            passes[body] += 1
            if run > MOST_PASSES:
                yield None
            self._values.update(zip(body.inputs, arguments, strict=True))
            for inner in body:
                yield from self._inside(inner, ours, passes)
                results = self._results(inner, ours.at((y.name or "" for y in inner.outputs), run))
                self._values.update(zip(_named(inner), results, strict=True))
                yield inner, results
            return [self._value(value) for value in body.outputs]

        if bodies := bodies_of_node(node):
            inputs = [None if value is None else self._value(value) for value in node.inputs]
            events = Control.of(node, self._model.opset_imports.get("", 1)).run(inputs, run_body)
            for event in events:
                if event is None:  # A body has run as often as a trace keeps.
                    return
                yield event

    def _results(self, node: ir.Node, stand_in: Mapping[str, Any] | None) -> Sequence[Any]:
        if node.op_type == "Constant" and not node.domain and "value" in node.attributes:
            return [_array(node.attributes["value"].as_tensor())]
        names = [value.name for value in node.outputs if value.name]
        ours = []
        if stand_in and stand_in.keys() >= set(names):
            ours = [stand_in[name] for name in names]
        if ours and self._is_random(node):
            return self._noted(node, "reference-random-draw", ours)
        try:
            return self._by_a_runtime(node, ours)
        except PastLimit as error:
            raise error.located(Location(node.name or "", node.op_type)) from None

    def _by_a_runtime(self, node: ir.Node, ours: Sequence[Any]) -> Sequence[Any]:
        with allowance_for(self._given_bytes):
            require_results_fit(node, self._model.opset_imports.get("", 1), self._known_value)
            proto, feeds = self._alone(node)
            deadline = self._deadline(node, proto, feeds)
        run = partial(self._by_onnxruntime, deadline=deadline)
        try:
            return run_batch_first(proto, feeds, run) if is_batch_first(node) else run(proto, feeds)
        except _Refused as refusal:
            reason = str(refusal)
        try:
            with interrupting(deadline) if deadline else nullcontext():
                results = _by_evaluator(proto, feeds)
        except _Refused:
            if ours:
                self._unchecked.update(node.outputs)
                return self._noted(node, "no-reference", ours)
            error = BadInput(f"Neither onnxruntime nor ONNX's reference evaluator can run it. {reason}", stage="run")
            raise error.located(Location(node.name or "", node.op_type)) from None
        return self._noted(node, "reference-evaluator", results)

    def _deadline(self, node: ir.Node, model: onnx.ModelProto, feeds: Mapping[str, Any]) -> Deadline | None:
        """Return the time that the node has, if it holds a loop. Raises if that is sure not to be enough."""
        if node.op_type == "Loop" and not node.domain:
            count, condition, *_ = (value and self._value(value) for value in (*node.inputs, None, None))
            require_few_trips(node, count, condition)
        calls_a_loop = self._has_looping_function and len(model.functions) > 0
        if calls_a_loop or has_loop([node, *nodes_inside(node)]):
            return Deadline(model.ByteSize() + bytes_of(feeds.values()))
        return None

    def _known_value(self, value: ir.Value) -> Any:
        """Return the array of a value that is computed already or is a constant, and otherwise None."""
        if value in self._values:
            return self._values[value]
        tensor = constant_tensor(value)
        return None if tensor is None else _array(tensor)

    def _noted(self, node: ir.Node, code: str, results: Sequence[Any]) -> Sequence[Any]:
        self._departures.setdefault(code, {})[node.name or ""] = None
        return results

    def _value(self, value: ir.Value) -> Any:
        if value in self._values or value.const_value is None:
            return self._values[value]
        return _array(value.const_value)

    def _alone(self, node: ir.Node) -> tuple[onnx.ModelProto, dict[str, Any]]:
        """Return a model of one node, and its feeds. It has no names or shapes, so that like nodes share a session."""
        proto, reads = anonymous(node)
        feeds = {name: self._value(value) for name, value in reads.items()}
        inputs = [onnx.ValueInfoProto(name=name, type=_type_of(feeds[name], node.op_type == "Scan")) for name in feeds]
        outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
        opsets = dict(self._model.opset_imports)
        if node.version:
            opsets[node.domain] = node.version
        calls = node.op_identifier() in self._model.functions or any(True for _ in subgraphs(node))
        model = onnx.ModelProto(
            ir_version=_IR_VERSION,
            graph=onnx.GraphProto(name="node", node=[proto], input=inputs, output=outputs),
            opset_import=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
            functions=self._functions if calls else [],
        )
        return model, feeds

    def _by_onnxruntime(
        self, model: onnx.ModelProto, feeds: Mapping[str, Any], deadline: Deadline | None
    ) -> Sequence[Any]:
        is_large = sum(getattr(x, "size", 0) for x in feeds.values()) > _ELEMENTS_WORTH_THREADS
        session = self._open(model.SerializeToString(), 0 if is_large else 1)
        return _attempt(lambda: _run_session(session, feeds, deadline))

    def _is_random(self, node: ir.Node) -> bool:
        if node.op_type == "Dropout" and len(node.inputs) > 2 and (training := node.inputs[2]) is not None:
            return training.graph is self._model.graph and bool(self._value(training))
        function = self._model.functions.get(node.op_identifier())
        bodies: list[ir.Graph | ir.Function] = list(subgraphs(node))
        if function is not None:
            bodies.append(function)
        return node.op_type in RANDOM_OPS or any(self._is_random(inner) for body in bodies for inner in body)


def _named(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if value.name]


class _Refused(Exception):
    """A runtime could not do it. Their own exceptions share no base but `Exception`."""


def _attempt(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except PastLimit:
        raise
    except Exception as error:
        raise _Refused(" ".join(str(error).split())[:400]) from None


def _session(model: bytes | str, options: Any) -> Any:
    return _attempt(
        lambda: _onnxruntime().InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    )


def _run_session(session: Any, feeds: Mapping[str, Any], deadline: Deadline | None) -> Any:
    if deadline is None:
        return session.run(None, dict(feeds))
    options = _onnxruntime().RunOptions()
    options.log_severity_level = 4
    with terminating(options, deadline):
        return session.run(None, dict(feeds), options)


def _node_session(model: bytes, threads: int) -> Any:
    options = session_options(threads=threads)
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return _with_known_types(_session(model, options))


def _with_known_types(session: Any) -> Any:
    if any(name in port.type for port in (*session.get_inputs(), *session.get_outputs()) for name in _FOREIGN_TYPES):
        raise _Refused("Its Python interface lacks the element type.")
    return session


def _by_evaluator(model: onnx.ModelProto, feeds: dict[str, Any]) -> Sequence[Any]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        results = _attempt(lambda: ReferenceEvaluator(model).run(None, feeds))
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]


def _array(tensor: ir.TensorProtocol) -> Any:
    """Return a tensor's array, with strings as `str`: onnxruntime would spell out the `b'...'` of bytes."""
    array = tensor.numpy()
    return np.char.decode(array.astype(bytes)).astype(object) if tensor.dtype == ir.DataType.STRING else array


def _type_of(value: Any, with_shape: bool = False) -> onnx.TypeProto:
    """Return the ONNX type of a value. onnxruntime needs the shapes to load a Scan."""
    if isinstance(value, list) and value:
        return onnx.helper.make_sequence_type_proto(_type_of(value[0]))
    if isinstance(value, np.ndarray):
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        return onnx.helper.make_tensor_type_proto(element, value.shape if with_shape else None)
    return onnx.TypeProto()


def _runnable(model: ir.Model, *, is_plain: bool = False) -> ir.Model:
    """Return a copy without the declared shapes, which may be stale, and whose weights can be serialized."""
    model = model.clone()
    model.ir_version = min(model.ir_version, _IR_VERSION)
    replace_tensors(model, inlined)
    for root in root_graphs(model):
        for node in every_node(root):
            if not is_plain:  # A user's session goes by the declared shapes, and fuses more where it has them.
                for value in node.outputs:
                    value.shape = None
            # accuracy_level is leave to round the activations, and no part of the meaning.
            if node.op_type == "MatMulNBits" and not is_plain:
                node.attributes.pop("accuracy_level", None)
            # Any order is right for an unsorted TopK, so the reference takes the one that TensorRT gives.
            if node.op_type == "TopK" and not node.domain:
                node.attributes.pop("sorted", None)
    return model
