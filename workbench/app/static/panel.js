// All that is known of the selected node.

import { clipped } from "./cards.js";
import { flag, STATUSES, swatch } from "./colours.js";
import { placeOf } from "./dla.js";
import { button, counted, fill, html, problem, shown } from "./dom.js";
import { cutOffer } from "./ends.js";
import { familyOf, isPort } from "./families.js";
import { Plot } from "./plots.js";

/** @import { Child } from "./dom.js" */
/** @import { Store } from "./store.js" */
/** @import { Cell, Detail, Figure, GraphNode, LayerLine, Port, ResultTopic, State } from "./topics.js" */

const MOST_NODES_LISTED = 200;
const MOST_NEIGHBOURS = 4;
const MOST_TICKS = 5;
const PATIENCE_MS = 50;
/** @type {[ResultTopic, string][]} */
const MEASURES = [
  ["accuracy", "Error"],
  ["timing", "Time"],
  ["engine", "Engine step"],
  ["precision", "Precision"],
  ["ship", "On the device"],
];

/**
 * @param {Store} store
 * @param {string} key
 */
export function nodeLink(store, key) {
  return html("button.link", { onclick: () => store.select([key]) }, store.node(key)?.name ?? key);
}

/**
 * @param {string} title
 * @param {...Child} content
 */
function part(title, ...content) {
  return content.flat().some(Boolean) && html("div.part", { "data-part": title }, html("h4", title), content);
}

/** @param {[string, Cell][]} [entries] */
function pairs(entries) {
  return (
    entries?.length &&
    html(
      "dl",
      entries.map(([name, value]) => [html("dt", name), html("dd", shown(value))]),
    )
  );
}

/**
 * @param {Store} store
 * @param {Port} port
 * @param {"from" | "to"} direction
 */
function port(store, { name, type, statistics, nodes }, direction) {
  const links = (/** @type {string[]} */ keys) =>
    keys.map((key) => html("div.neighbour", html("span.muted", direction), nodeLink(store, key)));
  const more =
    nodes.length > MOST_NEIGHBOURS &&
    html(
      "button.link",
      { onclick: () => fill(neighbours, links(nodes)) },
      `and ${nodes.length - MOST_NEIGHBOURS} more`,
    );
  const neighbours = html("div", links(nodes.slice(0, MOST_NEIGHBOURS)), more);
  return html(
    "div.port",
    html("div.muted", name),
    html("code", type),
    statistics && html("div.muted", statistics),
    neighbours,
  );
}

/**
 * The node's rows in each result's table. A step's time is the whole step's, and says so.
 * @param {Store} store
 * @param {string} key
 */
function measured(store, key) {
  return MEASURES.map(([topic, title]) => {
    const { table, facts = [], of, unit } = store.state[topic] ?? {};
    const rows = table?.rows.filter(({ nodes }) => nodes.includes(key)).slice(0, MOST_NEIGHBOURS) ?? [];
    const lists = rows.map(({ cells, nodes }) => {
      /** @type {[string, Cell][]} */
      const entries = facts.map(([column, label]) => [label, cells[table?.columns.indexOf(column) ?? -1]]);
      if (of || (of === "" && topic === "accuracy"))
        entries.unshift(["precision", of === "plan" ? "the plan's" : of || "the model's own"]);
      const whose =
        nodes.length > 1
          ? html("button.link", { onclick: () => store.select(nodes) }, `Of a whole step of ${nodes.length} nodes`)
          : "Of a step with only this node";
      return [
        unit === "step" && html("div", whose),
        pairs(entries.filter(([, value]) => value != null && value !== "")),
      ];
    });
    return part(title, ...lists);
  });
}

/**
 * @param {Store} store
 * @param {GraphNode} node
 * @param {string[]} choices
 */
function precisionSwitch(store, node, choices = []) {
  const current = store.state.precision?.overlays?.[0].values.find(([key]) => key === node.key)?.[1];
  const choice = (/** @type {string} */ precision) =>
    button(precision, () => store.act("set_precision", { node: node.key, precision }), {
      "aria-pressed": String(precision === current),
    });
  return store.live && current && part("Run this node in", html("span.crumbs", choices.map(choice)));
}

/**
 * A part that takes a while, and so is fetched on request.
 * @param {Store} store
 * @param {string} label
 * @param {string} action
 * @param {GraphNode} node
 * @param {(answer: any) => Child} render
 */
function onRequest(store, label, action, node, render) {
  const fetch = () => {
    fill(slot, html("span.muted", "Working…"));
    store.ask(action, { node: node.key }).then(
      (answer) => fill(slot, render(answer)),
      (error) => fill(slot, problem(error)),
    );
  };
  const slot = html("div.part", button(label, fetch));
  return store.live && !isPort(node) && !node.within && slot;
}

/** @param {string} label As plotly takes it, with the model's names escaped. */
function unescaped(label) {
  return new DOMParser().parseFromString(label, "text/html").body.textContent ?? "";
}

/**
 * The panel is too narrow for a title or a legend inside the plot, and for all of its ticks.
 * @param {Store} store
 * @param {Figure} answer
 */
function histograms(store, { label, figure: { data, layout } }) {
  const { tickvals, ticktext } = layout.xaxis;
  const stride = Math.ceil(tickvals.length / MOST_TICKS);
  const thinned = (/** @type {unknown[]} */ ticks) => ticks.filter((_, index) => index % stride === 0);
  const narrow = {
    ...layout,
    title: null,
    height: 280,
    margin: { t: 8, r: 12, b: 40, l: 40 },
    xaxis: { ...layout.xaxis, tickvals: thinned(tickvals), ticktext: thinned(ticktext), tickangle: 0 },
    yaxis: { ...layout.yaxis, dtick: 1 },
    showlegend: false,
  };
  const keys = [
    data.map(({ marker, name }) => swatch(marker.color, unescaped(name))),
    layout.shapes.map((/** @type {any} */ { fillcolor, name }) => swatch(fillcolor, name)),
  ];
  return [html("div.muted", label), new Plot(store, { data, layout: narrow }).element, html("div.legend", keys)];
}

