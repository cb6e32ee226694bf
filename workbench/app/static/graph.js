// The ONNX graph with its tools: search, scopes, colours and export.

import { Canvas } from "./canvas.js";
import { colouring, needsAttention, overlays } from "./colours.js";
import { button, download, dropdown, fill, html, options, textbox } from "./dom.js";
import { buildScene, byBody, byScope, byStep, scopesOf, scopesWorthOpening } from "./scene.js";

/** @import { Look } from "./drawing.js" */
/** @import { Grouping, Item } from "./scene.js" */
/** @import { Store } from "./store.js" */
/** @import { GraphNode } from "./topics.js" */

const MOST_NODES_UNGROUPED = 150;

/**
 * Constants and shape arithmetic, unless something is the matter with them.
 * @param {GraphNode} node
 */
export function isClutter(node) {
  return (node.kind === "constant" || node.kind === "shape") && !needsAttention(node);
}

/** @param {Canvas} canvas */
export function zoomButtons(canvas) {
  return html(
    "div.zoom",
    button("+", () => canvas.zoom(1.4), { "aria-label": "Zoom in", title: "Zoom in (Ctrl and the wheel)" }),
    button("−", () => canvas.zoom(1 / 1.4), { "aria-label": "Zoom out" }),
    button("Fit", () => canvas.fit()),
  );
}

