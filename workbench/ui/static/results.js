// What accuracy, timing, engine and precision have in common: a form, then findings, plots and a table.

import { button, fill, html, problem, textbox } from "./dom.js";
import { plot } from "./plots.js";
import { Table } from "./table.js";

/** A file name and the button that writes it, on the kernel's machine. */
export function saver(store, label, action, suffix) {
  const path = textbox(`${label} as`, { value: `${store.state.model?.name}${suffix}` });
  return html("span.saver", path, button(label, () => store.act(action, { path: path.value })));
}

export function findings(store, result) {
  const line = ({ text, nodes, tone }) =>
    html("div.finding", { "data-tone": tone }, text, " ", nodes?.length && html("button.link", { onclick: () => store.select(nodes) }, "Show"));
  return result?.findings.map(line);
}

export function resultView(store, topic, { about, form, extras = () => null }) {
  const [summary, body, errors] = [html("div.findings"), html("div.result-body"), html("div")];
  const table = new Table(store, topic);
  let chosen = null;
  const show = () => {
    const result = store.state[topic];
    const running = store.state.pending?.includes(topic);
    fill(summary, findings(store, result) ?? html("p.muted", running ? "Working…" : about));
    if (!result) return fill(body);
    const pages = [...result.figures.map(({ label }) => label), ...(result.table ? ["Table"] : [])];
    const page = pages.includes(chosen) ? chosen : pages[0];
    const turn = (label) => button(label, () => ((chosen = label), show()), { "aria-pressed": String(label === page) });
    const figure = result.figures.find(({ label }) => label === page);
    const picked = (label) => {
      if (label == null) return;
      if (figure.action) store.act(figure.action, { point: label });
      else store.select(new Map(figure.picks).get(label) ?? (store.node(label) ? [label] : []));
    };
    if (result.table) table.show(result.table);
    const toolbar = html("div.toolbar", pages.length > 1 && html("span.crumbs", pages.map(turn)));
    const content = figure ? plot(store, figure.figure, picked) : result.table && table.element;
    fill(body, toolbar, html("div.result-page", content), html("div.toolbar", store.live && extras(result)));
  };
  store.watch([topic], show);
  store.watch(["pending"], () => store.state[topic] || show());
  store.watch(["selection"], ({ selection }) => table.select(selection));
  store.watch(["errors"], (state) => fill(errors, problem(state.errors[topic])));
  return html("section.result", store.live && html("div.form", form), errors, summary, body);
}
