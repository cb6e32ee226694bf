"""Real JupyterLab, started as a user starts it, in a real Chromium."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from workbench.samples import sample_folder

PATIENCE_MS = 120_000
LAPTOP = {"width": 1366, "height": 860}
expect.set_options(timeout=PATIENCE_MS)


def chromium_path():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), timeout=PATIENCE_MS)
        yield browser
        browser.close()


@contextmanager
def server(home: Path):
    """Run `workbench lab` with none of the user's Jupyter settings, and yield its address and its folder."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (home / "config").mkdir(parents=True, exist_ok=True)
    config = {"LabApp": {"expose_app_in_browser": True}}
    (home / "config" / "jupyter_server_config.json").write_text(json.dumps(config))
    notices = home / "config" / "lab" / "user-settings" / "@jupyterlab" / "apputils-extension"
    notices.mkdir(parents=True)
    (notices / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    token, folder = os.urandom(16).hex(), home / "notebooks"
    places = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    environment = os.environ | {name: str(home / place) for name, place in places.items()}
    environment |= {"JUPYTER_TOKEN": token, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "workbench", "lab", "--no-browser", f"--port={port}", f"--folder={folder}"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (started := re.search(r"http://127\.0\.0\.1:\d+", (home / "log").read_text())):
            assert process.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.1)
        yield f"{started[0]}/lab/tree/1-tour.ipynb?token={token}", folder
    finally:
        process.terminate()
        process.wait()


class Window:
    """A page that remembers its errors, and stops and remembers any request to another machine."""

    def __init__(self, browser):
        self.page = page = browser.new_page(viewport=LAPTOP)
        self.faults = []
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("websocket", lambda connection: _is_local(connection.url) or self.faults.append(connection.url))
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), self._stop)

    def _stop(self, route):
        self.faults.append(f"A request to {route.request.url}")
        route.abort()


def _is_local(url):
    return urlsplit(url).hostname == "127.0.0.1"


class Lab(Window):
    def __init__(self, browser, address, folder):
        super().__init__(browser)
        self.folder = folder
        self.page.goto(address)
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        self.page.evaluate("jupyterapp.restored")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }", [name, arguments]
        )

    def show(self, code):
        """Make `code` the notebook's only cell, run it, and return the first view that it displays."""
        self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.sharedModel.deleteCellRange(0, notebook.widgets.length);
                notebook.model.sharedModel.insertCell(0, { cell_type: "code", source });
            }""",
            f"import workbench as wb\n{code}",
        )
        self.command("notebook:run-all-cells")
        assert not (failures := self.page.locator(".jp-OutputArea [data-mime-type$=stderr]").all_inner_texts()), (
            failures
        )
        return App(self.page.locator(".wb-app").first).settled()

    def sample(self, name, display="bench"):
        return self.open(sample_folder(name), display)

    def open(self, folder, display="bench"):
        return self.show(f"bench = wb.load({str(folder / 'model.onnx')!r}, {str(folder / 'inputs.npz')!r})\n{display}")

    def start(self, code):
        """Run `code` as `evaluate` does, but return once the kernel has begun."""
        self.page.evaluate(
            """code => new Promise(begun => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                kernel.requestExecute({ code }).onIOPub = ({ content }) => content.code && begun();
            })""",
            code,
        )

    def evaluate(self, code):
        """Run `code` in the notebook's kernel as another cell would, and return what it prints."""
        return self.page.evaluate(
            """async code => {
                const running = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
                let printed = "";
                running.onIOPub = ({ content }) => { printed += content.text ?? content.evalue ?? "" };
                await running.done;
                return printed.trim();
            }""",
            code,
        )


class App:
    def __init__(self, root):
        self.root = root
        self.banner, self.panel, self.page = (root.locator(f".wb-{part}") for part in ("banner", "panel", "page"))
        self.rows = root.locator(".wb-rows .wb-row")
        self.selected = root.locator(".wb-graph .wb-node.wb-selected")

    def settled(self):
        expect(self.root).to_have_attribute("aria-busy", "false")
        return self

    def tab(self, name):
        self.root.get_by_role("tab", name=name).click()

    def click(self, name):
        self.root.get_by_role("button", name=name, exact=True).click()

    def beside(self, name):
        """Return the message or the error that stands in the row of a button."""
        button = self.root.page.get_by_role("button", name=name, exact=True)
        return self.root.locator(".wb-toolbar", has=button).locator(".wb-outcome")

    def node(self, name):
        return self.root.locator(f".wb-graph .wb-node[data-name={json.dumps(name)}]")

    def find(self, text):
        search = self.root.get_by_label("Search the graph")
        search.fill(text)
        search.press("Enter")

    def code(self):
        self.tab("Python")
        return self.root.locator(".wb-code").inner_text()

    def download(self, name):
        with self.root.page.expect_download() as download:
            self.click(name)
        return download.value.path().read_text(encoding="utf-8-sig")

    def plotted(self):
        """Return the points or bars of the plot on show."""
        points = self.page.locator(".wb-plot .point")
        expect(points.first).to_be_attached()
        return points

    def click_point(self, point):
        """Plotly hears clicks on a sheet above its points, and only once it shows what is hovered over."""
        point.scroll_into_view_if_needed()
        box, mouse = point.bounding_box(), self.root.page.mouse
        mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
        expect(self.page.locator(".hovertext").first).to_be_attached()
        mouse.down()
        mouse.up()

    def row(self, text):
        """Return a row's first cell, which is in view however wide the table is."""
        return self.rows.filter(has_text=text).first.get_by_role("cell").first


IN_A_BROWSER = [pytest.mark.browser, pytest.mark.xdist_group("browser")]
