"""Each sample in each precision: accuracy, budgets and times. What needs no GPU comes first in every test."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.gpu.measuring import PRECISIONS, RUNS, TOLERANCES, relative_error, sample
from tests.oracles import program_in
from workbench.compile.stage_ranges import stage_options
from workbench.devices.builders import build_from_layers, build_from_onnx
from workbench.devices.interpreter import stage_feeds
from workbench.samples import SAMPLES
from workbench.trt import running

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("name", SAMPLES)]

BUDGETS = {"fp16": (0.001, 0.01), "int8": (0.01, 0.1)}

opened = cache(sample)


@cache
def plan_of(name, precision):
    """A loose budget lowers all but the nodes that would ruin the result, such as an overflowing mask."""
    return None if precision == "fp32" else opened(name).tune(precision, budget=BUDGETS[precision][-1]).plan


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_emulation_predicts_the_engine(gpu, figures, name, precision):
    bench, plan = opened(name), plan_of(name, precision)
    exact, emulated = bench.run(), bench.run(precision=plan)
    figures(emulation_against_fp32=relative_error(emulated, exact))
    real = bench.run(precision=plan, device=gpu)
    figures(engine_against_fp32=relative_error(real, exact), engine_against_emulation=relative_error(real, emulated))
    assert relative_error(real, emulated) < TOLERANCES[precision]


@pytest.mark.parametrize(("precision", "budget"), [(each, budget) for each in BUDGETS for budget in BUDGETS[each]])
def test_they_agree_on_a_budget(gpu, figures, name, precision, budget):
    bench = opened(name)
    tuning = bench.tune(precision, budget=budget)
    figures(share=tuning.share, emulated_error=tuning.error, emulation_meets_it=tuning.met)
    error = relative_error(bench.run(precision=tuning.plan, device=gpu), bench.run())
    figures(engine_error=error, engine_meets_it=error <= budget)
    assert (error <= budget) == tuning.met


@pytest.mark.parametrize("precision", PRECISIONS)
def test_latency_beside_that_of_nvidias_parser(card, figures, name, precision):
    """Times are recorded, not asserted: the test is that both engines compute the same."""
    bench, pairs = opened(name), []
    program = program_in(bench, plan_of(name, precision))
    for stage, feeds in stage_feeds(program, bench.inputs):
        options = stage_options(program, stage, feeds, program.options, widen=False)
        options = replace(options, for_this_gpu=bool(card), tf32=False)
        pairs.append((options, [build_from_layers(stage, options), build_from_onnx(stage, options, keep=True)], feeds))
    figures(engines_built=2 * len(pairs))
    times, errors = np.zeros(2), []
    for options, engines, feeds in pairs:
        times += [
            np.median(running.measure(options.worker, engine.serialized, feeds, RUNS).latencies) for engine in engines
        ]
        errors.append(relative_error(*(running.run(options.worker, engine.serialized, feeds) for engine in engines)))
    figures(ours_ms=times[0], parser_ms=times[1], ratio=times[0] / times[1], difference=max(errors))
    assert max(errors) < TOLERANCES[precision]
