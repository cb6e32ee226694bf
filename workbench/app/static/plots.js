// Plotly figures. The library comes from the installed package, once for each page.

import { fill, html, problem } from "./dom.js";

/** @import { Store } from "./store.js" */
/** @import { PlotlyFigure } from "./topics.js" */

// A taller figure has a row for each bar, so it scrolls rather than shrinks.
const TALLEST_FLEXIBLE = 400;
const MOST_MARKS = 12;
const AXIS = { gridcolor: "#8884", zerolinecolor: "#8888", linecolor: "#8888", automargin: true, exponentformat: "e" };
// These suit any theme, and app.css gives the text its colour, so nothing is drawn again when the theme changes.
const TEMPLATE = {
  layout: {
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    colorway: ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"],
    font: { color: "#777", size: 11, family: "system-ui, sans-serif" },
    title: { font: { size: 13 }, x: 0.01 },
    margin: { t: 44, r: 12, b: 40, l: 48 },
    modebar: { bgcolor: "#0000", color: "#888a", activecolor: "#888" },
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
const CONTROLS = { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };

/** @type {{Plotly?: any, workbenchPlotly?: any}} */
const pageGlobals = /** @type {any} */ (globalThis);
/** @type {WeakMap<Store, Promise<any>>} */
const libraryRequests = new WeakMap();

/**
 * Other outputs of the notebook may rely on a `window.Plotly` of their own, which the bundle would replace.
 * @param {string} source
 */
function evaluated(source) {
  const [module, theirs] = [{ exports: {} }, pageGlobals.Plotly];
  new Function("module", "define", source)(module);
  pageGlobals.Plotly = theirs;
  return module.exports;
}

/**
 * Each view asks for itself, since one that is closed gets no answer.
 * @param {Store} store
 */
async function plotlyLibrary(store) {
  if (!store.live) return pageGlobals.Plotly;
  if (pageGlobals.workbenchPlotly) return pageGlobals.workbenchPlotly;
  if (!libraryRequests.has(store)) libraryRequests.set(store, store.ask("plotly"));
  const source = await libraryRequests.get(store)?.finally(() => libraryRequests.delete(store));
  pageGlobals.workbenchPlotly ??= evaluated(source);
  return pageGlobals.workbenchPlotly;
}

/**
 * An arrow at each point of the first series whose label `isMarked`.
 * @param {PlotlyFigure} figure
 * @param {(label: string) => boolean} isMarked
 */
export function selectionMarks({ data, layout }, isMarked) {
  const series = data.filter((trace) => trace.type === "scatter" && trace.customdata);
  const points = series.flatMap((trace) =>
    trace.customdata.map((/** @type {string[]} */ [label], /** @type {number} */ index) => ({
      label,
      x: trace.x[index],
      y: trace.y[index],
      xref: trace.xaxis ?? "x",
      yref: trace.yaxis ?? "y",
    })),
  );
  const marked = new Map(
    points
      .filter(({ label }) => isMarked(label))
      .toReversed()
      .map((point) => [point.label, point]),
  );
  const arrow = {
    arrowcolor: "#888",
    arrowhead: 2,
    standoff: 5,
    ax: 0,
    ay: -42,
    text: marked.size > 1 ? "" : "selected",
  };
  return [...marked.values()].slice(0, MOST_MARKS).map(({ x, y, xref, yref }) => ({
    ...arrow,
    xref,
    yref,
    x,
    y: layout[yref.replace("y", "yaxis")]?.type === "log" ? Math.log10(y) : y,
  }));
}

export class Plot {
  #drawnFor = "";

  /**
   * A point's label is the first entry of its custom data.
   * @param {Store} store
   * @param {PlotlyFigure} figure
   * @param {{picked?: (label: string) => void, nodesOf?: (label: string) => string[]}} [links]
   */
  constructor(store, figure, { picked = () => {}, nodesOf = () => [] } = {}) {
    this.store = store;
    this.figure = figure;
    this.picked = picked;
    this.nodesOf = nodesOf;
    const height = figure.layout.height ?? 320;
    this.element = html(height > TALLEST_FLEXIBLE ? "div.plot" : "div.plot.flexible", {
      style: `--wb-height:${height}px`,
    });
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  draw() {
    this.#draw().catch((error) => fill(this.element, problem({ cause: error.cause ?? String(error) })));
  }

  async #draw() {
    // To start the library stops the page for a moment, which a plot in another tab must not do.
    if (!this.element.clientWidth) return;
    const Plotly = await plotlyLibrary(this.store);
    const { element, figure } = this;
    const selected = new Set(this.store.state.selection);
    const marks = selectionMarks(figure, (label) => this.nodesOf(label).some((key) => selected.has(key)));
    const size = { width: element.clientWidth, height: element.clientHeight };
    const [conditions, isNew] = [JSON.stringify([size, marks]), !this.#drawnFor];
    if (!size.width || conditions === this.#drawnFor) return;
    this.#drawnFor = conditions;
    const annotations = [...(figure.layout.annotations ?? []), ...marks];
    const drawn = await Plotly.react(
      element,
      figure.data,
      { ...structuredClone(figure.layout), ...size, annotations, template: TEMPLATE, uirevision: "kept" },
      CONTROLS,
    );
    if (!isNew) return;
    drawn.on("plotly_click", (/** @type {{points: {customdata?: any}[]}} */ { points }) => {
      const [label] = [points[0].customdata].flat();
      if (label != null) this.picked(label);
    });
  }
}