export class GraphView {
  /**
   * The keys of the open scopes.
   * @type {Set<string>}
   */
  #open = new Set();
  /**
   * Clutter that is shown because it was selected.
   * @type {Set<GraphNode>}
   */
  #pinned = new Set();
  /** @type {Set<GraphNode>} */
  #selected = new Set();
  #colours = colouring(undefined, []);
  #serial = 0;
  #isStepping = false;
  #legend = html("div.legend");
  #matches = html("span.muted");
  #search = textbox("Search the graph", {
    type: "search",
    placeholder: "Search",
    title: "A node, an operator, a tensor or a weight. Enter goes to the next match",
    onkeydown: (/** @type {KeyboardEvent} */ event) =>
      event.key === "Enter" && this.#find(this.#search.value, event.shiftKey),
    oninput: () => this.#count(this.#search.value),
  });
  /**
   * For each engine, the step that each node is in.
   * @type {Map<string, Map<string, string>>}
   */
  #steps = new Map();
  #colourBy = dropdown("Colour by", [], "", () => this.#recolour());
  #groupBy = dropdown("Group by", [], "", () => this.#regroup());

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.canvas = new Canvas(
      "ONNX graph",
      () => this.#look(),
      (item, event) => this.#clicked(item, event),
    );
    this.element = html(
      "section.graph",
      this.#toolbar(),
      html("div.stage", this.canvas.element, zoomButtons(this.canvas)),
      this.#legend,
    );
    store.watch(["engine"], () => this.#listGroupings());
    store.onAnotherModel(() => {
      this.#search.value = "";
    });
    store.watch(["graph"], () => this.#load());
    store.watch(["graph", "support", "accuracy", "timing", "engine", "precision"], () =>
      this.colourBy(this.#colourBy.value),
    );
    store.watch(["showClutter"], () => this.#layOutInPlace());
    store.watch(["selection"], () => this.revealSelection());
    store.watch(["position"], () => this.canvas.redraw());
  }

  /**
   * While stepping, the nodes still to come are faded.
   * @param {boolean} value
   */
  set stepping(value) {
    this.#isStepping = value;
    this.canvas.redraw();
  }

  /** @param {string} wanted */
  colourBy(wanted) {
    const names = ["status", ...overlays(this.store.state).keys()];
    fill(
      this.#colourBy,
      options(
        names.map((name) => [name, `Colour: ${name === "status" ? "kind" : name}`]),
        wanted,
      ),
    );
    this.#recolour();
  }

  revealSelection() {
    const nodes = this.store.nodes(this.store.state.selection);
    this.#selected = new Set(nodes);
    if (!this.canvas.scene || !nodes.length) return this.canvas.redraw();
    const wanted = nodes.length > 1 && !nodes.every(isClutter) ? nodes.filter((node) => !isClutter(node)) : nodes;
    const hidden = wanted.slice(0, 40).filter((node) => this.canvas.scene?.itemOf.get(node.key)?.node !== node);
    for (const node of hidden) {
      this.#pinned.add(node);
      for (const { key } of scopesOf(node, this.#grouping())) this.#open.add(key);
    }
    if (hidden.length) this.#layOutInPlace();
    this.canvas.reveal(this.canvas.scene.itemOf.get(wanted[0].key));
    this.canvas.redraw();
  }

  #toolbar() {
    const clutter = html("input", {
      type: "checkbox",
      onchange: () => this.store.update({ showClutter: clutter.checked }),
    });
    this.store.watch(["showClutter"], ({ showClutter }) => {
      clutter.checked = Boolean(showClutter);
    });
    const failures = () => this.store.state.graph?.nodes.filter(needsAttention) ?? [];
    const jump = button("Next failure", () => this.#cycle(failures()));
    this.store.watch(["graph"], () => {
      jump.disabled = !failures().length;
    });
    const save = () =>
      this.canvas.scene && download(`${this.store.state.model?.name}.svg`, "image/svg+xml", this.canvas.exported());
    return html(
      "div.toolbar",
      this.#search,
      this.#matches,
      this.#colourBy,
      this.#groupBy,
      html("label.wide", { title: "Show constants and shape arithmetic" }, clutter, "Shape ops"),
      html("span.wide.jump", jump),
      html("span.wide", button("SVG", save, { title: "Export the graph as SVG" })),
    );
  }

  /** @param {string} query */
  #matching(query) {
    const words = query.trim().toLowerCase();
    const has = (/** @type {string} */ text) => text.toLowerCase().includes(words);
    return words
      ? (this.store.state.graph?.nodes.filter((node) => has(node.name) || has(node.op) || node.tensors?.some(has)) ??
          [])
      : [];
  }

  /** @param {string} query */
  #count(query) {
    fill(this.#matches, query.trim() && `${this.#matching(query).length} found`);
  }

  /**
   * @param {string} query
   * @param {boolean} backwards
   */
  #find(query, backwards) {
    const found = this.#matching(query);
    const exact = found.filter((node) => node.name === query.trim());
    this.#cycle([...new Set([...exact, ...found])], backwards);
  }

  /**
   * @param {GraphNode[]} nodes
   * @param {boolean} backwards
   */
  #cycle(nodes, backwards = false) {
    const current = nodes.findIndex((node) => this.#selected.has(node));
    const next = backwards ? (current < 1 ? nodes.length : current) - 1 : (current + 1) % nodes.length;
    fill(this.#matches, nodes.length ? `${next + 1} of ${nodes.length}` : "none");
    if (nodes.length) this.store.select([nodes[next].key]);
  }

  #listGroupings() {
    const wanted = this.#groupBy.value;
    const groups = this.store.state.engine?.groups ?? [];
    const names = ["step", "other step"];
    this.#steps = new Map(groups.map(([, steps], index) => [names[index], new Map(steps)]));
    const isStillThere = !names.includes(wanted) || this.#steps.has(wanted);
    const choices = [["none", "Flat"], ["scope", "By scope"], ...groups.map(([label], index) => [names[index], label])];
    fill(this.#groupBy, options(choices, isStillThere ? wanted : this.#usualGrouping()));
    if (names.includes(wanted)) this.#regroup();
  }

  #usualGrouping() {
    const nodes = this.store.state.graph?.nodes ?? [];
    return nodes.filter((node) => !isClutter(node)).length > MOST_NODES_UNGROUPED ? "scope" : "none";
  }

  /** @returns {Grouping} */
  #grouping() {
    if (this.#groupBy.value === "scope") return byScope;
    const steps = this.#steps.get(this.#groupBy.value);
    return steps ? byStep(steps) : byBody;
  }

  /** The same model converted anew keeps its place and its open scopes. */
  #load() {
    const { graph, model } = this.store.state;
    this.#pinned.clear();
    fill(this.#matches);
    if (!graph || !model) return this.canvas.show(null);
    this.#recolour();
    if (this.#serial === model.serial) {
      if (this.canvas.scene) this.#layOutInPlace();
      else this.#layOut();
      return this.revealSelection();
    }
    this.#serial = model.serial;
    this.#groupBy.value = this.#usualGrouping();
    this.#regroup();
  }

  #regroup() {
    const { graph } = this.store.state;
    if (!graph) return;
    this.#open = scopesWorthOpening(
      graph.nodes.filter((node) => !isClutter(node)),
      this.#grouping(),
    );
    if (this.#steps.has(this.#groupBy.value)) {
      const boxes = graph.nodes.flatMap((node) => scopesOf(node, this.#grouping()));
      for (const { key, kind } of boxes) if (kind === "step") this.#open.add(key);
    }
    this.#layOut();
    this.canvas.home();
    this.revealSelection();
  }

  #layOut() {
    const { graph, showClutter } = this.store.state;
    const isShown = (/** @type {GraphNode} */ node) => showClutter || !isClutter(node) || this.#pinned.has(node);
    if (graph) this.canvas.show(buildScene(graph, { isShown, grouping: this.#grouping(), open: this.#open }));
  }

  /** @param {Item} [scope] */
  #layOutInPlace(scope) {
    if (!this.canvas.scene) return;
    const before = scope ?? this.canvas.nearestToCentre();
    this.#layOut();
    const { boxes, items, itemOf } = this.canvas.scene;
    const after = scope
      ? [...boxes, ...items].find((item) => item.key === scope.key)
      : itemOf.get(before?.members[0].key);
    if (after) this.canvas.hold(before, after);
    else this.canvas.home();
    if (scope && after) this.canvas.reveal({ ...after, w: 0, h: 0, reach: 0 });
  }

  #recolour() {
    const { state } = this.store;
    this.#colours = colouring(overlays(state).get(this.#colourBy.value), state.graph?.nodes ?? []);
    fill(this.#legend, this.#colours.legend());
    this.canvas.redraw();
  }

  /** @returns {Look} */
  #look() {
    const waiting = new Set(this.#isStepping ? this.store.state.graph?.nodes.slice(this.store.reached() + 1) : []);
    return {
      ...this.#colours,
      isSelected: (item) => !item.layout && item.members?.some((node) => this.#selected.has(node)),
      isFaded: ({ members: [first] }) => waiting.has(first) && (first.step != null || first.within != null),
      exists: () => true,
    };
  }

  /**
   * @param {Item} item
   * @param {PointerEvent} event
   */
  #clicked(item, event) {
    const { selection } = this.store.state;
    if (item.isStub) return this.store.select(item.targets.map((node) => node.key));
    if (item.node)
      return this.store.select(event.shiftKey ? [...new Set([...selection, item.node.key])] : [item.node.key]);
    if (!this.#open.delete(item.key)) this.#open.add(item.key);
    this.#layOutInPlace(item);
  }
}
