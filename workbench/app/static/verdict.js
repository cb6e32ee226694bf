// Whether the model converts, what stands in the way, and what to do next.

import { STATUSES, swatch } from "./colours.js";
import { deviceForm } from "./device.js";
import { button, counted, fill, html, labelled, onEnter, problem, textbox } from "./dom.js";
import { saver } from "./files.js";
import { nodeLink } from "./panel.js";
import { nextStep } from "./path.js";
import { profileFields } from "./ranges.js";
import { briefly, findings } from "./results.js";

/** @import { Child } from "./dom.js" */
/** @import { NextStep } from "./path.js" */
/** @import { Store } from "./store.js" */
/** @import { Cause, Model, State, Topic, Verdict } from "./topics.js" */

const MOST_LINKS = 3;
const USUAL_BATCH = 8;

/**
 * The verdict in a line, and the next step.
 * @param {Store} store
 * @param {boolean} hasTabs
 */
export function banner(store, hasTabs) {
  /** @type {NextStep | null} */
  let next = null;
  const take = () => {
    if (!next) return;
    const { tab, action, nodes } = next;
    if (hasTabs) store.update({ tab });
    if (action) store.act(action);
    if (nodes) store.select(nodes);
  };
  const [said, taker] = [html("div"), button("", take, { primary: true })];
  const offer = html("span.next", html("span.muted", "Next"), taker);
  const element = html("div.banner", { role: "status" }, said, offer);
  store.watch(
    ["model", "verdict", "errors", "pending", "repair", "engine", "accuracy", "precision", "ship", "tab"],
    (state) => {
      const { verdict, errors } = state;
      next = store.live ? nextStep(state, state.tab) : null;
      const words = verdict
        ? [html("b", verdict.headline), " ", [...verdict.doubts, verdict.detail].join(" ")]
        : html("b", next ? "Not checked." : "Converting…");
      offer.hidden = !next || !(hasTabs || next.tab === "verdict");
      element.dataset.tone = verdict?.tone ?? "";
      fill(taker, next?.label);
      fill(said, html("div.words", { title: verdict?.detail }, words), problem(errors.check));
    },
  );
  return element;
}

/**
 * @param {Store} store
 * @param {Verdict["undone"][number]} fix
 */
function undoneCard(store, { rule, node, others }) {
  const again = store.live && button("Apply again", () => store.act("apply", { rule, node }));
  return html(
    "div.undone",
    { "data-tone": "plain" },
    html(
      "header",
      html("span", "The fix ", html("code", rule), " is undone", node && ` at '${node}'`, "."),
      html("span.spacer"),
      again,
    ),
    others.map(([other, op]) => html("div", "Another rule, ", html("code", other), `, now rewrites ${op}.`)),
  );
}

/**
 * @param {Store} store
 * @param {Cause} cause
 */
function causeCard(store, cause) {
  const { nodes, rule } = cause;
  const all =
    nodes.length > MOST_LINKS && html("button.link", { onclick: () => store.select(nodes) }, `all ${nodes.length}`);
  const toggle = () => store.act(cause.applied ? "undo" : "apply", { rule });
  return html(
    "div.cause",
    { "data-tone": cause.tone },
    html(
      "header",
      html("b", cause.op),
      nodes.length > 0 && html("span.muted", counted(nodes.length, "node")),
      html("span.spacer"),
      store.live && rule && button(cause.applied ? "Undo fix" : "Apply fix", toggle),
    ),
    html("div", cause.reason),
    cause.fix && html("div", html("b", cause.applied ? "Fixed: " : "Way out: "), cause.fix),
    cause.nvidia !== "ok" && html("div.muted", `NVIDIA's parser: ${cause.nvidia}`),
    cause.source && html("div.muted", cause.source),
    html(
      "div.links",
      nodes.slice(0, MOST_LINKS).map((key) => nodeLink(store, key)),
      all,
    ),
  );
}

/** @param {Record<string, number>} counts */
function tally(counts) {
  const present = Object.keys(STATUSES).filter((status) => counts[status]);
  const bar = present.map((status) =>
    html("i", { style: `flex:${counts[status]};background:${STATUSES[status].colour}` }),
  );
  return [
    html("div.tally", bar),
    html(
      "div.legend",
      present.map((status) => swatch(STATUSES[status].colour, `${counts[status].toLocaleString("en")} ${status}`)),
    ),
  ];
}

