// What a node, a port or a closed scope says, and the room that this takes.

import { gravest, STATE_MARK, STATUSES } from "./colours.js";
import { counted } from "./dom.js";
import { isPort } from "./families.js";

/** @import { GraphNode } from "./topics.js" */

/**
 * @typedef {object} Card
 * @property {string} title
 * @property {string[][]} rows Each has a name in bold, which may be empty, and a text.
 * @property {{status: string, text: string} | null} flag A status in words, so that no colour need be told apart.
 * @property {number} w
 * @property {number} h
 */

export const HEADER = 22;
export const ROW = 14;
export const FLAG = 17;
export const PADDING = 8;
export const SMALL_FONT = 10;
export const TITLE_FONT = 12;
export const BOLD = 1.14;
const MOST_CONSTANTS = 4;
const LONGEST_TITLE = 36;
const LONGEST_NAME = 22;
const LONGEST_DETAIL = 26;
const MOST_DETAIL_ROWS = 4;

/** In ems, by character code, as in the widest of the usual system fonts. */
const WIDTHS = Array.from({ length: 256 }, (_, code) => {
  const character = String.fromCharCode(code);
  if (/[ ijlft.,:;'!|/()[\]r-]/.test(character)) return 0.4;
  if (/[mwMW@%]/.test(character)) return 1;
  return /[A-Z×+=<>#&]/.test(character) ? 0.8 : 0.64;
});

/**
 * An estimate that errs on the wide side. To measure thousands of texts in the page would take too long.
 * @param {string} text
 * @param {number} size
 */
export function textWidth(text, size = SMALL_FONT) {
  let ems = 0;
  for (let index = 0; index < text.length; index++) ems += WIDTHS[text.charCodeAt(index)] ?? 1;
  return ems * size;
}

/**
 * The end of a name, from the start of one of its parts unless that loses half of the room.
 * @param {string} text
 * @param {number} most
 */
export function clipped(text, most) {
  if (text.length <= most) return text;
  const end = text.slice(1 - most);
  const part = end.indexOf(text.includes("/") ? "/" : ".");
  if (part < 0 || part > most / 2) return `…${end}`;
  return `…${end.slice(end[part] === "." ? part + 1 : part)}`;
}

/**
 * A sentence in a few rows.
 * @param {string} text
 */
function wrapped(text) {
  const rows = [];
  let rest = text;
  while (rest.length > LONGEST_DETAIL) {
    if (rows.length === MOST_DETAIL_ROWS - 1) return [...rows, `${rest.slice(0, LONGEST_DETAIL - 1)}…`];
    const space = rest.lastIndexOf(" ", LONGEST_DETAIL);
    const end = space > 0 ? space : LONGEST_DETAIL;
    rows.push(rest.slice(0, end));
    rest = rest.slice(end).trim();
  }
  return [...rows, rest];
}

/** @param {GraphNode[]} members */
function flagOf(members) {
  const status = gravest(members);
  if (!status) return null;
  const count = members.length > 1 ? `${members.filter((node) => node.status === status).length} ` : "";
  return { status, text: `${STATUSES[status].mark} ${count}${status}` };
}

/**
 * @param {string} title
 * @param {string[][]} rows
 * @param {GraphNode[]} members
 * @returns {Card}
 */
function card(title, rows, members) {
  const flag = flagOf(members);
  let widest = Math.max(textWidth(title, TITLE_FONT), textWidth(flag?.text ?? "")) * BOLD;
  for (const [name, text] of rows)
    widest = Math.max(widest, (name ? textWidth(`${name} `) * BOLD : 0) + textWidth(text));
  const h = HEADER + (rows.length ? rows.length * ROW + 5 : 0) + (flag ? FLAG : 0);
  return { title, rows, flag, w: Math.max(64, Math.ceil(widest) + 2 * PADDING), h };
}

/**
 * @param {GraphNode} node
 * @param {string} name What is left of its name, where the boxes around it say the rest.
 */
export function nodeCard(node, name) {
  const rows = [];
  if (node.detail) rows.push(...(isPort(node) ? [node.detail] : wrapped(node.detail)).map((row) => ["", row]));
  else if (!isPort(node) && name !== node.op) rows.push(["", clipped(name, LONGEST_NAME)]);
  if (node.becomes) rows.push(["", `gives ${clipped(node.becomes, LONGEST_NAME)}`]);
  if (node.state) rows.push(["", `${STATE_MARK} ${node.state[0]} ${clipped(node.state[1], LONGEST_TITLE)}`]);
  const constants = node.constants ?? [];
  if (constants.length <= MOST_CONSTANTS) rows.push(...constants);
  else rows.push(...constants.slice(0, MOST_CONSTANTS - 1), ["", `and ${constants.length - MOST_CONSTANTS + 1} more`]);
  return card(clipped(isPort(node) ? node.name : node.op, LONGEST_TITLE), rows, [node]);
}

/**
 * @param {string} label
 * @param {GraphNode[]} members
 */
export function scopeCard(label, members) {
  const nodes = members.filter((node) => !isPort(node));
  const count = nodes.length ? counted(nodes.length, "node") : counted(members.length, members[0].kind);
  return card(`▸ ${clipped(label, LONGEST_TITLE)}`, [["", count]], members);
}
