"""The engine and the plan of a conversion, by our importers or by NVIDIA's parser."""

from __future__ import annotations

from dataclasses import replace

from workbench.conversion.conversion import Conversion
from workbench.conversion.workspace import ORIGIN
from workbench.fusion.schedule import EnginePlan, with_nodes
from workbench.fusion.variant import Variant, operators_of
from workbench.repair.mended import mended_model
from workbench.support.errors import EngineError
from workbench.trt.client import DEFAULT_TIMEOUT_SECONDS
from workbench.trt.engine import BuildOptions, Engine, Refusal, build_engine
from workbench.trt.nvidia import build_with_parser


def our_engine(conversion: Conversion, options: BuildOptions, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Engine:
    return build_engine(conversion.network, options, conversion.location, timeout, ops=operators_of(conversion.model))


def parser_engine(conversion: Conversion, options: BuildOptions) -> Engine:
    """NVIDIA's parser gets the model as the rewrites have left it."""
    model = mended_model(conversion).model
    engine = build_with_parser(model, options)
    if isinstance(engine, Refusal):
        raise EngineError(f"NVIDIA's parser makes no engine of the model. {engine.cause}", stage=engine.stage)
    if engine.plan is None:
        return engine
    origins = {node.name: node.meta.get(ORIGIN, node.name) for node in model.graph}
    ops = operators_of(conversion.model)
    return replace(engine, plan=with_nodes(engine.plan, lambda step: (origins.get(n, n) for n in step.nodes), ops))


def variant_plan(variant: Variant, options: BuildOptions, *, parser: bool = False) -> EnginePlan:
    engine = (parser_engine if parser else our_engine)(variant.conversion, options)
    label = variant.labelled("NVIDIA's parser" if parser else "the workbench")
    return variant.in_original_terms(plan_of(engine, label))


def plan_of(engine: Engine, label: str) -> EnginePlan:
    if engine.plan is None:
        raise EngineError(
            f"There is no plan: {engine.library} built the engine, but its log lists no steps in a form that we read.",
            hint="The engine is sound. On a GPU, trtexec's --exportLayerInfo describes it for read_profile.",
        )
    return replace(engine.plan, label=label)
