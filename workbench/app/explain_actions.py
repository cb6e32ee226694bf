"""The clicks of the log view: explaining a log of trtexec, and taking on its setup."""

from __future__ import annotations

from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.app.code import Code, call_code
from workbench.app.findings import finding, note_findings
from workbench.app.graph_data import Json
from workbench.app.model_actions import open_model
from workbench.app.registry import answer, job
from workbench.app.session import Session
from workbench.app.settings import GIVEN_IN_PYTHON, profile_texts
from workbench.check.verdict.blockers import UNFIXED
from workbench.support.errors import BadInput

if TYPE_CHECKING:
    from workbench.logs.explaining import Explanation

_OUTCOME_TONES = {"passed": "plain", "failed": "blocked", "unknown": "fixable"}
_LONGEST_LOG_IN_CODE = 2000


@job("log")
def explain_log(session: Session, text: str, path: str, with_model: bool) -> None:
    """Explain the pasted `text`, or else the file at `path`."""
    from workbench.logs.explaining import explain

    session.publish(log=None)
    if not (text.strip() or path.strip()):
        raise BadInput("There is no log.", hint="Paste trtexec's output, or choose a file that holds it.")
    log = text.encode(errors="replace") if text.strip() else Path(path.strip())
    result = explain(log, session.setup.loaded.exported if with_model else None)
    session.kept["log"] = result.options
    session.record(_code(text if text.strip() else path.strip(), session, with_model=with_model))
    session.publish(log={"findings": _findings(result), "figures": []})


@answer
def use_log_setup(session: Session) -> Future[str | None]:
    """Load the open model again, for the release, the GPU and the shapes of the log."""
    options = session.kept.get("log")
    if options is None:
        raise BadInput("No log has been explained for this model.", hint="Explain it again first.")
    settings = dict(session.topics["model"]["settings"])
    settings["target"] = options.get("target", settings["target"])
    ends = {name: shapes for name, shapes in options.items() if name.endswith("_shapes")}
    if ends or "profiles" in options:
        profiles = profile_texts(session.setup.loaded, options.get("profiles", [ends]))
        settings |= {"profiles": profiles, "inputs": "", "dynamic_batch": ""}
    if "size_ranges" in options:
        settings["size_ranges"] = repr(options["size_ranges"])
    return open_model(session, **settings)


def _code(log: str, session: Session, *, with_model: bool) -> str:
    """Return the call as Python, or as a comment if the log is too long to repeat or the model has no file."""
    arguments = [log if len(log) <= _LONGEST_LOG_IN_CODE else Code("...")]
    if with_model:
        model = session.topics["model"]["settings"]["model"]
        arguments.append(Code("...") if model == GIVEN_IN_PYTHON else model)
    line = call_code("wb.explain", *arguments)
    return f"# {line}" if any(isinstance(each, Code) for each in arguments) else line


def _findings(result: Explanation) -> list[Json]:
    findings = [finding(result.headline, result.nodes, _OUTCOME_TONES[result.outcome]), *note_findings(result.notes)]
    if result.flags:
        findings.append(finding(f"Flags: {result.flag_line}"))
    if result.verdict is None:
        return findings
    findings.append(finding(result.verdict_line, tone="plain"))
    for blocker in result.verdict.blockers:
        tone = "blocked" if blocker.status in UNFIXED else "fixable"
        findings.append(finding(f"{blocker.op}: {blocker.reason} {blocker.fix}", blocker.nodes, tone))
    return findings + note_findings(result.verdict.notes)
