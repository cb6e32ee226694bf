"""How long the app takes to answer in real JupyterLab: on piper, on detr and on a chain of 50,000 nodes.

python -m benchmarks.jobs.drawing ZOO [--netron PYTHON]

Each figure runs, in the page, from a click to the frame that shows its result. `--netron` names an interpreter with
the package netron, which is then timed drawing piper in the same browser.
"""

import argparse
import os
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import onnx

from benchmarks.jobs.models import chain
from tests.browser.lab import App, Lab, Window, chromium, server

CHAIN_NODES = 50_000
REPEATS = 9

# Two frames, since the first callback comes before the paint.
PAINTED = "const painted = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));"
UNTIL = "const until = async (test) => { while (!test()) await new Promise(requestAnimationFrame) };"
FIRST_PAINT = f"""() => {{
    {PAINTED} {UNTIL}
    document.querySelector(".wb-app").dataset.old = "";
    window.firstPaint = (async () => {{
        await until(() => document.querySelector(".wb-app:not([data-old])"));
        const start = performance.now();
        await until(() => document.querySelector(".wb-app:not([data-old]) .wb-graph .wb-node"));
        await painted();
        return performance.now() - start;
    }})();
}}"""
TIMED = f"""async (target, [value, watched]) => {{
    {PAINTED} {UNTIL}
    const read = () => document.querySelector(watched)?.textContent;
    const event = target.matches("select") ? new Event("change") : new KeyboardEvent("keydown", {{ key: "Enter" }});
    const [before, start] = [read(), performance.now()];
    if (value === null) target.click();
    else Object.assign(target, {{ value }}).dispatchEvent(event);
    await until(() => read() && read() !== before);
    await painted();
    return performance.now() - start;
}}"""


def measure(lab: Lab, path: Path) -> dict[str, list[float]]:
    lab.show(f"bench = wb.load({str(path)!r})\nbench")
    # A made-up figure for each node, since only the drawing is timed.
    lab.evaluate(
        "from workbench.app import result_data\n"
        "values = {node: 1.0 + n % 97 for n, node in enumerate(bench.support().node)}\n"
        "result = {'findings': [], 'figures': [], 'overlays': [result_data.overlay('time', values, adds=True)]}\n"
        "bench._views.session.publish(timing=result)"
    )
    times: dict[str, list[float]] = {"graph": []}
    for _ in range(3):
        lab.page.evaluate(FIRST_PAINT)
        app = lab.show("bench")
        times["graph"].append(lab.page.evaluate("firstPaint"))
    app.tab("Steps")
    step = app.root.get_by_role("button", name="Step", exact=True)
    times["step"] = [step.evaluate(TIMED, [None, ".wb-panel .wb-name"]) for _ in range(REPEATS)]
    app.tab("Graph")
    names = [node.name for node in onnx.load(path).graph.node if node.op_type in ("Conv", "MatMul", "Tanh")]
    far_apart = names[len(names) // 20 :: len(names) // REPEATS][:REPEATS]
    search, colours = app.root.get_by_label("Search the graph"), app.root.get_by_label("Colour by")
    times["selection"] = [search.evaluate(TIMED, [name, ".wb-panel .wb-name"]) for name in far_apart]
    turns = (("time", "status")[turn % 2] for turn in range(REPEATS))
    times["recolouring"] = [colours.evaluate(TIMED, [name, ".wb-graph .wb-legend"]) for name in turns]
    times["fit"] = [fit(app)]
    return times


def fit(app: App) -> float:
    return (
        app.root.locator(".wb-graph")
        .get_by_role("button", name="Fit")
        .evaluate(
            f"async (button) => {{ {PAINTED} const start = performance.now(); button.click(); await painted();"
            "return performance.now() - start }"
        )
    )


def netron_ms(browser, python: str, path: Path) -> float:
    """Time Netron from its warning that the graph is large, by which time it has read the model, to the graph."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    start_server = f"netron.start({str(path)!r}, ('127.0.0.1', {port}), browse=False)"
    code = f"import netron; {start_server}; print(flush=True); netron.wait()"
    with subprocess.Popen([python, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            page = Window(browser).page
            page.goto(f"http://127.0.0.1:{port}")
            start, confirm = time.perf_counter(), page.locator("#message-button")
            drawn = page.locator("body.default .graph-node").first
            while not drawn.is_visible():
                confirm.or_(drawn).locator("visible=true").first.wait_for(timeout=600_000)
                if confirm.is_visible():
                    start = time.perf_counter()
                    confirm.click()
            return 1000 * (time.perf_counter() - start)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--netron", metavar="PYTHON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, server(Path(home)) as found, chromium() as browser:
        lab = Lab(browser, *found)
        models = {name: arguments.zoo.absolute() / name / "model.onnx" for name in ("piper", "detr")}
        medians = {}
        for name, path in (models | {"chain": chain(Path(home), CHAIN_NODES).path}).items():
            times = measure(lab, path)
            medians[name] = {what: statistics.median(values) for what, values in times.items()}
            figures = (f"{what} {medians[name][what]:.0f} (worst {max(values):.0f})" for what, values in times.items())
            print(f"{name}, median ms: {', '.join(figures)}", flush=True)
        if arguments.netron:
            peer = netron_ms(browser, arguments.netron, models["piper"])
            print(f"Netron draws piper in {peer:.0f} ms, {peer / medians['piper']['graph']:.0f} times as long.")


if __name__ == "__main__":
    os.environ["WORKBENCH_CACHE"] = "off"
    main()
