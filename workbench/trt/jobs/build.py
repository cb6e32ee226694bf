"""Building a serialized engine from one of TensorRT's networks."""

from __future__ import annotations

import time
from typing import Any

import workbench.trt.jobs.adapters  # noqa: F401
from workbench.errors import BadInput, EngineError
from workbench.network.graph import Network
from workbench.trt.engine import BuildOptions, Engine, Refusal
from workbench.trt.jobs.emit import Emitter
from workbench.trt.jobs.library import LOG, builder, trt, version
from workbench.trt.marks import origins_in


def build_network(network: Network, options: BuildOptions) -> Engine | Refusal:
    emitter = Emitter()
    try:
        emitter.emit(network)
    except EngineError as error:
        return Refusal(error.diagnostic.cause, emitter.origin)
    return build(emitter.network, options)


def build(network: Any, options: BuildOptions) -> Engine | Refusal:
    started = time.perf_counter()
    serialized = builder().build_serialized_network(network, _config(network, options))
    if serialized is None:
        cause = LOG.errors[0] if LOG.errors else "It gave no reason."
        return Refusal(f"TensorRT could not build the engine. {cause}", next(iter(origins_in(cause)), None))
    return Engine(bytes(serialized), version(), time.perf_counter() - started, tuple(dict.fromkeys(LOG.warnings)))


def _config(network: Any, options: BuildOptions) -> Any:
    config = builder().create_builder_config()
    if options.target.sm and hasattr(config, "set_compute_capability"):
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{options.target.sm}"), 0):
            raise EngineError(f"TensorRT can't build for {options.target}.")
    profile = builder().create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor and tensor.name in options.values:
            profile.set_shape_input(tensor.name, *map(list, options.values[tensor.name]))
        elif tensor.name in options.shapes:
            profile.set_shape(tensor.name, *options.shapes[tensor.name])
    if config.add_optimization_profile(profile) < 0:
        raise BadInput(f"TensorRT refused the ranges of the input shapes. {' '.join(LOG.errors[:1])}", stage="build")
    return config
