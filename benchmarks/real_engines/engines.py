"""Builds and runs jobs with the TensorRT that is installed, on this machine's GPU.

    python benchmarks/real_engines/engines.py PACKAGE JOBS ANSWERS [--depth parse|quick|full] [--processes N]

PACKAGE is tensorrt or tensorrt_rtx. This needs only that, NumPy and cuda-bindings, so it runs where the workbench
doesn't, as beside TensorRT 8. A job that crashes or hangs has that as its answer, and the others go on.

Classic TensorRT times its kernels, so that a build takes seconds, and longer beside others. `--depth quick` builds at
optimization level 0, which came with 8.6, and `--depth parse` builds nothing.
"""

import argparse
import lzma
import multiprocessing
import os
import pickle
import signal
import sys
import time
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "workbench"))  # The runner stands alone.

from runner.arrays import dtype_named
from runner.library import open_tensorrt

SECONDS_A_JOB = 120
FLOATS = ("FLOAT", "HALF")


def packed(arrays):
    """One NumPy can't read another's pickles."""
    return {name: (x.dtype.name, x.shape, x.tobytes()) for name, x in arrays.items()}


def unpacked(arrays):
    return {name: np.frombuffer(data, dtype_named(kind)).reshape(shape) for name, (kind, shape, data) in arrays.items()}


def read(path):
    return pickle.loads(lzma.decompress(Path(path).read_bytes()))


def write(path, content):
    Path(path).write_bytes(lzma.compress(pickle.dumps(content, 4), preset=1))


class Builder:
    def __init__(self, package, depth):
        self.depth = depth
        self.library = open_tensorrt(package)
        self.trt = self.library.trt
        self.builder = self.trt.Builder(self.library.log)
        self.runtime = self.library.new_runtime()

    def answer(self, job):
        """Return the outputs, or the step that failed with TensorRT's reason."""
        from runner.execution import Execution  # It opens CUDA, which a process must not do before it forks.

        self.library.log.clear()
        kind = "STRONGLY_TYPED" if job["pins"] is None else "EXPLICIT_BATCH"
        network = self.builder.create_network(1 << int(getattr(self.trt.NetworkDefinitionCreationFlag, kind)))
        parser = self.trt.OnnxParser(network, self.library.log)
        step = "parse"
        try:
            if not parser.parse(job["model"]):
                errors = [parser.get_error(number).desc() for number in range(parser.num_errors)]
                return {"failed": step, "reason": " ".join([*errors[:1], *self.library.log.errors[:1]])}
            if self.depth == "parse":
                return {}
            step = "build"
            feeds = unpacked(job["feeds"])
            config = self._config(network, job, feeds)
            serialized = self.library.required(self.builder.build_serialized_network(network, config), step)
            step = "run"
            with ExitStack() as resources:
                execution = Execution(self.library, self.library.load_engine(self.runtime, serialized), resources)
                return {"outputs": packed(execution(feeds))}
        except Exception as error:  # The bindings raise many kinds.
            return {"failed": step, "reason": str(error)}

    def _config(self, network, job, feeds):
        config = self.builder.create_builder_config()
        config.clear_flag(self.trt.BuilderFlag.TF32)
        if self.depth == "quick":
            config.builder_optimization_level = 0
        if hasattr(config, "set_compute_capability"):
            config.num_compute_capabilities = 1
            config.set_compute_capability(self.trt.ComputeCapability.CURRENT, 0)
        if job["pins"] is not None:
            self._pin(network, config, job["pins"])
        profile = self.builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            if tensor.name not in feeds:  # The parser puts two underscores before an input that is also an output.
                feeds[tensor.name] = feeds[tensor.name[2:]]
            given = feeds[tensor.name]
            if tensor.is_shape_tensor:
                values = [int(x) for x in given.ravel().astype(np.int64).clip(-(2**31), 2**31 - 1)]
                profile.set_shape_input(tensor.name, values, values, values)
            elif -1 in tuple(tensor.shape):
                profile.set_shape(tensor.name, *job["shapes"].get(tensor.name, [given.shape] * 3))
        config.add_optimization_profile(profile)
        return config

    def _pin(self, network, config, pins):
        """Hold a weakly typed build to the precisions that `ship` would pass to trtexec."""
        trt = self.trt
        for precision in pins["precisions"]:
            config.set_flag(getattr(trt.BuilderFlag, precision.upper()))
        if pins["layers"] or pins["outputs"] or pins["rest"]:
            config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        for layer in map(network.get_layer, range(network.num_layers)):
            results = [layer.get_output(number) for number in range(layer.num_outputs)]
            reads_a_shape = layer.num_inputs and layer.get_input(0) and layer.get_input(0).is_shape_tensor
            if layer.name in pins["layers"]:
                layer.precision = {"fp32": trt.float32, "fp16": trt.float16}[pins["layers"][layer.name]]
            elif pins["rest"] and not reads_a_shape and all(x.dtype.name in FLOATS for x in results):
                layer.precision = trt.float32
            if layer.name in pins["outputs"]:
                for number in range(layer.num_outputs):
                    layer.set_output_type(number, trt.float32)


def serve(package, depth, connection):
    builder = Builder(package, depth)
    connection.send(builder.trt.__version__)
    while True:
        job = connection.recv()
        signal.alarm(SECONDS_A_JOB)
        started = time.monotonic()
        answer = builder.answer(job)
        signal.alarm(0)
        connection.send({**answer, "seconds": time.monotonic() - started})
        if answer.get("failed") == "run":  # After some errors, every later call of CUDA in the process fails too.
            return


def answers_to(jobs, package, depth, processes, seconds):
    deadline = time.monotonic() + seconds
    waiting = list(jobs)[::-1]
    answers = {}
    busy = {}
    while (waiting or busy) and time.monotonic() < deadline:
        while len(busy) < min(processes, len(waiting)):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.Process(target=serve, args=(package, depth, theirs), daemon=True)
            process.start()
            theirs.close()
            busy[ours] = (process, "version")
        for connection in wait(busy, timeout=1):
            process, key = busy.pop(connection)
            try:
                answers[key] = connection.recv()
            except (EOFError, OSError):
                process.join()
                if "version" not in answers:
                    sys.exit(f"{package} does not start.")
                if key == "version":
                    continue
                answers[key] = {"failed": "crash", "reason": f"The process ended with the status {process.exitcode}."}
            if waiting and (key == "version" or answers[key].get("failed") not in ("run", "crash")):
                busy[connection] = (process, waiting.pop())
                connection.send(jobs[busy[connection][1]])
            else:
                process.kill()
    return answers


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", choices=("tensorrt", "tensorrt_rtx"))
    parser.add_argument("jobs", type=Path)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--depth", choices=("parse", "quick", "full"), default="full")
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop then, with the answers so far")
    arguments = parser.parse_args()
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # TensorRT-RTX ignores the builder's flag.
    jobs = read(arguments.jobs)
    answers = answers_to(jobs, arguments.package, arguments.depth, arguments.processes, arguments.seconds)
    write(arguments.answers, answers)
    print(f"{arguments.package} {answers.get('version')} answered {len(answers.keys() & jobs)} of {len(jobs)} jobs.")


if __name__ == "__main__":
    main()
