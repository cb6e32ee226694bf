// What accuracy, timing, engine and precision have in common: a form, then findings, plots and a table.

import { button, counted, fill, html, onEnter, problem } from "./dom.js";
import { Plot } from "./plots.js";
import { Table } from "./table.js";

/** @import { Child } from "./dom.js" */
/** @import { Store } from "./store.js" */
/** @import { Figure, Finding, Result, ResultTopic, Row } from "./topics.js" */

/**
 * @param {Store} store
 * @param {Finding[]} [list]
 */
export function findings(store, list) {
  // A note may name a node that only a rewrite made. While the graph is still on its way, any node may be in it.
  const isDrawn = (/** @type {string} */ key) => !store.state.graph || store.node(key);
  return list?.map(({ text, headline = "", nodes, tone, choice }) =>
    html(
      "div.finding",
      { "data-tone": tone },
      headline && html("b", headline),
      text.slice(headline.length),
      " ",
      nodes.some(isDrawn) && html("button.link", { onclick: () => store.select(nodes) }, "Show"),
      " ",
      store.live && choice && button(choice.wanted ? "Apply" : "Undo", () => store.act("choose_and_build", choice)),
    ),
  );
}

/**
 * Above a plot or a table, all but the verdicts, the warnings and the first link to a node are folded away. A card
 * says by itself what is.
 * @param {Store} store
 * @param {Result} result
 */
export function briefly(store, result) {
  if (result.folds)
    return [
      findings(store, result.findings),
      html(
        "div.folds",
        result.folds.map((each) => fold(store, ...each)),
      ),
    ];
  const linked = result.findings.find(({ tone, nodes }) => !tone && nodes.length);
  const minor = result.findings.filter((each) => !each.tone && each !== linked);
  if (!result.table || !minor.length || minor.length === result.findings.length)
    return findings(store, result.findings);
  const major = result.findings.filter((each) => !minor.includes(each));
  return [findings(store, major), fold(store, counted(minor.length, "more note"), minor)];
}

/**
 * @param {Store} store
 * @param {string} title
 * @param {Finding[]} list
 */
function fold(store, title, list) {
  return html("details", html("summary", title), findings(store, list));
}

/**
 * @param {Store} store
 * @param {Figure} figure
 */
function linkedPlot(store, { figure, action, picks }) {
  const known = new Map(picks);
  const nodesOf = (/** @type {string} */ label) =>
    action ? [] : (known.get(label) ?? (store.node(label) ? [label] : []));
  return new Plot(store, figure, {
    nodesOf,
    picked: (label) => (action ? store.act(action, { point: label }) : store.select(nodesOf(label))),
  });
}

/** @param {Figure} [figure] */
export function caption(figure) {
  return figure?.caption && html("div.caption", figure.caption);
}

/**
 * `tools` stand beside the result, and `savers` below it.
 * @param {Store} store
 * @param {ResultTopic} topic
 * @param {{about: string, form: Child, tools?: Child, savers?: Child, clicked?: (row: Row) => void}} parts
 */
export function resultView(store, topic, { about, form, tools, savers, clicked }) {
  const [summary, errors, content] = [html("div.findings"), html("div"), html("div.result-page")];
  const [pager, hint] = [html("span.crumbs"), html("span.muted")];
  const turns = html("div.toolbar", pager, store.live && tools, hint);
  const below = html("div.toolbar.savers", store.live && savers);
  const table = new Table(store, topic, { clicked });
  let chosen = "";
  /** @type {Plot | undefined} */
  let plot;
  const turnTo = (/** @type {string} */ wanted) => {
    const result = store.state[topic];
    const pages = [...(result?.figures ?? []).map(({ label }) => label), ...(result?.table ? ["Table"] : [])];
    const page = pages.includes(wanted) ? wanted : pages[0];
    const figure = result?.figures.find(({ label }) => label === page);
    const crumbs = pages.map((label) => button(label, () => turnTo(label), { "aria-pressed": String(label === page) }));
    chosen = wanted;
    plot = figure && linkedPlot(store, figure);
    turns.hidden = !result;
    fill(pager, pages.length > 1 && crumbs);
    fill(hint, (store.live || !figure?.action) && figure?.about);
    fill(content, plot ? [caption(figure), plot.element] : result?.table && table.element);
  };
  const summarise = () => {
    const result = store.state[topic];
    fill(summary, result ? briefly(store, result) : html("p.muted", about));
  };
  store.watch([topic], (state) => {
    const result = state[topic];
    if (result?.table) table.show(result.table);
    below.hidden = !result;
    summarise();
    turnTo(chosen);
  });
  store.watch(["selection"], () => plot?.draw());
  store.watch(["errors"], (state) => fill(errors, problem(state.errors[topic])));
  const fields = html("div.form", form);
  onEnter(fields, fields.querySelector("button.wb-primary"));
  const element = html("section.result", store.live && fields, errors, summary, turns, content, below);
  store.watch(["pending"], ({ pending }) => element.classList.toggle("wb-working", pending.includes(topic)));
  return element;
}
