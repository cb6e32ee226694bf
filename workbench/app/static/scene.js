// From a graph and the scopes that are open to positioned boxes, nodes and edges. Each open scope is laid out by itself.

import { clipped, nodeCard, scopeCard, textWidth } from "./cards.js";
import { counted } from "./dom.js";
import { isPort } from "./families.js";
import { layOut, newItem } from "./layout.js";

/** @import { Card } from "./cards.js" */
/** @import { Edge, Layout, Placed, Route } from "./layout.js" */
/** @import { GraphNode, Network } from "./topics.js" */

/**
 * @typedef {object} Part A node, a scope or a stub. Each has the fields of its kind.
 * @property {string} name
 * @property {GraphNode[]} members
 * @property {Item} parent
 * @property {number} depth
 * @property {GraphNode} [node] Of a node.
 * @property {GraphNode[]} targets Of a stub.
 * @property {string} key Of a scope, as are the rest.
 * @property {string} label
 * @property {Level["kind"]} [kind]
 * @property {Item[]} children
 * @property {Map<Item, Map<Item, Edge>>} edges
 * @property {Map<Item, Item>} ports
 * @property {Layout} [layout] While it is open.
 */
/** @typedef {Part & Card & Placed} Item */
/**
 * @typedef {{width: number, height: number, boxes: Item[], items: Item[], routes: Route[], itemOf: Map<string, Item>}}
 *   Scene
 */
/** @typedef {{label: string, kind: "scope" | "body" | "step"}} Level */
/** @typedef {(node: GraphNode) => Level[]} Grouping The boxes around a node, outermost first. */

export const BOX_HEADER = 30;
const BOX_PADDING = 12;
const MOST_NODES_UNBOXED = 2;
const MOST_NODES_ALL_OPEN = 40;
const ENOUGH_TO_SEE = 14;

/** @type {Grouping} */
export const byScope = ({ scope = [], within }) =>
  scope.map((label, depth) => ({ label, kind: within?.includes(depth) ? "body" : "scope" }));

/**
 * A body is a box however the graph is grouped.
 * @type {Grouping}
 */
export const byBody = (node) => (node.within ? byScope(node).filter(({ kind }) => kind === "body") : []);

/**
 * @param {Map<string, string>} steps The engine's step of each node.
 * @returns {Grouping}
 */
export function byStep(steps) {
  return (node) => {
    const label = steps.get(node.key);
    return label ? [...byBody(node), { label, kind: "step" }] : byBody(node);
  };
}

/**
 * @param {string} direction
 * @param {Item[]} others
 */
function stub(direction, others) {
  const name = others.length > 1 ? counted(others.length, "node") : others[0].name;
  const title = `${direction} ${clipped(name, 24)}`;
  const targets = others.flatMap((item) => item.targets ?? [item.members[0]]);
  return newItem({ isStub: true, name, title, targets, w: textWidth(title) + 14, h: 18 });
}

/**
 * @param {GraphNode} node
 * @param {Grouping} grouping
 */
export function scopesOf(node, grouping) {
  let key = "";
  return grouping(node).map(({ label, kind }) => {
    key += `\n${label}`;
    return { label, kind, key };
  });
}

/**
 * @param {GraphNode[]} nodes
 * @param {Grouping} grouping
 */
export function buildTree(nodes, grouping) {
  const root = newItem({ key: "", children: [], members: [] });
  /** @type {Map<string, Item>} */
  const groups = new Map();
  /** @type {Map<GraphNode, Item>} */
  const leaves = new Map();
  for (const node of nodes) {
    let parent = root;
    for (const scope of scopesOf(node, grouping)) {
      const group = groups.get(scope.key) ?? newItem({ ...scope, children: [], members: [] });
      if (!groups.has(scope.key)) parent.children.push(group);
      groups.set(scope.key, group);
      parent = group;
      parent.members.push(node);
    }
    const leaf = newItem({ node, members: [node], name: node.name });
    leaves.set(node, leaf);
    parent.children.push(leaf);
  }
  root.children = withoutWrapper(root.children.flatMap(unboxed));
  simplify(root, 0);
  return { root, leaves };
}

/**
 * What stands in an item's place. A scope with one thing in it is not worth a box, nor is a MatMul with its Add.
 * @param {Item} item
 * @returns {Item[]}
 */
function unboxed(item) {
  if (!item.children || item.kind === "body") return [item];
  if (item.kind === "scope" && item.members.length <= MOST_NODES_UNBOXED) return item.children.flatMap(unboxed);
  if (item.children.length > 1) return [item];
  const [only] = item.children;
  if (only.kind === "scope") only.label = `${item.label}/${only.label}`;
  return unboxed(only);
}

/**
 * A scope that holds all but the ports says nothing.
 * @param {Item[]} items
 * @returns {Item[]}
 */
function withoutWrapper(items) {
  const [only, another] = items.filter((item) => !item.members.every(isPort));
  const hasPorts = items.length > 1;
  if (another || only?.kind !== "scope" || !hasPorts) return items;
  return withoutWrapper(items.flatMap((item) => (item === only ? only.children.flatMap(unboxed) : item)));
}

/**
 * @param {Item} group
 * @param {number} depth
 */
