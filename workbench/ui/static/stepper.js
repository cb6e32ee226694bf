// Stepping through the conversion, with TensorRT's layers growing beside the ONNX graph.

import { Canvas } from "./canvas.js";
import { needsAttention, STATUSES } from "./colours.js";
import { button, counted, fill, html } from "./dom.js";
import { isClutter, zoomButtons } from "./graph.js";
import { buildScene } from "./scene.js";

const LAYER_COLOUR = "#009e73";

export function stepControls(store) {
  let nodes = [];
  const goTo = (position) => store.share({ position, selection: position ? [nodes[position - 1].key] : [] });
  const worthAStop = (node) => store.state.showClutter || !isClutter(node);
  const next = (wanted) => nodes.slice(store.state.position).find(wanted);
  const selected = () => store.node(store.state.selection[0]);
  const previous = () => nodes.slice(0, Math.max(store.state.position - 1, 0)).findLast(worthAStop);
  const buttons = {
    start: button("Restart", () => goTo(0)),
    back: button("Back", () => goTo((previous()?.step ?? -1) + 1)),
    step: button("Step", () => goTo((next(worthAStop) ?? nodes.at(-1)).step + 1), { primary: true }),
    selected: button("To selected", () => goTo(selected().step + 1)),
    failure: button("To next failure", () => goTo(next(needsAttention).step + 1)),
    end: button("To end", () => goTo(nodes.length)),
  };
  const where = html("span.position.muted");
  const slider = html("input", { type: "range", min: 0, "aria-label": "Nodes converted", oninput: () => goTo(slider.valueAsNumber) });
  store.watch(["graph"], ({ graph }) => (nodes = graph?.main.map((index) => graph.nodes[index]) ?? []));
  store.watch(["graph", "position", "selection"], ({ position }) => {
    buttons.start.disabled = buttons.back.disabled = !position || !nodes.length;
    buttons.step.disabled = buttons.end.disabled = position >= nodes.length;
    buttons.selected.disabled = selected()?.step == null;
    buttons.failure.disabled = !next(needsAttention);
    Object.assign(slider, { max: nodes.length, value: position });
    fill(where, `${position.toLocaleString("en")} of ${counted(nodes.length, "node")}`);
  });
  return html("div.toolbar.controls", Object.values(buttons), slider, where);
}

/** All layers are laid out once and appear in their places, so that nothing jumps at a step. */
export class LayersView {
  #isActive = false;
  #isStale = true;
  #count = html("span.muted");

  constructor(store) {
    this.store = store;
    const clicked = (item) => store.select((item.targets ?? item.members).map((layer) => this.#origin(layer)?.key).filter(Boolean));
    this.canvas = new Canvas("TensorRT layers", () => this.#look(), clicked);
    const heading = html("div.toolbar", html("b", "TensorRT layers"), this.#count);
    this.element = html("section.layers", heading, html("div.stage", this.canvas.element, zoomButtons(this.canvas)));
    store.watch(["graph", "showClutter"], () => ((this.#isStale = true), this.#refresh()));
    store.watch(["position", "selection", "theme"], () => this.#refresh());
  }

  set active(value) {
    this.#isActive = value;
    this.#refresh();
  }

  #origin(layer) {
    const { graph } = this.store.state;
    return graph.nodes[graph.main[layer.step]];
  }

  #refresh() {
    const { graph, position, showClutter, selection } = this.store.state;
    if (!graph) return this.canvas.show(null), fill(this.#count);
    if (!this.#isActive) return;
    if (this.#isStale) {
      const isShown = (layer) => showClutter || layer.step == null || !(isClutter(layer) || isClutter(this.#origin(layer)));
      this.canvas.show(buildScene(graph.layers, { isShown, grouping: () => [], open: new Set() }));
      this.canvas.home();
      this.#isStale = false;
    }
    const made = graph.layers.nodes.filter((layer) => layer.step < position);
    const step = this.store.node(selection[0])?.step;
    const focus = made.findLast((layer) => layer.step === step && this.canvas.scene.itemOf.has(layer.key));
    fill(this.#count, `${made.length.toLocaleString("en")} so far`);
    if (focus) this.canvas.reveal(this.canvas.scene.itemOf.get(focus.key));
    this.canvas.redraw();
  }

  #look() {
    const { position, selection } = this.store.state;
    const steps = new Set(selection.map((key) => this.store.node(key)?.step).filter((step) => step != null));
    const isMade = (layer) => !(layer.step >= position);
    const colourOf = ([layer]) => {
      if (layer.step == null) return undefined;
      return this.#origin(layer).status === "rewritten" ? STATUSES.rewritten.colour : LAYER_COLOUR;
    };
    return {
      colourOf,
      isSelected: (item) => steps.has(item.node?.step),
      isFaded: () => false,
      exists: (item) => (item.isStub ? [...item.above, ...item.below].every(({ node }) => isMade(node)) : isMade(item.node)),
    };
  }
}
