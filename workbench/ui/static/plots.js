// Plotly figures in the page's theme. The library comes from the installed package, once for each page.

import { html, problem } from "./dom.js";
import { themeOf } from "./drawing.js";

// A taller figure has a row for each bar, so it scrolls rather than shrinks.
const TALLEST_FLEXIBLE = 400;
const COLOURWAY = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];

/** Other outputs of the notebook may rely on a `window.Plotly` of their own, which the bundle would replace. */
function evaluated(source) {
  const [module, theirs] = [{ exports: {} }, globalThis.Plotly];
  new Function("module", "define", source)(module);
  globalThis.Plotly = theirs;
  return module.exports;
}

/** Each view asks for itself, since one that is closed gets no answer. */
function plotlyLibrary(store) {
  if (!store.live) return globalThis.Plotly;
  const keep = (source) => (globalThis.workbenchPlotly ??= evaluated(source));
  const forget = (error) => ((store.plotly = undefined), Promise.reject(error));
  return globalThis.workbenchPlotly ?? (store.plotly ??= store.ask("plotly").then(keep, forget));
}

function themed(layout, theme) {
  const axis = { gridcolor: theme.panel, zerolinecolor: theme.line, linecolor: theme.line, automargin: true, exponentformat: "e" };
  const template = {
    layout: {
      paper_bgcolor: theme.paper,
      plot_bgcolor: theme.paper,
      colorway: COLOURWAY,
      font: { color: theme.ink, size: 11, family: "system-ui, sans-serif" },
      title: { font: { size: 13 }, x: 0.01 },
      margin: { t: 44, r: 12, b: 40, l: 48 },
      modebar: { bgcolor: theme.paper, color: theme.line, activecolor: theme.ink },
      xaxis: axis,
      yaxis: axis,
    },
  };
  return { ...structuredClone(layout), template, autosize: true, width: undefined };
}

/** `picked` hears the first entry of a clicked point's custom data. */
export function plot(store, figure, picked = () => {}) {
  const height = figure.layout.height ?? 320;
  const element = html(height > TALLEST_FLEXIBLE ? "div.plot" : "div.plot.flexible", { style: `height:${height}px` });
  let drawnFor = "";
  const draw = async () => {
    const Plotly = await plotlyLibrary(store);
    const theme = themeOf(element);
    const conditions = `${element.clientWidth} ${element.clientHeight} ${theme.paper}`;
    if (!element.clientWidth || conditions === drawnFor) return;
    const isNew = !drawnFor;
    drawnFor = conditions;
    const layout = { ...themed(figure.layout, theme), width: element.clientWidth, height: element.clientHeight };
    await Plotly.react(element, figure.data, layout, { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] });
    if (isNew) element.on("plotly_click", ({ points }) => picked([points[0].customdata].flat()[0]));
  };
  element.redraw = () => draw().catch((error) => element.replaceChildren(problem({ cause: error.cause ?? String(error) })));
  new ResizeObserver(element.redraw).observe(element);
  return element;
}
