"""Running a shipped folder's scripts as a user does, against the stand-in for trtexec."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats

DEVICE_PYTHON = os.environ.get("DEVICE_PYTHON", sys.executable)
"""It runs the shipped scripts, and may be a Python 3.8 with NumPy and onnxruntime."""

_SMALL = """
g (float[batch, 8] x) => (float[batch, 8] y) {
    first = MatMul(x, w)
    bent = Tanh(first)
    second = MatMul(bent, v)
    y = Softmax(second)
}
"""


def small(target, **options):
    model = parsed(_SMALL, opset=17, constants={"w": floats(8, 8, seed=1) / 3, "v": floats(8, 8, seed=2) / 3})
    return wb.load(model, {"x": floats(2, 8)}, max_shapes="batch=16", target=target, **options)


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class Device:
    def __init__(self, folder, release, python=DEVICE_PYTHON):
        self.folder, self.python = folder, python
        self._scratch = Path(tempfile.mkdtemp(dir=folder.parent))
        tool = self._scratch / "trtexec"
        script = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))])
        tool.write_text(f'#!/bin/sh\nexec {script} "$@"\n')
        tool.chmod(0o755)
        self._environment = os.environ | {"TRTEXEC": str(tool), "RELEASE": release, "SCRATCH": str(self._scratch)}

    def build(self, *arguments):
        """The options that trtexec got, for each engine."""
        done = self._run(["sh", self.folder / "build.sh", *arguments], {})
        assert done.returncode == 0, done.stdout + done.stderr
        calls = map(json.loads, (self._scratch / "calls").read_text().splitlines())
        return [dict(word.removeprefix("--").partition("=")[::2] for word in call) for call in calls]

    def check(self, *arguments, **environment):
        return self._run([self.python, "-I", self.folder / "check.py", *arguments], environment)

    def result(self, *arguments, **environment):
        done = self.check(*arguments, **environment)
        assert not done.stderr
        run = wb.read_run(self.folder / "device-run.json")
        assert done.returncode == (not run.passed) and run.verdict.upper() in done.stdout
        return run

    def _run(self, command, environment):
        return subprocess.run(
            command, env=self._environment | environment, cwd=self._scratch, capture_output=True, text=True
        )
