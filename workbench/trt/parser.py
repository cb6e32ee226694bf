"""Asking NVIDIA's own parser, as trtexec would."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from workbench.model import save_model
from workbench.model.digest import digest_of_model
from workbench.model.external import is_large
from workbench.model.saving import with_links
from workbench.support.files import scratch_folder
from workbench.support.notes import distinct
from workbench.targets.target import Target
from workbench.trt import answers
from workbench.trt.client import Worker, WorkerDied, builder_of, worker_for
from workbench.trt.engine import BUILT_APART, INCONSISTENT_PROFILE, BuildOptions, Engine, Refusal
from workbench.trt.listing import Listing


@contextmanager
def saved_for_parser(model: ir.Model, target: Target) -> Iterator[Path]:
    # Only RTX's parser is known to follow links, and on Windows it takes a privilege to make one.
    may_link = builder_of(target).library == "rtx" and sys.platform != "win32"
    with scratch_folder() as folder:
        path = folder / "model.onnx"
        save_model(with_links(model, folder) if may_link else model, path)
        yield path


@contextmanager
def _as_file(model: ir.Model | Path, target: Target) -> Iterator[Path]:
    if isinstance(model, Path):
        yield model
    else:
        with saved_for_parser(model, target) as path:
            yield path


def build_with_parser(
    model: ir.Model, options: BuildOptions, file: Path | None = None, *, keep: bool = False
) -> Engine | Refusal:
    """Build `model` as trtexec would. A crash or a timeout counts as a refusal.

    `file` is built instead of a copy, if `model` was loaded from one. Only with `keep` is the engine sent back.
    """
    inputs = [value.name or "" for value in model.graph.inputs]
    saves_memory = not (keep or options.detailed) and is_large(model)
    with _as_file(file or model, options.target) as path:
        build = partial(_build_file, path, inputs, keep=keep)
        if saves_memory and options.more_shapes:
            return _profile_by_profile(build, options)
        return build(options)


def _build_file(path: Path, inputs: list[str], options: BuildOptions, *, keep: bool) -> Engine | Refusal:
    worker = options.worker
    question = (options.only_of(inputs), inputs, keep)
    ask = partial(_parse_and_build, worker, path, *question)
    try:
        return answers.answer(worker, _parse_and_build.__name__, question, ask, partial(digest_of_model, path))
    except WorkerDied as death:
        return Refusal.of_death(death)


def _profile_by_profile(build: Callable[[BuildOptions], Engine | Refusal], options: BuildOptions) -> Engine | Refusal:
    """Build an engine for each profile, since the builder holds its copies of the weights once for each."""
    engines = []
    for number, shapes in enumerate(options.profiles):
        result = consistent(build(options.with_profiles([shapes])))
        if isinstance(result, Refusal):
            return replace(result, cause=f"With profile {number} alone: {result.cause}") if number else result
        engines.append(result)
    warnings = distinct(note for engine in engines for note in engine.warnings)
    largest = max(engines, key=lambda engine: engine.memory[1] or 0)
    return replace(largest, seconds=sum(engine.seconds for engine in engines), warnings=(*warnings, BUILT_APART))


def consistent(answer: Engine | Refusal) -> Engine | Refusal:
    """Turn an engine that can't run at an end of its profile into a refusal. TensorRT only warns of that."""
    if isinstance(answer, Engine):
        for note in answer.warnings:
            if note.code == INCONSISTENT_PROFILE:
                return Refusal(f"The engine can't run at an end of its range. {note}")
    return answer


def parse_refusals(model: ir.Model | Path, target: Target) -> tuple[Refusal, ...]:
    """Return the errors of NVIDIA's parser, which are none if it takes the model. Nothing is built."""
    with _as_file(model, target) as path:
        ask = partial(_parse_refusals, target, path)
        return answers.answer(worker_for(target), _parse_refusals.__name__, (), ask, partial(digest_of_model, path))


def load_plugins(target: Target, libraries: Sequence[str]) -> None:
    """Load shared libraries of plugins into the worker, whose answers are not cached from then on."""
    worker_for(target).call("probe.load_plugins", libraries, activity="Loading plugins")


def read_parsed(target: Target, model: Path, outputs: Mapping[str, Sequence[str]]) -> Listing | Refusal:
    """Return the network that NVIDIA's parser makes. `outputs` holds the names of each node's outputs."""
    return worker_for(target).call(
        "readback.read_parsed", model, outputs, activity="Reading the network of NVIDIA's parser"
    )


def _parse_and_build(
    worker: Worker, model: bytes | Path, options: BuildOptions, inputs: Collection[str] | None, keep: bool
) -> Engine | Refusal:
    return worker.call("parse.parse_and_build", model, options, inputs, keep, activity="Building with NVIDIA's parser")


def _parse_refusals(target: Target, model: bytes | Path) -> tuple[Refusal, ...]:
    return worker_for(target).call("probe.parse_refusals", model, activity="Parsing with NVIDIA's parser")
