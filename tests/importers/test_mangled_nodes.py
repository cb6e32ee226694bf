"""However a node is damaged, its importer converts it or gives a located diagnostic, and never crashes."""

import random
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, numpy_helper

import workbench as wb
from tests.node_cases import node_cases

NUMBERS = [-9, -2, -1, 0, 1, 2, 3, 7, 2**31, -(2**40)]
TYPES = [np.float32, np.float16, np.float64, np.int8, np.uint8, np.int32, np.int64, np.bool_]


def _change_attribute(rng, model):
    node = model.graph.node[0]
    declared = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).attributes
    name = rng.choice(sorted(declared) or ["extra"])
    numbers = rng.choices(NUMBERS[:-2], k=rng.randrange(1, 6))
    values = {
        AttributeProto.INT: rng.choice(NUMBERS),
        AttributeProto.INTS: numbers,
        AttributeProto.FLOAT: rng.choice([0.0, -1.0, np.inf, np.nan]),
        AttributeProto.FLOATS: [float(n) for n in numbers],
        AttributeProto.TENSOR: numpy_helper.from_array(np.array(numbers)),
    }
    value = values.get(int(declared[name].type) if name in declared else 0, rng.choice(["", "nonsense", "a,->b"]))
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)] if rng.random() < 0.85 else kept)


def _change_input(rng, model):
    for value in model.graph.input[: rng.randrange(1, 4)][-1:]:
        tensor = value.type.tensor_type
        if rng.random() < 0.2:
            tensor.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(rng.choice(TYPES)))
            return
        sizes = [size.dim_value for size in tensor.shape.dim]
        at = rng.randint(0, len(sizes))
        sizes[at : at + rng.choice([0, 1, 1, 9])] = rng.choice([[], [0], [1], [3], ["n"]])
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, tensor.elem_type, sizes))


def _change_constant(rng, model):
    if not model.graph.initializer:
        return _change_input(rng, model)
    tensor = rng.choice(model.graph.initializer)
    old = numpy_helper.to_array(tensor)
    shape = rng.choice([old.shape, old.shape, (), (0,), (2,), (1, *old.shape)])
    values = np.resize(rng.choices(NUMBERS[:-2], k=5), shape).astype(old.dtype)
    return tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _change_wiring(rng, model):
    node = model.graph.node[0]
    names = list(node.input)
    at = rng.randint(0, len(names))
    names[at : at + rng.randrange(2)] = rng.choice([[], [""], names[:1], names[-1:]])
    del node.input[:]
    node.input.extend(names)
    if rng.random() < 0.2:
        node.output.append("one more")


def _change_opset(rng, model):
    model.opset_import[0].version = rng.randint(7, onnx.defs.onnx_opset_version())


def mangled_models(seed, each):
    by_operator = defaultdict(list)
    for case in node_cases().values():
        if len(case.model.graph.node) == 1:
            by_operator[case.model.graph.node[0].op_type].append(case)
    for op, cases in by_operator.items():
        rng = random.Random(f"{seed} {op}")
        for _ in range(each):
            original, _ = rng.choice(list(rng.choice(cases).forms()))
            model = onnx.ModelProto.FromString(original.SerializeToString())
            rng.choice([_change_attribute, _change_input, _change_constant] * 2 + [_change_wiring, _change_opset])(
                rng, model
            )
            yield model


def faults(model):
    try:
        steps = wb.load(model, target="rtx").convert()
    except wb.WorkbenchError as error:
        return [error] if error.diagnostic.stage != "load" else []
    failed = [step.diagnostic for step in steps if step.status in ("invalid", "unsupported")]
    return [found for found in failed if found.location is None or "This is a bug in the importer" in found.hint]


@pytest.mark.parametrize("seed", range(3))
def test_no_importer_crashes(seed):
    found = [str(fault) for model in mangled_models(seed, 8) for fault in faults(model)]
    assert found == []
