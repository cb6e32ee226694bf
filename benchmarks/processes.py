"""Timing a whole process. Linux only."""

import itertools
import os
import resource
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

os.environ["WORKBENCH_CACHE"] = "off"  # For what a benchmark does in its own process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The peers import onnxruntime without the workbench.

# As after a normal install, no process compiles what an earlier one has. That would take longer than many jobs.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_SECONDS_BETWEEN_SAMPLES = 0.02


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of anonymous memory, with that of its children. The pages of mapped files can be reclaimed."""
    status: int
    output: str


def measure(command, folder=None, **environment):
    """Run a command in `folder`. The workbench's cache is empty, unless `environment` names one."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as empty:
        variables = os.environ | {"WORKBENCH_CACHE": empty} | environment
        cpu_before = _cpu_of_children()
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=variables, stdout=output, stderr=output)
        peak = _peak_bytes(process)
        seconds = time.perf_counter() - started
        output.seek(0)
        return Cost(seconds, _cpu_of_children() - cpu_before, peak / 1e6, process.returncode, output.read())


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _peak_bytes(process):
    peak = 0
    parent = psutil.Process(process.pid)
    family = [parent]
    samples = itertools.count()
    while process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            if next(samples) % 25 == 0:  # Finding the children takes far longer than a sample.
                family = [parent, *parent.children(recursive=True)]
            held = [each.memory_info() for each in family]
            peak = max(peak, sum(each.rss - each.shared for each in held))
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_BETWEEN_SAMPLES)
    return peak