/**
 * One step from a verdict on one shape to a verdict on a range.
 * @param {Store} store
 * @param {Verdict} verdict
 * @param {Model} model
 */
function rangeForm(store, { suggested, fixed }, model) {
  const { settings } = model;
  /** @type {(title: string, fields: Child, label: string, read: () => object) => HTMLElement} */
  const form = (title, fields, label, read) => {
    const check = button(label, () => store.act("open_model", { ...settings, ...read() }));
    return onEnter(html("div.range", html("h4", title), fields, html("div.toolbar", check)), check);
  };
  if (fixed || settings.dynamic_batch) {
    if (model.fixed_batch == null) return null;
    const usual = Math.max(USUAL_BATCH, 2 * model.fixed_batch);
    const batch = textbox("Largest batch to check", { value: settings.dynamic_batch || usual });
    const label = fixed ? "Make the batch dynamic" : "Check this range";
    return form("A dynamic batch", labelled("Batch up to", batch), label, () => ({ dynamic_batch: batch.value }));
  }
  const known =
    settings.profiles.length > 1 || model.has_growing_cache
      ? settings.profiles
      : [{ ...settings.profiles[0], ...suggested }];
  const profiles = profileFields(store, model, known, "to check");
  return form("A range of shapes", profiles.element, "Check this range", () => ({ profiles: profiles.read() }));
}

/**
 * @param {Store} store
 * @param {Model} model
 */
function portsAndNotes(store, { inputs, outputs, state, notes }) {
  const fedBy = new Map(Object.entries(state));
  const row = (/** @type {string[]} */ [name, type], /** @type {string} */ output = "") => [
    html("dt", name),
    html("dd", html("code", type), output && html("span.muted", ` ↻ from ${output}`)),
  ];
  return [
    html("h4", "Inputs"),
    html(
      "dl",
      inputs.map((port) => row(port, fedBy.get(port[0]))),
    ),
    html("h4", "Outputs"),
    html(
      "dl",
      outputs.map((port) => row(port)),
    ),
    notes.length && [html("h4", "Notes"), findings(store, notes)],
  ];
}

/**
 * Each part is filled by itself, so that what is typed in a form outlasts the news of the others.
 * @param {Store} store
 */
export function verdictView(store) {
  /** @type {(topics: Topic[], render: (state: State) => Child) => HTMLElement} */
  const following = (topics, render) => {
    const slot = html("div");
    store.watch(topics, (state) => fill(slot, render(state)));
    return slot;
  };
  const save = store.live && html("div.toolbar", saver(store, "Save model", "save_repair", "-repaired.onnx"));
  const range = html("div");
  let serial = 0;
  store.watch(["verdict"], ({ verdict, model }) => {
    if (!store.live || !verdict || !model || model.serial === serial) return;
    serial = model.serial;
    fill(range, rangeForm(store, verdict, model));
  });
  store.onLoad((model) => model.serial === serial || fill(range));
  return html(
    "section.verdict",
    following(
      ["verdict"],
      ({ verdict }) =>
        verdict && [
          tally(verdict.counts),
          findings(store, verdict.notes),
          verdict.undone.map((fix) => undoneCard(store, fix)),
        ],
    ),
    following(["errors"], ({ errors }) => [problem(errors.repair), problem(errors.device)]),
    following(
      ["repair"],
      ({ repair }) => repair && html("div.repair", html("h4", "Repaired model"), briefly(store, repair), save),
    ),
    following(
      ["verdict"],
      ({ verdict }) =>
        verdict?.causes.length && [
          html("h4", counted(verdict.causes.length, "blocker")),
          verdict.causes.map((cause) => causeCard(store, cause)),
        ],
    ),
    range,
    store.live && deviceForm(store),
    following(["model"], ({ model }) => model && portsAndNotes(store, model)),
    store.live && [
      html("h4", "One file with all that is shown here"),
      html("div.toolbar", saver(store, "Write report", "save_report", "-report.html")),
    ],
  );
}
