"""ONNX's own node tests: never a wrong value or a crash, and no refusal of what NVIDIA's parser builds."""

import pytest

import workbench as wb
from tests.node_cases import node_cases
from tests.oracles import HAS_TENSORRT, nvidia_refusal
from workbench.support.errors import InternalError

SHARDS = 16


def _fault(case):
    refusal = None
    for model, inputs in case.forms():
        try:
            bench = wb.load(model, inputs, target="rtx")
            if wrong := case.mismatch(bench.run()):
                return wrong
            if HAS_TENSORRT:
                bench.build()
        except wb.WorkbenchError as error:
            if isinstance(error, InternalError) or "This is a bug" in str(error):
                return str(error)
            refusal = error
        else:
            return None
    if HAS_TENSORRT and any(_parser_builds(*form) for form in case.forms()):
        return f"NVIDIA's parser builds it, but: {refusal}"
    return None


def _parser_builds(model, inputs):
    try:
        return nvidia_refusal(model, inputs) is None
    except wb.WorkbenchError:
        return False


# In shards, as making the cases takes seconds that collection should not.
@pytest.mark.parametrize("shard", range(SHARDS))
def test_cases(shard):
    cases = list(node_cases().values())[shard::SHARDS]
    assert cases
    assert {case.name: fault for case in cases if (fault := _fault(case))} == {}
