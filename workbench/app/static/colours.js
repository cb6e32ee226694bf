// What a node's colour means. Categories take Okabe and Ito's colours, which colour-blind readers can tell apart.

import { PLACES, placeOverlays } from "./dla.js";
import { html, shown } from "./dom.js";
import { familiesAmong, familyOf, isPort } from "./families.js";

/** @import { Child } from "./dom.js" */
/** @import { GraphNode, Overlay, State } from "./topics.js" */

/**
 * @typedef {object} Colouring
 * @property {(members: GraphNode[]) => string | undefined} colourOf
 * @property {() => Child} legend
 * @property {boolean} [isByKind] Only then do statuses have their colours, which other colourings use too.
 */

/**
 * The gravest first, since a closed scope shows the first that it holds.
 * @type {Record<string, {colour: string, mark: string}>}
 */
export const STATUSES = {
  unsupported: { colour: "#d55e00", mark: "✕" },
  invalid: { colour: "#cc79a7", mark: "!" },
  refused: { colour: "#f08a5d", mark: "⚑" },
  blocked: { colour: "#8c8c8c", mark: "⊘" },
  rewritten: { colour: "#e69f00", mark: "✎" },
  plugin: { colour: "#009e73", mark: "◆" },
  native: { colour: "#56b4e9", mark: "" },
};
export const STATE_MARK = "↻";
const PRECISIONS = {
  fp32: "#d55e00",
  bf16: "#009e73",
  fp16: "#56b4e9",
  fp8: "#cc79a7",
  int8: "#0072b2",
  int4: "#f0e442",
};
const RAMP = ["#fff3b0", "#fed976", "#feb24c", "#fd8d3c", "#f03b20", "#bd0026"];
const NOT_FINITE = "#7b3294";

/** @param {GraphNode} node */
export function needsAttention(node) {
  return ["unsupported", "invalid", "refused", "rewritten"].includes(node.status ?? "");
}

const FLAGGED = Object.keys(STATUSES).filter((status) => STATUSES[status].mark);

/**
 * The gravest status among these nodes, unless all are native.
 * @param {GraphNode[]} members
 */
export function gravest(members) {
  const flagged = members.filter(({ status }) => status && status !== "native");
  return flagged.length ? FLAGGED.find((status) => flagged.some((node) => node.status === status)) : undefined;
}

/**
 * Black or white, whichever has the greater contrast with a colour that is written as #rrggbb.
 * @param {string} colour
 */
export function inkOn(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => (Number.parseInt(colour.slice(at, at + 2), 16) / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.18 ? "#000" : "#fff";
}

/**
 * A status as it looks on a node.
 * @param {string} status
 */
export function flag(status) {
  const { colour, mark } = STATUSES[status];
  return html("span.flag", { style: `background:${colour};color:${inkOn(colour)}` }, `${mark} ${status}`);
}

/**
 * @param {string} colour
 * @param {string} label
 */
export function swatch(colour, label) {
  return html("span.key", html("i", { style: `background:${colour}` }), label);
}

/**
 * @param {Record<string, string>} colours
 * @param {(node: GraphNode) => unknown} categoryOf
 * @param {GraphNode[]} nodes
 * @returns {Colouring}
 */
function byCategory(colours, categoryOf, nodes) {
  const present = new Set(nodes.map(categoryOf));
  const categories = Object.keys(colours).filter((category) => present.has(category));
  return {
    colourOf: (members) =>
      colours[categories.find((category) => members.some((node) => categoryOf(node) === category)) ?? ""],
    legend: () => categories.map((name) => swatch(colours[name], name)),
  };
}

/**
 * @param {GraphNode[]} nodes
 * @returns {Colouring}
 */
export function byKind(nodes) {
  const legend = () => [
    FLAGGED.filter((status) => nodes.some((node) => node.status === status)).map(flag),
    html(
      "span.families",
      familiesAmong(nodes).map(([{ colour, name }]) => swatch(colour, name)),
      nodes.some(({ state }) => state) && html("span.key", `${STATE_MARK} fed back`),
    ),
  ];
  const colourOf = (/** @type {GraphNode[]} */ [node, another]) =>
    another || isPort(node) ? undefined : familyOf(node.op).colour;
  return { colourOf, legend, isByKind: true };
}

/**
 * Times add up, and get a linear scale. That of errors is logarithmic, and reaches at least `alarming`, lest rounding
 * noise show as red. Text is NaN or infinity.
 * @param {Overlay} overlay
 * @returns {Colouring}
 */
function byAmount({ label, adds, alarming, parts, ...overlay }) {
  const [values, partOf] = [new Map(overlay.values), new Map(parts)];
  const amounts = [...values.values()].filter((value) => typeof value === "number").filter((value) => value > 0);
  const high = amounts.reduce((most, value) => Math.max(most, value), alarming);
  const low = adds
    ? 0
    : Math.max(
        amounts.reduce((least, value) => Math.min(least, value), high),
        high / 1e4,
        alarming / 100,
      );
  const colourOf = (/** @type {GraphNode[]} */ members) => {
    const distinct = new Map(members.map(({ key }) => [partOf.get(key) ?? key, values.get(key)]));
    const found = [...distinct.values()].filter((value) => value != null);
    if (!found.length) return undefined;
    if (found.some((value) => typeof value === "string")) return NOT_FINITE;
    const amount = found.map(Number).reduce((a, b) => (adds ? a + b : Math.max(a, b)));
    const share = amount <= low ? 0 : adds ? amount / high : Math.log(amount / low) / Math.log(high / low);
    return RAMP[Math.min(Math.floor(share * RAMP.length), RAMP.length - 1)];
  };
  const ramp = () =>
    html(
      "span.ramp",
      RAMP.map((colour) => html("i", { style: `background:${colour}` })),
    );
  const broken = [...values.values()].some((value) => typeof value === "string");
  const legend = () => [
    html("span.key", `${label} ${shown(low)}`, ramp(), shown(high)),
    broken && swatch(NOT_FINITE, "NaN or inf"),
  ];
  return { colourOf, legend };
}

/**
 * The colourings that the results so far allow, by name.
 * @param {State} state
 */
export function overlays(state) {
  const results = [state.accuracy, state.timing, state.engine, state.precision, state.ship];
  const all = [...placeOverlays(state.support), ...results.flatMap((result) => result?.overlays ?? [])];
  return new Map(all.map((overlay) => [overlay.name, overlay]));
}

/**
 * @param {Overlay | undefined} overlay
 * @param {GraphNode[]} nodes
 */
export function colouring(overlay, nodes) {
  if (!overlay) return byKind(nodes);
  const values = new Map(overlay.values);
  if (overlay.name === "precision") return byCategory(PRECISIONS, (node) => values.get(node.key), nodes);
  if (overlay.name === "runs on") return byCategory(PLACES, (node) => values.get(node.key), nodes);
  return byAmount(overlay);
}
