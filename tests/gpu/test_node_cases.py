"""ONNX's node tests on real engines."""

import time
from collections import defaultdict
from itertools import chain, zip_longest

import pytest

import workbench as wb
from tests.node_cases import node_cases
from workbench.support.errors import Unavailable

pytestmark = pytest.mark.gpu

SECONDS_FOR_NODE_TESTS = 50


def test_onnx_node_tests(gpu, figures):
    """Those that pass on the CPU and build. The operators take turns, so a slow GPU still tries each of them."""
    by_operator = defaultdict(list)
    for case in node_cases().values():
        by_operator[case.model.graph.node[0].op_type].append(case)
    deadline, faults = time.monotonic() + SECONDS_FOR_NODE_TESTS, {}
    for case in filter(None, chain.from_iterable(zip_longest(*by_operator.values()))):
        if time.monotonic() < deadline and (bench := working_form(case)):
            try:
                faults[case.name] = case.mismatch(bench.run(device=gpu))
            except Unavailable:
                raise
            except wb.WorkbenchError as error:
                faults[case.name] = str(error)
    failed = {name: fault for name, fault in faults.items() if fault}
    figures(tried=len(faults), wrong=failed)
    assert len(faults) > 100 and not failed


def working_form(case):
    for model, inputs in case.forms():
        try:
            bench = wb.load(model, inputs)
            if case.mismatch(bench.run()) is None and bench.build(detailed=False):
                return bench
        except wb.WorkbenchError:
            continue
    return None
