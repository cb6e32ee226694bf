// The whole app, or one of its views.

import { button, fill, html } from "./dom.js";
import { endsView } from "./ends.js";
import { logView } from "./explain.js";
import { GraphView } from "./graph.js";
import { accuracyView, engineView, timingView } from "./labs.js";
import { statusBar } from "./outcomes.js";
import { nodePanel } from "./panel.js";
import { STAGES } from "./path.js";
import { picker } from "./picker.js";
import { precisionView } from "./precision.js";
import { releasesView } from "./releases.js";
import { shipView } from "./ship.js";
import { LayersView, stepControls } from "./stepper.js";
import { supportView } from "./support.js";
import { banner, verdictView } from "./verdict.js";

/** @import { Store } from "./store.js" */

/** @type {Record<string, (store: Store) => HTMLElement>} */
const PAGES = {
  model: picker,
  ends: endsView,
  log: logView,
  verdict: verdictView,
  support: supportView,
  releases: releasesView,
  accuracy: accuracyView,
  timing: timingView,
  engine: engineView,
  precision: precisionView,
  ship: shipView,
  python: codeView,
};
/** @type {Record<string, string>} */
const COLOUR_OF_TAB = {
  model: "status",
  log: "status",
  verdict: "status",
  support: "runs on",
  releases: "status",
  steps: "status",
  accuracy: "error",
  timing: "time",
  engine: "status",
  precision: "precision",
  ship: "device time",
};

/** @param {Store} store */
function codeView(store) {
  const code = html("pre.code");
  store.watch(["code"], (state) => fill(code, state.code.join("\n")));
  const copy = button("Copy", () => navigator.clipboard?.writeText(code.textContent ?? ""));
  return html(
    "section.python",
    html(
      "div.toolbar",
      html("span.muted", "What was clicked, and what cells did, as Python."),
      html("span.spacer"),
      copy,
    ),
    code,
  );
}

/** @param {Store} store */
function replacedNotice(store) {
  const element = html("div.notice", { "data-tone": "fixable", role: "status" });
  store.watch(["replaced"], ({ replaced }) => {
    element.hidden = !replaced;
    const name = () => html("code", replaced);
    fill(
      element,
      name(),
      " holds another workbench now, and this app shows the earlier one. To see the new one, run ",
      name(),
      " in a cell.",
    );
  });
  return element;
}

/**
 * @param {Store} store
 * @param {HTMLElement} root
 */
function titleBar(store, root) {
  const about = html("span.about");
  store.watch(["model"], ({ model }) =>
    fill(about, model && [html("b", model.name), " ", html("span.muted", model.about)]),
  );
  const fullScreen = () => (document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen());
  return html("header.title", about, store.live && tabButton(store, "python"), button("Full screen", fullScreen));
}

/**
 * @param {Store} store
 * @param {string} name
 */
function tabButton(store, name) {
  const element = button(name[0].toUpperCase() + name.slice(1), () => store.update({ tab: name }), { role: "tab" });
  store.watch(["tab"], ({ tab }) => element.setAttribute("aria-selected", String(name === tab)));
  return element;
}

/**
 * A report has only the tabs that hold something.
 * @param {Store} store
 */
function stageTabs(store) {
  const filled = new Map(Object.entries(store.state));
  const isOffered = (/** @type {string} */ tab) =>
    store.live || tab === "steps" || (tab !== "model" && filled.get(tab));
  const stages = Object.entries(STAGES).filter(([, tabs]) => tabs.some(isOffered));
  const stage = (/** @type {[string, string[]]} */ [name, tabs], /** @type {number} */ index) =>
    html(
      "div.tabs",
      html("span", `${index + 1} ${name}`),
      html(
        "div",
        tabs.filter(isOffered).map((tab) => tabButton(store, tab)),
      ),
    );
  return html("nav", { role: "tablist" }, stages.map(stage));
}

/**
 * @param {Store} store
 * @param {string} view
 */
function workArea(store, view) {
  const page = html("div.page");
  const graph = ["app", "graph", "steps"].includes(view) ? new GraphView(store) : null;
  const layers = ["app", "steps"].includes(view) ? new LayersView(store) : null;
  const body = html(
    "div.body",
    page,
    layers && stepControls(store),
    graph?.element,
    layers?.element,
    !["model", "python"].includes(view) && nodePanel(store),
  );
  const pages = new Map();
  store.watch(["tab"], ({ tab }) => {
    if (PAGES[tab] && !pages.has(tab)) pages.set(tab, PAGES[tab](store));
    fill(page, pages.get(tab));
    body.classList.toggle("wb-beside-result", Boolean(page.querySelector(".wb-result")));
    if (layers && graph) layers.active = graph.stepping = tab === "steps";
    graph?.revealSelection();
  });
  store.watch(
    ["tab", "support", "accuracy", "timing", "precision", "ship"],
    ({ tab }) => COLOUR_OF_TAB[tab] && graph?.colourBy(COLOUR_OF_TAB[tab]),
  );
  return body;
}

/**
 * To Jupyter, any element of an output that has the focus is its cell, where `m` makes Markdown and `b` adds a cell.
 * Shortcuts such as Ctrl+S go on to it.
 * @param {KeyboardEvent} event
 */
function keepFromNotebook(event) {
  if (!event.ctrlKey && !event.metaKey) event.stopPropagation();
}

/**
 * Keep the focus in the app when the control that has it is drawn anew, or the next key would go to the notebook.
 * @param {HTMLElement} root
 */
function keepFocus(root) {
  root.addEventListener("focusout", ({ target, relatedTarget }) => {
    const isGone = () => !(/** @type {HTMLElement} */ (target).checkVisibility());
    const isLost = () => document.activeElement === document.body;
    if (!relatedTarget) setTimeout(() => isGone() && isLost() && root.focus({ preventScroll: true }));
  });
}

/**
 * @param {Store} store
 * @param {string} view "app", or the name of one tab.
 */
export function mount(store, view) {
  const root = html("div.app", { "data-view": view, tabindex: -1, onkeydown: keepFromNotebook });
  keepFocus(root);
  const isWhole = view === "app";
  store.update({ tab: isWhole ? "verdict" : view });
  store.watch(["tab"], ({ tab }) => root.setAttribute("data-tab", tab));
  fill(
    root,
    isWhole && titleBar(store, root),
    store.live && replacedNotice(store),
    isWhole && stageTabs(store),
    (isWhole || view === "verdict") && banner(store, isWhole),
    workArea(store, view),
    store.live && statusBar(store, root),
  );
  if (isWhole) store.onLoad(() => store.update({ tab: "verdict" }));
  store.watch(["pending", "model"], ({ pending, model }) =>
    root.setAttribute("aria-busy", String(!model || pending.length > 0)),
  );
  return root;
}
