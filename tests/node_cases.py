"""The node tests that ship in the installed onnx package."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

# The first draws random numbers, and the second needs an image library.
_LEFT_OUT = {"Bernoulli", "ImageDecoder"}


@dataclass(frozen=True)
class NodeCase:
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: dict

    def forms(self):
        """(model, inputs) as it is, then with all inputs but the first stored, as exporters write axes and shapes."""
        yield self.model, self.inputs
        if len(self.inputs) > 1:
            first, *rest = self.inputs
            frozen = onnx.ModelProto.FromString(self.model.SerializeToString())
            del frozen.graph.input[1:]
            frozen.graph.initializer.extend(onnx.numpy_helper.from_array(self.inputs[name], name) for name in rest)
            yield frozen, {first: self.inputs[first]}

    def mismatch(self, got):
        """How the outputs `got` differ from the expected ones; None if they don't."""
        for name, wanted in self.outputs.items():
            if got[name].shape != wanted.shape:
                return f"{name} has the shape {got[name].shape}, not {wanted.shape}"
            if not _agree(got[name], wanted):
                return f"{name} has other values"
        return None


def _agree(got, wanted):
    if wanted.dtype.kind in "iub":
        return np.array_equal(got, wanted)
    relative, absolute = (1e-3, 1e-5) if wanted.dtype.itemsize > 2 else (2e-2, 2e-2)
    reference = wanted.astype(float)
    magnitude = np.abs(reference, where=np.abs(reference) < 1e30, out=np.ones_like(reference)).max(initial=1)
    return np.isclose(got.astype(float), reference, relative, absolute * magnitude, equal_nan=True).all()


def _arrays(declared, values):
    arrays = (onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values)
    return dict(zip((value.name for value in declared), arrays, strict=False))


def _suits_an_engine(case):
    graph = case.model.graph
    if "_expanded" in case.name or "training" in case.name:
        return False
    element_types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    standard = all(node.domain in ("", "ai.onnx") and node.op_type not in _LEFT_OUT for node in graph.node)
    return standard and element_types.isdisjoint({onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING})


@cache
def node_cases():
    """The deterministic cases on numeric tensors, by name. Making them takes some seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        found = filter(_suits_an_engine, collect_testcases(None))
    cases = {}
    for case in found:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        cases[case.name] = NodeCase(case.name, case.model, _arrays(graph.input, inputs), _arrays(graph.output, outputs))
    return cases
