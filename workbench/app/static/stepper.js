// Stepping through the conversion, with TensorRT's layers growing beside the ONNX graph.

import { Canvas } from "./canvas.js";
import { byKind, needsAttention } from "./colours.js";
import { button, counted, fill, html } from "./dom.js";
import { isPort } from "./families.js";
import { isClutter, zoomButtons } from "./graph.js";
import { buildScene, byBody, scopesOf } from "./scene.js";

/** @import { Look } from "./drawing.js" */
/** @import { Item } from "./scene.js" */
/** @import { Store } from "./store.js" */
/** @import { GraphNode, Layer } from "./topics.js" */

/** Where each button of the stepper leads. The stops are the nodes, those of a body before the node that holds them. */
export class Stops {
  /**
   * @param {Store} store
   * @param {boolean} entersBodies
   */
  constructor(store, entersBodies) {
    const { graph, showClutter } = store.state;
    const main = new Set(graph?.main.map((index) => graph.nodes[index]));
    this.all = graph?.nodes.filter((node) => node.step != null) ?? [];
    this.hasBodies = this.all.length > main.size;
    this.done = graph ? this.all.indexOf(graph.nodes[store.reached()]) + 1 : 0;
    this.isInner = (/** @type {GraphNode} */ node) => !main.has(node);
    const isOnTheWay = (/** @type {GraphNode} */ node) => entersBodies || main.has(node);
    const isWorthAStop = (/** @type {GraphNode} */ node) => isOnTheWay(node) && (showClutter || !isClutter(node));
    const ahead = this.all.slice(this.done);
    this.next = ahead.find(isWorthAStop) ?? ahead.at(-1);
    this.nextFailure = ahead.find((node) => isOnTheWay(node) && needsAttention(node));
    this.previous = this.all.slice(0, Math.max(this.done - 1, 0)).findLast(isWorthAStop);
    this.selected = store.nodes(store.state.selection).find((node) => node.step != null);
  }
}

/** @param {Store} store */
export function stepControls(store) {
  const into = html("input", { type: "checkbox", checked: true, onchange: () => refresh() });
  const choice = html("label", into, "Enter bodies");
  let stops = new Stops(store, true);
  const goTo = (/** @type {GraphNode | undefined} */ node) => {
    const inside = node && stops.isInner(node) ? node.key : null;
    store.share({ position: node ? (node.step ?? 0) + Number(!inside) : 0, inside, selection: node ? [node.key] : [] });
  };
  const buttons = {
    start: button("Restart", () => goTo(undefined)),
    back: button("Back", () => goTo(stops.previous)),
    step: button("Step", () => goTo(stops.next), { primary: true }),
    selected: button("To selected", () => goTo(stops.selected)),
    failure: button("To next failure", () => goTo(stops.nextFailure)),
    end: button("To end", () => goTo(stops.all.at(-1))),
  };
  const where = html("span.position.muted");
  const slider = html("input", {
    type: "range",
    min: 0,
    "aria-label": "Nodes converted",
    oninput: () => goTo(stops.all[slider.valueAsNumber - 1]),
  });
  const refresh = () => {
    stops = new Stops(store, into.checked);
    buttons.start.disabled = buttons.back.disabled = !stops.done;
    buttons.step.disabled = buttons.end.disabled = !stops.next;
    buttons.selected.disabled = !stops.selected;
    buttons.failure.disabled = !stops.nextFailure;
    choice.hidden = !stops.hasBodies;
    Object.assign(slider, { max: stops.all.length, value: stops.done });
    fill(where, `${stops.done.toLocaleString("en")} of ${counted(stops.all.length, "node")}`);
  };
  store.watch(["graph", "position", "inside", "selection", "showClutter"], refresh);
  return [html("div.toolbar.controls", Object.values(buttons), choice, slider, where), paneSwitch()];
}

/** A narrow window has room for one graph beside the panel. The style sheet shows the one that is chosen here. */
function paneSwitch() {
  const element = html("span.crumbs.pane-switch", { role: "group", "aria-label": "Graph on show" });
  const choices = Object.entries({ graph: "ONNX", layers: "TensorRT" }).map(([pane, label]) =>
    button(label, () => choose(pane), { value: pane }),
  );
  const choose = (/** @type {string} */ pane) => {
    element.dataset.pane = pane;
    for (const choice of choices) choice.setAttribute("aria-pressed", String(choice.value === pane));
  };
  choose("graph");
  return fill(element, choices);
}