/** @param {string[]} [lines] */
function lineList(lines) {
  return (
    lines?.length &&
    html(
      "div.lines",
      lines.map((line) => html("div", line)),
    )
  );
}

/** @param {LayerLine} line */
function layerLine({ kind, action, result, why, depth, branch }) {
  return html(
    "div.layer",
    { style: `--wb-kind:${familyOf(kind).colour};margin-left:${Math.min(depth, 4) * 10}px` },
    html("div", branch && html("span.muted", `${branch}: `), html("b", kind), " ", action),
    why && html("div.why", why),
    result && html("div.muted", `→ ${result}`),
  );
}

/**
 * The layers in words. TensorRT's own names for their properties are a click away.
 * @param {Detail} detail
 */
function layerList({ layers = [], more_layers: more }) {
  if (!layers.length) return [];
  return [
    layers.map(layerLine),
    more && html("div.muted", `and ${counted(more, "more layer")}`),
    html("details", html("summary", "Exact properties"), lineList(layers.map(({ exact }) => exact))),
  ];
}

/** @param {string[]} [sentences] */
function paragraphs(sentences) {
  return sentences?.map((sentence) => html("p", sentence));
}

/**
 * @param {Store} store
 * @param {GraphNode} node
 */
function heading(store, node) {
  const { op, status } = node;
  const kind = isPort(node) ? null : `--wb-kind:${familyOf(op).colour}`;
  const mark = status && html("span.status", STATUSES[status].mark ? flag(status) : html("span.muted", status));
  return html("header", html("h3", { style: kind }, op), mark, closer(store));
}

/** @param {Store} store */
function closer(store) {
  const names = { title: "Clear the selection", "aria-label": "Close" };
  return html("button.link.close", { ...names, onclick: () => store.select([]) }, "✕");
}

/**
 * @param {Store} store
 * @param {GraphNode} node
 * @param {Detail} detail
 */
function describe(store, node, detail) {
  const log = node.fix ?? detail.log;
  const cause = store.state.verdict?.causes.find(
    ({ status, nodes }) => status === "refused" && nodes.includes(node.key),
  );
  const refusal = cause && { cause: `${cause.reason} NVIDIA's parser: ${cause.nvidia}`, hint: cause.fix };
  return [
    heading(store, node),
    html("div.name.muted", node.name),
    problem(detail.problem ?? refusal),
    log && html("div.reason", { "data-part": "Log" }, paragraphs(log)),
    part("Role", detail.role),
    part("Runs on", placeOf(store.state.support, node.key)),
    detail.state && part("State", html("div", detail.state.text), nodeLink(store, detail.state.node)),
    precisionSwitch(store, node, detail.precisions),
    html("div.measures", measured(store, node.key)),
    part("TensorRT layers", layerList(detail)),
    part("Limits", paragraphs(detail.limits)),
    part("NVIDIA's parser", !refusal && detail.nvidia),
    onRequest(store, "Show NVIDIA's layers", "nvidia_layers", node, (lines) =>
      part("NVIDIA's layers", lineList(lines) || "None."),
    ),
    onRequest(store, "Show histograms", "histograms", node, (answer) => part("Histograms", histograms(store, answer))),
    part("Cut the model", cutOffer(store, node)),
    part("Attributes", pairs(detail.attributes)),
    part(
      "Inputs",
      detail.inputs?.map((each) => port(store, each, "from")),
    ),
    part(
      "Outputs",
      detail.outputs?.map((each) => port(store, each, "to")),
    ),
    part("Source", detail.source),
  ];
}

/**
 * @param {Store} store
 * @param {GraphNode} node
 */
function outline(store, node) {
  return [heading(store, node), html("div.name.muted", node.name), html("p.muted.waiting", "Waiting for the kernel…")];
}

/** @param {Store} store */
export function nodePanel(store) {
  const element = html("aside.panel", { "aria-label": "Selected node" });
  let latest = 0;
  const refresh = async (/** @type {State} */ { selection }) => {
    const turn = ++latest;
    const nodes = store.nodes(selection);
    if (!nodes.length) return fill(element, html("p.muted", "Select a node in the graph, a table or a plot."));
    const item = (/** @type {GraphNode} */ node) =>
      html(
        "div.member",
        { title: node.name, onclick: () => store.select([node.key]) },
        html("b", node.op),
        " ",
        clipped(node.name, 40),
      );
    if (nodes.length > 1)
      return fill(
        element,
        html("header", html("h3", counted(nodes.length, "node")), closer(store)),
        nodes.slice(0, MOST_NODES_LISTED).map(item),
      );
    // The kernel may be slow to answer, so the page answers first with what it has.
    const isAnother = element.querySelector(".wb-name")?.textContent !== nodes[0].name;
    const wait = () => turn === latest && isAnother && fill(element, outline(store, nodes[0]));
    const waiting = setTimeout(wait, PATIENCE_MS);
    const detail = await store.ask("node", { key: nodes[0].key }).catch((error) => ({ problem: error }));
    clearTimeout(waiting);
    if (turn === latest) fill(element, describe(store, nodes[0], detail));
  };
  store.watch(["selection", "graph", "support", "accuracy", "timing", "engine", "precision", "ship"], refresh);
  store.watch(["selection"], () => element.scrollTo(0, 0));
  return element;
}
