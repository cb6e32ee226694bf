"""The app without a browser: what the page would ask for, and what it would be shown."""

import json

import workbench as wb
from workbench.app.registry import ACTIONS
from workbench.app.session import described
from workbench.samples import sample_folder


def sample(name, **options):
    return wb.load(sample_folder(name) / "model.onnx", sample_folder(name) / "inputs.npz", **options)


def session_of(bench):
    """Return the app's session, as it is after a cell."""
    session = bench.view("app")._session()
    session.jobs.wait()
    return session


def click(session, action, **parameters):
    """Return the topics after a click, with the `message` or the `error` that stands beside its button."""
    job = ACTIONS[action](session, **parameters)
    session.jobs.wait()
    json.dumps(session.topics, allow_nan=False)
    error = job.exception()
    return session.topics | {"message": None if error else job.result(), "error": error and described(error)}


def reopened(session, **changes):
    return click(session, "open_model", **session.topics["model"]["settings"] | changes)


def words(result):
    return " ".join(finding["text"] for finding in result["findings"])


def pasted(session, **variables):
    """Return the variables after the python tab's code has run."""
    exec("\n".join(session.topics["code"]), variables)
    return variables
