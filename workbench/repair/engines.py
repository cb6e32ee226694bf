"""Building and running a model that is cut into stages."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.conversion.conversion import Conversion
from workbench.diagnosis.bisection import tracing_to_a_node
from workbench.fusion.building import our_engine
from workbench.model import save_model
from workbench.network.dtypes import Array
from workbench.repair.chain import Chain, candidate_chains
from workbench.runners import cpu
from workbench.runners.gpu import GpuRunner, is_one_engine
from workbench.support.errors import EngineError, Unsupported
from workbench.support.files import PathLike, numbered, write_atomically
from workbench.trt.engine import BuildOptions, Engine


@dataclass(frozen=True, repr=False)
class EngineChain:
    """An engine for each stage, or None for one that stays on the host."""

    engines: tuple[Engine | None, ...]
    _chain: Chain

    def __repr__(self) -> str:
        stages = (engine or "on the host" for engine in self.engines)
        lines = [f"stage {number}: {stage}" for number, stage in enumerate(stages, 1)]
        return "\n".join([*lines, *(text for engine in self.engines if engine for text in engine.warnings)])


def single_engine(built: Engine | EngineChain) -> Engine:
    if isinstance(built, EngineChain):
        raise Unsupported(
            f"The model is cut into {len(built.engines)} stages, but this works on one engine.",
            hint="Save the stages with repair().save(path), and load the one that you want.",
            stage="build",
        )
    return built


def save_engines(built: Engine | EngineChain, path: PathLike, protect: tuple[Path, ...]) -> list[Path]:
    """A stage for the host is written as ONNX."""
    if isinstance(built, Engine):
        write_atomically(path, built.serialized, protect=protect)
        return [Path(path)]
    paths = numbered(path, len(built.engines))
    for number, engine in enumerate(built.engines):
        if engine is None:
            paths[number] = paths[number].with_suffix(".onnx")
            save_model(built._chain.stages[number].model, paths[number], protect=protect)
        else:
            write_atomically(paths[number], engine.serialized, protect=protect)
    return paths


def run_in_stages(
    conversion: Conversion, inputs: Mapping[str, Array], on_gpu: BuildOptions | None = None
) -> dict[str, Array]:
    """onnxruntime runs the stages for the host. The others run in the interpreter, or as engines built `on_gpu`."""
    *_, chain = candidate_chains(conversion)
    values = _run(chain, _convert(chain, conversion), inputs, on_gpu)
    return {value.name or "": values[value.name or ""] for value in conversion.model.graph.outputs}


def build_engines(
    conversion: Conversion, inputs: Mapping[str, Array], options: BuildOptions, timeout: float
) -> Engine | EngineChain:
    """One engine if TensorRT builds the model whole."""
    if is_one_engine(conversion):
        with tracing_to_a_node(conversion, options, timeout):
            return our_engine(conversion, options, timeout)
    failure = None
    for chain in candidate_chains(conversion):
        stages = _convert(chain, conversion)
        values = _run(chain, stages, inputs) if len(stages) > 1 else dict(inputs)
        try:
            engines = tuple(
                None if stage is None else _build(stage, chain, number, values, options, timeout)
                for number, stage in enumerate(stages)
            )
        except EngineError as error:
            failure = error
            continue
        return engines[0] if len(engines) == 1 and engines[0] else EngineChain(engines, chain)
    assert failure is not None
    raise failure


def _convert(chain: Chain, whole: Conversion) -> list[Conversion | None]:
    return [None if stage.on_host else Conversion(stage.model, whole.target) for stage in chain.stages]


def _run(
    chain: Chain, stages: list[Conversion | None], inputs: Mapping[str, Array], on_gpu: BuildOptions | None = None
) -> dict[str, Array]:
    def run_stage(number: int, feeds: dict[str, Array]) -> dict[str, Array]:
        if (stage := stages[number]) is None:
            from workbench.model.reference import run_reference  # Loads onnxruntime.

            return run_reference(chain.stages[number].model, feeds)
        if on_gpu is not None:
            return GpuRunner(stage, tf32=on_gpu.tf32).run(feeds, chain.options(number, feeds, on_gpu, roomy=False))
        return cpu.run(stage.network, feeds, stage.location)

    return chain.run(inputs, run_stage)


def _build(
    stage: Conversion, chain: Chain, number: int, values: Mapping[str, Array], whole: BuildOptions, timeout: float
) -> Engine:
    *hopeful, options = chain.profiles(number, values, whole)
    for roomy in hopeful:
        with suppress(EngineError):
            return _with_ranges(our_engine(stage, roomy, timeout), chain.handed_ranges(number, roomy))
    return _with_ranges(our_engine(stage, options, timeout), chain.handed_ranges(number, options))


def _with_ranges(engine: Engine, ranges: list[str]) -> Engine:
    return replace(engine, warnings=(*engine.warnings, *ranges))
