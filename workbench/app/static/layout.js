// A layered layout of one level of a graph: ranks, then the order within each rank, then positions.

import { textWidth } from "./cards.js";

/** @import { Item } from "./scene.js" */

/**
 * @typedef {object} Placed What the layout needs of an item, and what it works out.
 * @property {number} w
 * @property {number} h
 * @property {number} x Of its centre.
 * @property {number} y Of its top.
 * @property {number} rowEnd Where its edges begin to curve. Until there, all the edges of its row run straight down.
 * @property {string} caption The shape that its edges carry, which stands to their right just above `rowEnd`.
 * @property {number} reach How far the caption takes up room to the right of `x`.
 * @property {number} rank
 * @property {number} turn Its place in the topological order, from 1.
 * @property {number} waiting
 * @property {number} wish
 * @property {number} offset
 * @property {Edge[]} ins
 * @property {Edge[]} outs
 * @property {Item[]} above
 * @property {Item[]} below
 * @property {Item[]} anchor
 * @property {boolean} isBend
 * @property {boolean} isStub
 * @property {boolean} [isSilent] It needs no caption, since it shows its shape itself.
 */
/** @typedef {{from: Item, to: Item, label: string}} Edge */
/** @typedef {{cells: Item[]}} Route */
/** @typedef {{cells: Item[], routes: Route[], width: number, height: number}} Layout */
/** @typedef {"above" | "below" | "anchor"} Side */
/** @typedef {(direction: string, others: Item[]) => Item} MakeStub */

export const CAPTION = { indent: 5, height: 19 };
const RANK_GAP = { least: 22, most: 72 };
const ITEM_GAP = 18;
const LONGEST_EDGE = 24;
const SWEEPS = 4;

/**
 * Every item and bend starts with the same fields in the same order, which makes the sweeps over them much quicker.
 * The rest of its fields come with the scene.
 * @param {Partial<Item>} fields
 */
export function newItem(fields) {
  const item = {
    x: 0,
    y: 0,
    w: 0,
    h: 0,
    wish: 0,
    offset: 0,
    reach: 0,
    rowEnd: 0,
    rank: 0,
    turn: 0,
    above: [],
    below: [],
    caption: "",
    isBend: false,
    isStub: false,
  };
  return /** @type {Item} */ (Object.assign(item, fields));
}

/**
 * Sort topologically. Collapsing scopes makes cycles, which are broken at the item that comes first in the model.
 * @param {Item[]} items
 */
function sorted(items) {
  /** @type {Item[]} */
  const order = [];
  const place = (/** @type {Item} */ item) => {
    item.turn = order.push(item);
  };
  for (const item of items) {
    item.waiting = item.ins.length;
    if (!item.waiting) place(item);
  }
  for (let next = 0, earliest = 0; next < items.length; next++) {
    while (next === order.length) if (!items[earliest++].turn) place(items[earliest - 1]);
    for (const { to } of order[next].outs) if (--to.waiting === 0 && !to.turn) place(to);
  }
  return order;
}

/** @param {Item[]} order */
function assignRanks(order) {
  const forward = (/** @type {Edge} */ edge) => edge.from.turn < edge.to.turn;
  for (const item of order) {
    item.rank = item.ins.reduce((rank, edge) => (forward(edge) ? Math.max(rank, edge.from.rank + 1) : rank), 0);
  }
  // Side branches move down to where they are used.
  for (const item of order.toReversed()) {
    const outs = item.outs.filter(forward);
    if (!outs.length || item.ins.length > outs.length) continue;
    item.rank = outs.reduce((rank, edge) => Math.min(rank, edge.to.rank - 1), Infinity);
  }
}

/**
 * @param {Item} upper
 * @param {Item} lower
 */
function join(upper, lower) {
  upper.below.push(lower);
  lower.above.push(upper);
}

/**
 * All of an item's edges leave it as one, so they get a caption only if it is true of them all.
 * @param {Item} item
 * @param {string[]} labels
 */
function caption(item, labels) {
  const distinct = [...new Set(labels)];
  item.caption = item.isSilent || distinct.length > 2 || distinct.includes("") ? "" : distinct.join(", ");
  item.reach = item.caption ? textWidth(item.caption) + 2 * CAPTION.indent : 0;
  return item;
}

/**
 * The least distance between the centres of neighbours. A caption lies below both, and need only clear the edges.
 * @param {Item} left
 * @param {Item} right
 */
function spacing(left, right) {
  return Math.max((left.w + right.w) / 2 + ITEM_GAP, left.reach + CAPTION.indent);
}

/**
 * Give each edge the cells that it passes through. A long or backward edge becomes a stub at either end.
 * @param {Item[]} order
 * @param {MakeStub} makeStub
 */
function route(order, makeStub) {
  const cells = [...order];
  /** @type {Route[]} */
  const routes = [];
  /** @type {(cell: Item, rank: number) => Item} */
  const add = (cell, rank) => {
    cell.rank = rank;
    cells.push(cell);
    return cell;
  };
  /** @type {(from: Item, to: Item) => void} */
  const direct = (from, to) => {
    join(from, to);
    routes.push({ cells: [from, to] });
  };
  for (const from of order) {
    const trunk = [from];
    const far = [];
    caption(
      from,
      from.outs.map(({ label }) => label),
    );
    for (const { to, label } of from.outs) {
      const span = to.rank - from.rank;
      if (span < 1 || span > LONGEST_EDGE) {
        far.push(to);
        direct(add(caption(makeStub("from", [from]), [label]), to.rank - 1), to);
        continue;
      }
      while (trunk.length < span) {
        trunk.push(add(newItem({ isBend: true }), from.rank + trunk.length));
        join(trunk[trunk.length - 2], trunk[trunk.length - 1]);
      }
      join(trunk[span - 1], to);
      routes.push({ cells: [...trunk.slice(0, span), to] });
    }
    if (far.length && !from.isStub) direct(from, add(makeStub("to", far), from.rank + 1));
  }
  return { cells, routes };
}

