"""Asking NVIDIA's own parser, as trtexec would."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import onnx_ir as ir

from workbench.model import save_model
from workbench.support.files import scratch_folder
from workbench.targets.target import Target
from workbench.trt.client import WorkerDied, worker_for
from workbench.trt.engine import BuildOptions, Engine, Refusal


@contextmanager
def saved_for_parser(model: ir.Model) -> Iterator[Path]:
    with scratch_folder() as folder:
        save_model(model, path := folder / "model.onnx")
        yield path


def build_with_parser(model: ir.Model, options: BuildOptions) -> Engine | Refusal:
    worker = worker_for(options.target)
    with saved_for_parser(model) as path:
        try:
            return worker.call("parse.parse_and_build", path, options, activity="Building with NVIDIA's parser")
        except WorkerDied as crash:
            return Refusal(crash.diagnostic.cause)


def parse_refusals(model: ir.Model | Path, target: Target) -> tuple[Refusal, ...]:
    with nullcontext(model) if isinstance(model, Path) else saved_for_parser(model) as path:
        return worker_for(target).call("probe.parse_refusals", path, activity="Parsing with NVIDIA's parser")
