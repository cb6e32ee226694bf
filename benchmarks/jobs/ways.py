"""The process that does a job in each way, or None where the job has no such way."""

import sys

from benchmarks.jobs.catalogue import DATA

# This is the app's side in the kernel. drawing.py times the page.
CLICKING = """
from workbench.app.registry import ACTIONS
session = bench.view("app")._session()
session.jobs.wait()
for action, fields in {clicks!r}.items():
    ACTIONS[action](session, **fields).result()
    session.jobs.wait()
"""


def by_python(job, model):
    return _script(job.python, model)


def by_command(job, model):
    if job.command is None:
        return None
    name, *flags = (model.data if word == DATA else word for word in job.command)
    return [sys.executable, "-m", "workbench", name, model.path, "--inputs", model.inputs, *model.flags, *flags]


def by_app(job, model):
    if job.clicks is None:
        return None
    return _script(CLICKING.format(clicks=job.clicks), model)


def _script(code, model):
    lines = [
        "import workbench as wb",
        f"bench = wb.load({str(model.path)!r}, {str(model.inputs)!r}, **{model.options!r})",
        code.replace(repr(DATA), repr(str(model.data))),
    ]
    return [sys.executable, "-c", "\n".join(lines)]


WAYS = {"command": by_command, "python": by_python, "app": by_app}
