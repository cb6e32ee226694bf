"""How soon the app answers a click while a job runs, and how long its progress stands still.

python benchmarks/clicks.py ZOO [MODEL ...]

In real JupyterLab, a row of the support table is clicked five times a second. Each time runs, in the page, from the
click until the node's panel names that node, and until it holds the kernel's answer too. Clicks with no job show what
the machine's load adds.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.browser.lab import App, Lab, chromium, server

IDLE_CLICKS = 30
JOBS = {"Releases": "Judge for every release", "Accuracy": "Compare", "Precision": "Tune"}
"""The button of each tab. The first job is all Python, which is the hardest on other threads."""

CLICKING = """async (app, [least, most]) => {
    const changeIn = (element) => new Promise((done) => {
        const observer = new MutationObserver(() => done(observer.disconnect()));
        observer.observe(element, { childList: true });
    });
    const [panel, words] = [".wb-panel", ".wb-status-line > span"].map((part) => app.querySelector(part));
    const isBusy = () => app.ariaBusy === "true";
    const [start, times] = [performance.now(), []];
    let still = { text: "", ms: 0 };
    let shown = { text: words.textContent, since: start };
    const look = () => {
        const ms = performance.now() - shown.since;
        if (ms > still.ms) still = { text: shown.text, ms };
        if (words.textContent !== shown.text) shown = { text: words.textContent, since: performance.now() };
    };
    const watcher = new MutationObserver(look);
    watcher.observe(words, { childList: true });
    while (times.length < least || (isBusy() && performance.now() - start < most)) {
        await new Promise((done) => setTimeout(done, 200));
        const row = app.querySelectorAll(".wb-rows .wb-row")[times.length % 2];
        const [name, clicked] = [row.firstChild.title, performance.now()];
        row.click();
        while (panel.querySelector(".wb-name")?.textContent !== name) await changeIn(panel);
        const named = performance.now() - clicked;
        while (panel.querySelector(".wb-waiting")) await changeIn(panel);
        times.push([named, performance.now() - clicked]);
    }
    watcher.disconnect();
    return { times, still, seconds: (performance.now() - start) / 1000 };
}"""


def clicked(app: App, label: str, least: int, seconds: float) -> None:
    """Click until the job has ended, or for so many seconds, and print the times."""
    app.tab("Support")
    found = app.root.evaluate(CLICKING, [least, 1000 * seconds])
    times = np.array(found["times"])
    line = f"  {label}: {len(times)} clicks in {found['seconds']:.0f} s, at a load of {os.getloadavg()[0]:.1f}"
    if seconds:
        line += f"; “{found['still']['text']}” stood for {found['still']['ms'] / 1000:.1f} s"
    print(line)
    for what, column in zip(("named", "filled"), times.T, strict=True):
        median, high, worst = np.percentile(column, [50, 95, 100])
        spread = f"median {median:.0f} ms, 95th percentile {high:.0f}, worst {worst:.0f}"
        print(f"    {what}: {np.mean(column <= 100):.0%} within 100 ms; {spread}", flush=True)


def measure(lab: Lab, folder: Path, seconds: float) -> None:
    app = lab.open(folder)
    app.tab("Support")
    app.click("All nodes")
    clicked(app, "no job", IDLE_CLICKS, 0)
    for tab, button in JOBS.items():
        app.tab(tab)
        app.click(button)
        app.root.page.wait_for_function("document.querySelector('.wb-app').ariaBusy === 'true'")
        clicked(app, button, 1, seconds)
        app.root.locator(".wb-status-line button").dispatch_event("click")
        app.settled()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", default=["minilm", "detr"])
    parser.add_argument("--seconds", type=float, default=60, help="after which a job is cancelled")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, server(Path(home)) as found, chromium() as browser:
        lab = Lab(browser, *found)
        for name in arguments.models:
            print(name, flush=True)
            measure(lab, arguments.zoo.absolute() / name, arguments.seconds)


if __name__ == "__main__":
    os.environ["WORKBENCH_CACHE"] = "off"
    main()