/**
 * @param {Item[][]} rows
 * @param {(row: Item[], side: Side) => void} visit
 */
function sweep(rows, visit) {
  for (let round = 0; round < SWEEPS; round++) {
    for (let rank = rows.length - 1; rank >= 0; rank--) visit(rows[rank], "below");
    for (const row of rows) visit(row, "above");
  }
}

/** @param {Item[]} row */
function pack(row) {
  let x = -row.reduce((sum, cell) => sum + cell.w + ITEM_GAP, 0) / 2;
  for (const cell of row) {
    cell.x = x + (cell.w + ITEM_GAP) / 2;
    x += cell.w + ITEM_GAP;
  }
}

/**
 * @param {Item[]} row
 * @param {Side} side
 */
function untangle(row, side) {
  if (row.length === 1) return;
  for (const cell of row) {
    const others = cell[side];
    cell.wish = others.length ? others.reduce((sum, other) => sum + other.x, 0) / others.length : cell.x;
  }
  pack(row.sort((a, b) => a.wish - b.wish));
}

/**
 * Set the place that a cell wishes for, and return how much that counts. A node lines up with nodes rather than with
 * the edges that bypass them, which keeps the main path straight.
 * @param {Item} cell
 * @param {Item[]} others
 */
function wish(cell, others) {
  let sum = 0;
  let alikeSum = 0;
  let alike = 0;
  for (const other of others) {
    sum += other.x;
    if (other.isStub || other.isBend !== cell.isBend) continue;
    alikeSum += other.x;
    alike++;
  }
  if (!others.length) {
    cell.wish = cell.x;
    return 0.01;
  }
  cell.wish = alike ? alikeSum / alike : sum / others.length;
  if (cell.isBend) return alike ? 0.6 : 0.05;
  return cell.isStub ? 0.1 : 1;
}

/**
 * The positions nearest to the cells' wishes that keep their order and gaps: an isotonic regression.
 * @param {Item[]} row
 * @param {Side} side
 */
function align(row, side) {
  /** @type {{start: number, sum: number, weight: number}[]} */
  const pools = [];
  let offset = 0;
  row.forEach((cell, index) => {
    offset += index ? spacing(row[index - 1], cell) : 0;
    cell.offset = offset;
    const weight = wish(cell, cell[side]);
    const pool = { start: index, sum: (cell.wish - offset) * weight, weight };
    for (let last = pools.at(-1); last && last.sum / last.weight > pool.sum / pool.weight; last = pools.at(-1)) {
      pools.pop();
      pool.start = last.start;
      pool.sum += last.sum;
      pool.weight += last.weight;
    }
    pools.push(pool);
  });
  let pool = 0;
  row.forEach((cell, index) => {
    if (pools[pool + 1]?.start === index) pool++;
    cell.x = pools[pool].sum / pools[pool].weight + cell.offset;
  });
}

/**
 * Items have `w` and `h`, and get their centre `x` and top `y`.
 * @param {Item[]} items
 * @param {Edge[]} edges
 * @param {MakeStub} makeStub
 * @returns {Layout}
 */
export function layOut(items, edges, makeStub) {
  for (const item of items) Object.assign(item, { ins: [], outs: [] });
  for (const edge of edges) {
    edge.from.outs.push(edge);
    edge.to.ins.push(edge);
  }
  const order = sorted(items);
  assignRanks(order);
  const { cells, routes } = route(order, makeStub);
  /** @type {Item[][]} */
  const sparse = [];
  for (const cell of cells) {
    sparse[cell.rank + 1] ??= [];
    sparse[cell.rank + 1].push(cell);
  }
  const rows = sparse.filter(Boolean);
  rows.forEach(pack);
  sweep(rows, untangle);
  sweep(rows, align);
  for (const row of rows.toReversed()) if (row.some((cell) => !cell.above.length)) settleSources(row);
  const left = cells.reduce((least, cell) => Math.min(least, cell.x - cell.w / 2), Infinity);
  for (const cell of cells) cell.x -= left;
  const width = cells.reduce((most, cell) => Math.max(most, cell.x + Math.max(cell.w / 2, cell.reach)), 0);
  return { cells, routes, width, height: stack(rows) };
}

/**
 * Put each row below the last, and return the height of all. Edges that go far sideways get more room to do so.
 * @param {Item[][]} rows
 */
function stack(rows) {
  let [y, end] = [0, 0];
  for (const row of rows) {
    const height = row.reduce((most, cell) => Math.max(most, cell.h), 0);
    let sideways = 0;
    end = y + height + (row.some((cell) => cell.caption) ? CAPTION.height : 0);
    for (const cell of row) {
      cell.y = y + (cell.above.length ? 0 : height - cell.h);
      cell.rowEnd = end;
      for (const lower of cell.below) sideways = Math.max(sideways, Math.abs(lower.x - cell.x));
    }
    y = end + Math.min(RANK_GAP.least + sideways / 12, RANK_GAP.most);
  }
  return end;
}

/**
 * The last sweep went downwards, which leaves a cell with nothing above it wherever it was.
 * @param {Item[]} row
 */
function settleSources(row) {
  for (const cell of row) cell.anchor = cell.above.length ? [cell] : cell.below;
  align(row, "anchor");
}