/** All layers are laid out once and appear in their places, so that nothing jumps at a step. */
export class LayersView {
  #isActive = false;
  #isStale = true;
  #count = html("span.muted");
  #hidden = html("div.legend");
  /** @type {GraphNode[]} */
  #nodes = [];
  /**
   * The keys of the bodies that the user has closed.
   * @type {Set<string>}
   */
  #closed = new Set();

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.canvas = new Canvas(
      "TensorRT layers",
      () => this.#look(),
      (item) => this.#clicked(item),
    );
    const heading = html("div.toolbar", html("b", "TensorRT layers"), this.#count);
    this.element = html(
      "section.layers",
      heading,
      html("div.stage", this.canvas.element, zoomButtons(this.canvas)),
      this.#hidden,
    );
    store.onLoad(() => this.#closed.clear());
    store.watch(["graph", "showClutter"], ({ graph }) => {
      this.#nodes = graph?.nodes ?? [];
      this.#isStale = true;
      this.#refresh();
    });
    store.watch(["position", "inside", "selection"], () => this.#refresh());
  }

  /** @param {boolean} value */
  set active(value) {
    this.#isActive = value;
    this.#refresh();
  }

  /** @param {GraphNode} layer */
  #origin(layer) {
    return this.#nodes[/** @type {Layer} */ (layer).origin];
  }

  /** @param {Item} item */
  #clicked(item) {
    if (item.isStub || item.node) {
      const keys = (item.targets ?? item.members).map((layer) => (isPort(layer) ? layer : this.#origin(layer)).key);
      return this.store.select([...new Set(keys)]);
    }
    if (!this.#closed.delete(item.key)) this.#closed.add(item.key);
    const { boxes, items } = this.#layOut();
    const after = [...boxes, ...items].find(({ key }) => key === item.key);
    if (after) this.canvas.hold(item, after);
  }

  #layOut() {
    const { graph, showClutter } = this.store.state;
    const { nodes: layers, edges } = graph?.layers ?? { nodes: [], edges: [] };
    const isShown = (/** @type {Layer} */ layer) =>
      showClutter || isPort(layer) || !(layer.kind === "shape" || isClutter(this.#origin(layer)));
    const nodes = layers.map((layer) =>
      this.#origin(layer).status === "rewritten" && !isPort(layer) ? { ...layer, status: "rewritten" } : layer,
    );
    const bodies = layers.flatMap((layer) => scopesOf(layer, byBody).map(({ key }) => key));
    const open = new Set(bodies.filter((key) => !this.#closed.has(key)));
    const scene = buildScene({ nodes, edges }, { isShown, grouping: byBody, open });
    this.canvas.show(scene);
    return scene;
  }

  #refresh() {
    const { graph, selection } = this.store.state;
    if (!graph) {
      for (const words of [this.#count, this.#hidden]) fill(words);
      return this.canvas.show(null);
    }
    if (!this.#isActive) return;
    if (this.#isStale) {
      this.#layOut();
      this.canvas.home();
      this.#isStale = false;
    }
    const reached = this.store.reached();
    const made = graph.layers.nodes.filter((layer) => layer.origin <= reached && !isPort(layer));
    const own = made.filter((layer) => this.#origin(layer).key === selection[0]);
    const drawn = own.flatMap((layer) => this.canvas.scene?.itemOf.get(layer.key) ?? []);
    const unseen = own.length - drawn.length;
    fill(this.#count, `${made.length.toLocaleString("en")} so far`);
    const showAll = html("button.link", { onclick: () => this.store.update({ showClutter: true }) }, "Show shape ops");
    fill(
      this.#hidden,
      unseen && [`Hidden: ${counted(unseen, "layer")} of this node, for shapes and constants.`, showAll],
    );
    this.canvas.reveal(drawn.at(-1));
    this.canvas.redraw();
  }

  /** @returns {Look} */
  #look() {
    const { graph, selection } = this.store.state;
    const [chosen, reached] = [new Set(selection), this.store.reached()];
    const layerOf = (/** @type {Item} */ item) => /** @type {Layer | undefined} */ (item.node);
    const isMade = (/** @type {Item} */ item) =>
      item.members?.some((layer) => /** @type {Layer} */ (layer).origin <= reached) ?? true;
    const isSelected = (/** @type {Item} */ item) => {
      const layer = layerOf(item);
      return layer && graph && !isPort(layer)
        ? [layer.origin, graph.main[layer.step]].some((node) => chosen.has(graph.nodes[node].key))
        : chosen.has(layer?.key ?? "");
    };
    return {
      ...byKind([]),
      isSelected,
      isFaded: () => false,
      exists: (item) => (item.isStub ? [...item.above, ...item.below].every(isMade) : isMade(item)),
    };
  }
}
