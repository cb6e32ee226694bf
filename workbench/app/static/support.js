// The support table: by operator at first, and by node once one is clicked.

import { STATUSES } from "./colours.js";
import { append, button, fill, html } from "./dom.js";
import { Table } from "./table.js";

/** @import { Store } from "./store.js" */
/** @import { Row, TableData } from "./topics.js" */

/**
 * @param {TableData} support
 * @returns {TableData}
 */
function byOperator({ columns, rows }) {
  const [op, status, reason, nvidia] = ["op", "status", "reason", "nvidia"].map((name) => columns.indexOf(name));
  const place = ["runs_on", "why"].filter((name) => columns.includes(name));
  const placeColumns = place.map((name) => columns.indexOf(name));
  /** @type {Map<string, Row[]>} */
  const groups = new Map();
  const keyColumns = [op, status, ...placeColumns.slice(0, 1)];
  for (const row of rows) append(groups, JSON.stringify(keyColumns.map((column) => row.cells[column])), row);
  const gravity = (/** @type {Row} */ row) => Object.keys(STATUSES).indexOf(String(row.cells[1]));
  const summary = [...groups.values()].map((members) => {
    const distinct = (/** @type {number} */ column) =>
      [...new Set(members.map((row) => row.cells[column]).filter(Boolean))].slice(0, 3).join(" | ");
    const { cells } = members[0];
    return {
      cells: [
        cells[op],
        cells[status],
        members.length,
        ...placeColumns.map(distinct),
        distinct(nvidia),
        distinct(reason),
      ],
      nodes: members.flatMap((row) => row.nodes),
      members,
    };
  });
  const isOnGpu = (/** @type {Row} */ row) => Number(place.length > 0 && row.cells[3] === "gpu");
  summary.sort((a, b) => gravity(a) - gravity(b) || isOnGpu(b) - isOnGpu(a) || b.members.length - a.members.length);
  return { columns: ["op", "status", "nodes", ...place, "nvidia", "reason"], rows: summary };
}

/** @param {Store} store */
export function supportView(store) {
  /** All operators, all nodes, or the nodes of the operator's row that has this node. */
  let level = /** @type {"operators" | "nodes" | {holding: string}} */ ("operators");
  const crumbs = html("span.crumbs");
  const support = () => store.state.support ?? { columns: [], rows: [] };
  const rowOf = (/** @type {string} */ key) => byOperator(support()).rows.find(({ nodes }) => nodes.includes(key));
  /** @type {Row | undefined} */
  let operator;
  const show = (/** @type {typeof level} */ wanted) => {
    operator = typeof wanted === "object" ? rowOf(wanted.holding) : undefined;
    level = typeof wanted === "object" && !operator ? "operators" : wanted;
    /** @type {(label: string, value: typeof level) => HTMLElement} */
    const crumb = (label, value) => button(label, () => show(value), { "aria-pressed": String(level === value) });
    fill(
      crumbs,
      crumb("By operator", "operators"),
      crumb("All nodes", "nodes"),
      operator && crumb(String(operator.cells[0]), level),
    );
    table.show({ ...support(), rows: operator?.members ?? support().rows }, level === "operators" ? byOperator : null);
  };
  const clicked = (/** @type {Row} */ row) => {
    if (row.members) show({ holding: row.nodes[0] });
    store.select(row.nodes.slice(0, 1));
  };
  const table = new Table(store, "support", { clicked, tools: crumbs });
  store.watch(["support"], () => show(level));
  store.watch(["selection"], ({ selection: [key] }) => {
    if (operator && !operator.nodes.includes(key) && rowOf(key)) show({ holding: key });
  });
  const placement = html("div.findings");
  store.watch(["verdict"], ({ verdict }) =>
    fill(placement, verdict?.placement && html("div.finding", { "data-tone": "plain" }, verdict.placement)),
  );
  table.element.prepend(placement);
  return table.element;
}
