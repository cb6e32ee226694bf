"""The app as one HTML file that needs neither a kernel nor a network."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import tempfile
from html import escape
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from workbench.app import (
    actions,  # noqa: F401
    assets,
    disk,
)
from workbench.app.bench import Bench
from workbench.app.code import call_code
from workbench.app.findings import finding
from workbench.app.registry import PRESENTERS, job
from workbench.app.session import RESULTS, Session
from workbench.app.verdict import summary
from workbench.compile.loaded import Loaded
from workbench.core.current import Current
from workbench.support.calls import JobCall
from workbench.support.errors import Cancelled, WorkbenchError
from workbench.support.files import PathLike, write_atomically

_MOST_NODES_DETAILED = 10_000
_ONLY_NAMES_AND_FIGURES = {"nodes", "edges", "rows", "figures", "overlays", "groups"}
_FOLDER_OF_SOURCE = re.compile(r"^(?P<module>[^\\/]*, )?.*[\\/]")
_NO_SCRIPT = (
    "This is only a summary, since the report's script has not run. In JupyterLab, click “Trust HTML” above the page. "
    "Or open the file in a browser."
)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data: blob:">
<title>{title}: conversion report</title>
<style>
{style}
:root {{ color-scheme: light dark; }}
body {{ margin: 16px; font-family: system-ui, sans-serif; }}
body:has(> .wb-app) {{ margin: 0; }}
body > .wb-app {{ height: 100vh; border: 0; border-radius: 0; resize: none; }}
@media (prefers-color-scheme: dark) {{
  :root {{
    --wb-own-paper: #1b1d21; --wb-own-panel: #2f333a; --wb-own-ink: #e8eaed; --wb-own-muted: #9ba3ad;
    --wb-own-line: #555b64;
  }}
}}
</style>
<body>
<p><b>{no_script}</b></p>
{summary}
<script id="data" type="application/json">{data}</script>
<script>{library}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def write_report(bench: Bench, current: Current, path: PathLike, shown: Session | None, *, measure: bool) -> None:
    """Write a report with the results of the app that is `shown`, if one is, and of the user's own calls.

    A measurement that fails leaves its error in the report, which is most wanted when something is wrong.
    """
    session = Session(bench, current)
    session.check()
    session.show_calls()
    if shown:
        session.publish(**shown.clicked_results())
        if "verdict" in shown.kept and shown.is_current:
            session.kept.setdefault("verdict", shown.kept["verdict"])
            session.check()
    if measure:
        for method in ("compare", "profile", "build"):
            _measure(session, method)
    _write_page(session, path)


def _measure(session: Session, method: str) -> None:
    """Show the result of one of the workbench's methods, unless its topic has one already."""
    topic, show = PRESENTERS[f"bench.{method}"]
    if session.topics[topic] is not None:
        return
    try:
        result = getattr(session.bench, method)()
        show(session, JobCall(f"bench.{method}", (), {}, result))
    except Cancelled:
        raise
    except WorkbenchError as error:
        session.publish(**{topic: {"findings": [finding(str(error), tone="blocked")], "figures": []}})


def _without_paths(content: Any, folders: re.Pattern[str], key: str = "") -> Any:
    """Take the folders out of findings and of the exporter's record of its source. Names look like paths, and stay."""
    if isinstance(content, dict):
        return {name: _without_paths(each, folders, name) for name, each in content.items()}
    if isinstance(content, list | tuple) and key not in _ONLY_NAMES_AND_FIGURES:
        return [_without_paths(each, folders, key) for each in content]
    if isinstance(content, str) and key == "source":
        return _FOLDER_OF_SOURCE.sub(r"\g<module>", content)
    return folders.sub("", content) if isinstance(content, str) and key == "text" else content


def _folders(loaded: Loaded) -> re.Pattern[str]:
    known = {Path.cwd(), Path.home(), Path(tempfile.gettempdir()), *(file.absolute().parent for file in loaded.files)}
    spelled = sorted((re.escape(f"{folder}{os.sep}") for folder in known if folder.name), key=len, reverse=True)
    return re.compile(rf"(?<![\w/])(?:{'|'.join(spelled)})")


def _write_page(session: Session, path: PathLike) -> None:
    """Write the page. It names none of the author's folders, and holds only statistics of the weights."""
    folders = _folders(session.setup.loaded)
    model = session.topics["model"]
    topics = {topic: session.topics[topic] for topic in RESULTS}
    topics["model"] = {key: model[key] for key in ("name", "about", "inputs", "outputs", "notes", "state")}
    topics = _without_paths(topics, folders)
    topics["model"]["serial"] = 1
    nodes = topics["graph"]["nodes"] if topics["graph"] else []
    detailed = [node for node in nodes if len(nodes) <= _MOST_NODES_DETAILED or node.get("status") != "native"]
    details = [[node["key"], _without_paths(session.detail(node["key"]), folders)] for node in detailed]
    has_plots = any(topics[topic] and topics[topic].get("figures") for topic in RESULTS)
    scripts = {"library": get_plotlyjs() if has_plots else "", "script": assets.bundled("report.js")}
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts.values())
    page = _PAGE.format(
        hashes=" ".join(f"'sha256-{digest}'" for digest in digests),
        title=escape(topics["model"]["name"]),
        style=assets.bundled("app.css"),
        no_script=_NO_SCRIPT,
        summary=summary(topics)["text/html"],
        # With no "<" left, no name can end the script element.
        data=json.dumps({"state": topics, "details": details}, separators=(",", ":")).replace("<", "\\u003c"),
        **scripts,
    )
    write_atomically(path, page.encode(errors="replace"), protect=session.setup.loaded.files)


@job("report")
def save_report(session: Session, path: str) -> str:
    write_report(session.bench, session.current, disk.unused(path), session, measure=False)
    return session.wrote([path], call_code("bench.report", path, measure=False))
