"""An engine's latency and the time of each of its steps, measured on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.fusion.building import operators_of
from workbench.fusion.plan import EnginePlan, with_nodes
from workbench.network.dtypes import Array
from workbench.runners.gpu import GpuRunner
from workbench.timing.profile import Profile
from workbench.timing.scopes import scopes_of
from workbench.timing.steps import step_profile
from workbench.timing.trtexec import described_steps
from workbench.trt.engine import BuildOptions
from workbench.trt.marks import origins_in

DEFAULT_RUNS = 100
_PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}


def profile_on_gpu(runner: GpuRunner, inputs: Mapping[str, Array], options: BuildOptions, runs: int) -> Profile:
    timings, built = runner.measure(inputs, options, runs), runner.engine(options).plan or EnginePlan(())
    names = list(dict.fromkeys(name for run in timings.steps for name in run))
    known = (*timings.inspected, *built.steps)
    ops, scopes = operators_of(runner.conversion.model), scopes_of(runner.conversion.model)
    nodes = list(ops)
    plan = replace(built, steps=described_steps(names, known), label=runner.source)
    plan = with_nodes(plan, lambda step: (nodes[origin] for origin in origins_in(step.metadata)), ops)
    medians = [float(np.median([run.get(name, 0.0) for run in timings.steps])) for name in names]
    latency = {name: float(np.percentile(timings.latencies, rank)) for name, rank in _PERCENTILES.items()}
    method = (
        f"Latency is the GPU's time for each of {runs:,} runs after a warm-up, without copies to or from the host. "
        "The steps' times are medians of as many runs under the profiler, which slows them."
    )
    return replace(step_profile(plan, {"ms": medians}, runner.source, scopes), notes=(method,), latency=latency)