function simplify(group, depth) {
  Object.assign(group, { depth, edges: new Map(), ports: new Map(), name: group.label });
  group.children = group.children.flatMap(unboxed);
  for (const child of group.children) {
    child.parent = group;
    child.depth = depth + 1;
    if (child.children) simplify(child, depth + 1);
  }
}

/**
 * @param {Item} group
 * @param {Item} from
 * @param {Item} to
 * @param {string} label
 */
function connect(group, from, to, label) {
  if (!group.edges.has(from)) group.edges.set(from, new Map());
  const edges = group.edges.get(from);
  // One edge stands for all those between two scopes.
  const isOnly = (edges?.get(to)?.label ?? label) === label;
  edges?.set(to, { from, to, label: isOnly ? label : "" });
}

/**
 * The outermost closed scope around an item, or else the item.
 * @param {Item} item
 * @param {(scope: Item) => boolean} isClosed
 */
function inSight(item, isClosed) {
  let seen = item;
  for (let scope = item.parent; scope.depth; scope = scope.parent) if (isClosed(scope)) seen = scope;
  return seen;
}

/**
 * An edge joins the two siblings that hold its ends. Inside an open scope, a stub says where it comes from.
 * @param {Item} source
 * @param {Item} target
 * @param {string} label
 * @param {Set<string>} open
 */
function lift(source, target, label, open) {
  let [from, to] = [source, target];
  while (from.parent !== to.parent) {
    if (from.depth > to.depth) {
      from = from.parent;
      continue;
    }
    const { ports, key } = to.parent;
    if (open.has(key)) {
      // A decoder's caches enter a box as one, even while their own scope is open.
      const isToBox = !to.node;
      const seen = inSight(source, (scope) => !open.has(scope.key) || (isToBox && scope.members.every(isPort)));
      const port = ports.get(seen) ?? Object.assign(stub("from", [seen]), { targets: [] });
      if (!port.targets.includes(source.members[0])) port.targets.push(source.members[0]);
      ports.set(seen, port);
      connect(to.parent, port, to, label);
    }
    to = to.parent;
  }
  if (from !== to) connect(from.parent, from, to, label);
}

/**
 * The box around a node says the rest.
 * @param {Item} scope
 * @param {string} name
 */
function nameWithin({ label }, name) {
  const at = label ? name.lastIndexOf(`${label}/`) : -1;
  return at < 0 ? name : name.slice(at + label.length + 1);
}

/**
 * @param {Item} group
 * @param {Set<string>} open
 * @returns {Layout}
 */
function measure(group, open) {
  for (const child of group.children) {
    const { node } = child;
    if (node) Object.assign(child, nodeCard(node, nameWithin(group, node.name)), { isSilent: isPort(node) });
    else Object.assign(child, scopeCard(child.label, child.members));
    if (node || !open.has(child.key)) continue;
    const { width, height } = measure(child, open);
    Object.assign(child, { w: Math.max(child.w, width + 2 * BOX_PADDING), h: height + BOX_HEADER + BOX_PADDING });
  }
  const edges = [...group.edges.values()].flatMap((byTarget) => [...byTarget.values()]);
  group.layout = layOut([...group.ports.values(), ...group.children], edges, stub);
  return group.layout;
}

/**
 * @param {Layout} layout
 * @param {number} left
 * @param {number} top
 * @param {Scene} scene
 */
function place(layout, left, top, scene) {
  for (const cell of layout.cells) {
    Object.assign(cell, { x: cell.x + left, y: cell.y + top, rowEnd: cell.rowEnd + top });
    if (cell.isBend) continue;
    (cell.layout ? scene.boxes : scene.items).push(cell);
    if (cell.layout) place(cell.layout, cell.x - cell.layout.width / 2, cell.y + BOX_HEADER, scene);
    else for (const node of cell.members ?? []) scene.itemOf.set(node.key, cell);
  }
  for (const route of layout.routes) scene.routes.push(route);
}

/**
 * @param {Network} graph
 * @param {{isShown: (node: any) => boolean, grouping: Grouping, open: Set<string>}} choices
 */
export function buildScene(graph, { isShown, grouping, open }) {
  const { root, leaves } = buildTree(graph.nodes.filter(isShown), grouping);
  for (const [from, to, label] of graph.edges) {
    const [source, target] = [leaves.get(graph.nodes[from]), leaves.get(graph.nodes[to])];
    if (source && target) lift(source, target, label, open);
  }
  const layout = measure(root, open);
  /** @type {Scene} */
  const scene = { width: layout.width, height: layout.height, boxes: [], items: [], routes: [], itemOf: new Map() };
  place(layout, 0, 0, scene);
  return scene;
}

/**
 * Open the largest scopes and bodies until there is something to see. A scope of ports has nothing to show.
 * @param {GraphNode[]} nodes
 * @param {Grouping} grouping
 * @returns {Set<string>}
 */
export function scopesWorthOpening(nodes, grouping) {
  const open = new Set();
  let showing = buildTree(nodes, grouping).root.children;
  while (showing.length < ENOUGH_TO_SEE || nodes.length <= MOST_NODES_ALL_OPEN) {
    const closed = showing.filter((item) => item.children && (item.kind === "body" || !item.members.every(isPort)));
    const [largest] = closed.sort((a, b) => b.members.length - a.members.length);
    if (!largest) break;
    open.add(largest.key);
    showing = showing.filter((item) => item !== largest).concat(largest.children);
  }
  return open;
}
