"""These tests need few packages, which CONTRIBUTING.md lists. benchmarks/gpu.py runs them."""

import json
import os
from pathlib import Path

import pytest

import workbench as wb
from workbench.support.errors import Unavailable
from workbench.trt.client import default_target, version
from workbench.trt.running import open_gpu

MISSING = pytest.StashKey[str]()


@pytest.fixture(scope="session")
def card(pytestconfig):
    """The GPU's name. With `-m gpu` and no GPU it is None, and a test goes on until it fails for the lack of one."""
    try:
        record(tensorrt=version(default_target()))
        name = open_gpu(default_target())
    except wb.WorkbenchError as missing:
        if pytestconfig.option.markexpr != "gpu":
            pytest.skip(missing.diagnostic.cause)
        pytestconfig.stash[MISSING] = missing.diagnostic.cause
        name = None
    record(gpu=name)
    return name


@pytest.fixture
def gpu(card):
    """The device to pass."""
    return "gpu"


@pytest.fixture
def figures(request):
    """Keeps measurements as they are made, whatever becomes of the test."""

    def keep(**values):
        print(values)
        record(test=request.node.name, figures=values)

    return keep


def record(**entry):
    """A line at a time, so that a crash loses nothing that came before."""
    if path := os.environ.get("GPU_RESULTS"):
        with Path(path).open("a", encoding="utf-8") as file:
            print(json.dumps(entry, default=lambda number: number.item()), file=file)


def pytest_collection_finish(session):
    for item in session.items:
        record(test=item.name, outcome="not run")


def pytest_runtest_makereport(item, call):
    if call.excinfo is not None:
        error = call.excinfo.value
        outcome = "failed"
        if isinstance(error, Unavailable) and error.diagnostic.cause == item.config.stash.get(MISSING, None):
            outcome = "no GPU"
        elif isinstance(error, pytest.skip.Exception):
            outcome = "skipped"
        reason = str(error) if isinstance(error, wb.WorkbenchError) else call.excinfo.exconly()
        record(test=item.name, outcome=outcome, reason=reason)
    elif call.when == "call":
        record(test=item.name, outcome="passed")
