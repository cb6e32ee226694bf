"""A real Triton server on loopback, from NVIDIA's wheel, with onnxruntime in the place of its TensorRT backend.

It judges the configs, the ensembles, the batching and the types, but not profiles, shape tensors or plugins.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np

from tests.ship.device import manifest_of

INSTALLED = os.environ.get("TRITON_FOR_TESTS")
_STUB = f"python_backend_stubs/3.{sys.version_info.minor}/triton_python_backend_stub"
_TYPES = {"FP32": np.float32, "INT64": np.int64, "INT32": np.int32, "BOOL": np.bool_, "BYTES": np.object_}
_MOST_SECONDS = 120


def why_no_server():
    if not INSTALLED:
        return "TRITON_FOR_TESTS names no folder with a Triton server: see .ci/run"
    if not Path(INSTALLED, "pytriton/tritonserver", _STUB).exists():
        return f"{INSTALLED} has no Triton server for Python 3.{sys.version_info.minor}"
    return ""


class Client:
    def __init__(self, port, log):
        self._address = f"http://127.0.0.1:{port}/v2"
        self.log = log

    def ask(self, path, content=None):
        body = content and json.dumps(content).encode()
        try:
            with build_opener(ProxyHandler({})).open(f"{self._address}/{path}", body, _MOST_SECONDS) as answer:
                return json.loads(answer.read() or "{}")
        except HTTPError as error:
            raise ConnectionError(error.read().decode()) from None

    def infer(self, model, inputs):
        names = {np.dtype(kind): name for name, kind in _TYPES.items()}
        ports = [
            {"name": name, "shape": x.shape, "datatype": names[x.dtype], "data": x.ravel().tolist()}
            for name, x in inputs.items()
        ]
        outputs = self.ask(f"models/{model}/infer", {"inputs": ports})["outputs"]
        return {y["name"]: np.array(y["data"], _TYPES[y["datatype"]]).reshape(y["shape"]) for y in outputs}

    def batches(self, model):
        """How many batches of each size the model has run."""
        [stats] = self.ask(f"models/{model}/stats")["model_stats"]
        return {each["batch_size"]: each["compute_infer"]["count"] for each in stats["batch_stats"]}


def _copy_for_cpu(folder, repository):
    """Copy the models, with each stage's ONNX where build.sh puts its engine."""
    shutil.copytree(folder / "triton", repository, dirs_exist_ok=True)
    for stage in manifest_of(folder)["stages"]:
        if stage["engine"]:
            shutil.copy(folder / stage["onnx"], repository.parent / stage["engine"])
    for config in repository.glob("*/config.pbtxt"):
        config.write_text(re.sub("KIND_GPU( profile: .*?])?", "KIND_CPU", config.read_text()))


def _backends(home, server):
    python = home / "python"
    shutil.copytree(server / "backends/python", python)
    shutil.copy(server / _STUB, python)
    for name in ("tensorrt", "onnxruntime"):
        (home / name).mkdir()
        shutil.copy(Path(__file__).with_name("server_backend.py"), home / name / "model.py")
    return home


@contextmanager
def serving(script, folders, home):
    """Serve the models of all the shipped `folders` with one serve.sh."""
    server = Path(INSTALLED, "pytriton/tritonserver")
    for folder in folders:
        _copy_for_cpu(folder, home / "triton")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = [f"--backend-directory={_backends(home / 'backends', server)}", "--exit-timeout-secs=15"]
    flags += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    flags.append(f"--backend-config=python,shm-region-prefix-name=workbench_tests_{port}_")
    libraries = os.pathsep.join([sysconfig.get_config_var("LIBDIR"), f"{INSTALLED}/nvidia_pytriton.libs"])
    environment = os.environ | {"TRITONSERVER": str(server / "bin/tritonserver"), "LD_LIBRARY_PATH": libraries}
    client = Client(port, home / "log")
    with client.log.open("w") as log:
        command = ["sh", shutil.copy(script, home), *flags]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        _wait_until_ready(client, process)
        yield client
    finally:
        process.terminate()
        process.wait()


def _wait_until_ready(client, process):
    deadline = time.monotonic() + _MOST_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            client.ask("health/ready")
            return
        time.sleep(0.2)
    raise AssertionError(client.log.read_text())
