"""An engine's latency and the time of each of its steps, measured on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.fusion.schedule import EnginePlan, with_nodes
from workbench.fusion.variant import Variant
from workbench.model.scopes import scopes_of
from workbench.network.dtypes import Array
from workbench.runners.gpu import GpuRunner
from workbench.support.wording import counted
from workbench.timing.profile import Profile
from workbench.timing.steps import step_profile
from workbench.timing.trtexec import described_steps
from workbench.trt.engine import BuildOptions
from workbench.trt.marks import origins_in

DEFAULT_RUNS = 100
_PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}


def profile_on_gpu(
    runner: GpuRunner, variant: Variant, inputs: Mapping[str, Array], options: BuildOptions, runs: int
) -> Profile:
    timings, built = runner.measure(inputs, options, runs), runner.engine(options).plan or EnginePlan(())
    names = list(dict.fromkeys(name for run in timings.steps for name in run))
    known = (*timings.inspected, *built.steps)
    nodes = [step.node for step in variant.conversion.steps]
    source = f"{variant.labelled('the engine')} of {runner.source}"
    plan = replace(built, steps=described_steps(names, known), label=source)
    plan = with_nodes(plan, lambda step: (nodes[origin] for origin in origins_in(step.metadata)), {})
    medians = [float(np.median([run.get(name, 0.0) for run in timings.steps])) for name in names]
    latency = {name: float(np.percentile(timings.latencies, rank)) for name, rank in _PERCENTILES.items()}
    method = (
        f"Latency is the GPU's time in {counted(runs, 'run')} after a warm-up, without copies to or from the host. "
        "The steps' times are medians of as many runs under the profiler, which slows them."
    )
    profile = step_profile(variant.in_original_terms(plan), {"ms": medians}, source, scopes_of(variant.original))
    return replace(profile, notes=(method,), latency=latency)
