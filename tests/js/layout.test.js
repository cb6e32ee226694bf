import assert from "node:assert/strict";
import { test } from "node:test";
import { clipped, SMALL_FONT, textWidth } from "../../workbench/app/static/cards.js";
import { pieces } from "../../workbench/app/static/drawing.js";
import { CAPTION } from "../../workbench/app/static/layout.js";
import { buildScene, byBody, byScope, scopesWorthOpening } from "../../workbench/app/static/scene.js";

const node = (name, scope = []) => ({ key: name, name, op: "Op", kind: "", scope });

function sceneOf(nodes, edges, open = [], grouping = byScope) {
  const graph = { nodes, edges: edges.map(([from, to, label = ""]) => [from, to, label]) };
  return buildScene(graph, { isShown: () => true, grouping, open: new Set(open) });
}

function randomGraph(seed) {
  let state = seed;
  const below = (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  const nodes = Array.from({ length: 10 + below(80) }, (_, n) => node(`n${"x".repeat(below(30))}${n}`));
  const edges = nodes
    .slice(1)
    .flatMap((_, n) => Array.from({ length: below(3) }, () => [n - below(Math.min(n + 1, 9)), n + 1]));
  return { nodes, edges };
}

const overlap = (a, b) => Math.abs(a.x - b.x) < (a.w + b.w) / 2 && a.y < b.y + b.h && b.y < a.y + a.h;

test("in any graph, edges run downwards, no two items overlap, and all lie within the scene", () => {
  for (let seed = 1; seed <= 100; seed++) {
    const { nodes, edges } = randomGraph(seed);
    const { items, itemOf, width, height } = sceneOf(nodes, edges);
    for (const ends of edges) {
      const [from, to] = ends.map((end) => itemOf.get(nodes[end].key));
      assert.ok(from.y + from.h < to.y, `seed ${seed}`);
    }
    for (const [index, item] of items.entries()) {
      assert.ok(!items.slice(index + 1).some((other) => overlap(item, other)), `seed ${seed}`);
      assert.ok(item.x - item.w / 2 > -1e-6 && item.x + item.w / 2 < width + 1e-6 && item.y + item.h <= height);
    }
  }
});

test("a chain is straight, and an edge along all of it becomes two stubs", () => {
  const nodes = Array.from({ length: 40 }, (_, n) => node(`n${n}`));
  const chain = nodes.slice(1).map((_, n) => [n, n + 1]);
  assert.equal(new Set(sceneOf(nodes, chain).items.map(({ x }) => Math.round(x))).size, 1);
  const stubs = sceneOf(nodes, [...chain, [0, 39]]).items.filter(({ isStub }) => isStub);
  assert.deepEqual(stubs.map(({ title }) => title).sort(), ["from n0", "to n39"]);
});

test("closed scopes that feed each other are both placed, and an open one holds its nodes", () => {
  const nodes = [node("a1", ["a"]), node("b1", ["b"]), node("a2", ["a"]), node("b2", ["b"])];
  nodes.push(node("a3", ["a"]), node("b3", ["b"]));
  const edges = [
    [0, 1],
    [1, 2],
    [2, 3],
  ];
  const closed = sceneOf(nodes, edges).itemOf;
  assert.equal(closed.get("a1"), closed.get("a2"));
  assert.ok(closed.get("a1").y < closed.get("b1").y);
  const { boxes, itemOf } = sceneOf(nodes, edges, ["\na"]);
  const [box] = boxes;
  for (const { x, y, w, h } of [itemOf.get("a1"), itemOf.get("a2")]) {
    assert.ok(Math.abs(x - box.x) + w / 2 < box.w / 2 && y > box.y && y + h < box.y + box.h);
  }
});

test("scopes are opened, the largest first, until there is something to see", () => {
  const within = (scope, count) => Array.from({ length: count }, (_, n) => node(`${scope}${n}`, [scope]));
  assert.deepEqual([...scopesWorthOpening([...within("small", 3), ...within("large", 50)], byScope)], ["\nlarge"]);
});

/** Points along an edge's piece, read from the path that is drawn. */
function pointsOf(piece) {
  const points = [];
  for (const [, command, text] of piece.matchAll(/([MVC])([^MVC]+)/g)) {
    const numbers = text.split(" ").map(Number);
    if (command === "M") {
      points.push(numbers);
      continue;
    }
    const [x, y] = points.at(-1);
    const curve = command === "V" ? [x, y, x, numbers[0], x, numbers[0]] : numbers;
    for (let turn = 1; turn <= 40; turn++) {
      const t = turn / 40;
      const along = (start, [a, b, c]) => (1 - t) ** 3 * start + 3 * t * (1 - t) * ((1 - t) * a + t * b) + t ** 3 * c;
      points.push([along(x, [curve[0], curve[2], curve[4]]), along(y, [curve[1], curve[3], curve[5]])]);
    }
  }
  return points;
}

function captionBox({ x, rowEnd, caption }) {
  const w = textWidth(caption);
  return { x: x + CAPTION.indent + w / 2, y: rowEnd - SMALL_FONT - 1, w, h: SMALL_FONT + 1 };
}

const holds = (box, [x, y]) => Math.abs(x - box.x) < box.w / 2 && y > box.y && y < box.y + box.h - 1e-6;

test("no edge crosses a caption or a node, and no caption touches a node, another caption or a box's side", () => {
  for (let seed = 1; seed <= 25; seed++) {
    const { nodes, edges } = randomGraph(seed);
    for (const [index, each] of nodes.entries()) {
      each.scope = seed % 2 ? [`s${Math.floor(index / 12)}`] : [];
      each.constants = Array.from({ length: index % 4 }, () => ["W", "⟨64×3×7×7⟩"]);
    }
    const labelled = edges.map(([from, to]) => [from, to, `batch${"×384".repeat(from % 7)}`]);
    const { items, boxes, routes, width } = sceneOf(nodes, labelled, ["\ns0", "\ns2", "\ns3"]);
    const captions = [...items, ...boxes].filter(({ caption }) => caption).map(captionBox);
    const points = [...new Set(routes.flatMap(pieces))].flatMap(pointsOf);
    assert.ok(captions.length > 0);
    for (const item of items) assert.ok(!points.some((point) => holds(item, point)));
    for (const [index, caption] of captions.entries()) {
      assert.ok(!points.some((point) => holds(caption, point)), `seed ${seed}`);
      const sides = boxes.flatMap((box) => [-1, 1].map((side) => ({ ...box, x: box.x + (side * box.w) / 2, w: 1 })));
      assert.ok(![...items, ...sides, ...captions.slice(index + 1)].some((other) => overlap(caption, other)));
      assert.ok(caption.x + caption.w / 2 <= width);
    }
  }
});

test("edges that enter one node from one side end apart", () => {
  const nodes = [0, 1, 2, 3, 4].map((index) => node(`${index}`));
  const edges = [0, 1, 2, 3].map((from) => [from, 4, ""]);
  const { routes } = buildScene({ nodes, edges }, { isShown: () => true, grouping: byBody, open: new Set() });
  const ends = routes.map((route) => pointsOf(pieces(route).at(-1)).at(-1)[0]).sort((a, b) => a - b);
  assert.ok(ends.slice(1).every((x, index) => x - ends[index] > 7));
});

test("a caption never gives one output's shape for all of a node's", () => {
  const nodes = ["split", "a", "b", "c"].map((name) => node(name));
  const captionWith = (...labels) =>
    sceneOf(
      nodes,
      labels.map((label, n) => [0, n + 1, label]),
    ).itemOf.get("split").caption;
  assert.equal(captionWith("2×3", "2×3", "2×3"), "2×3");
  assert.equal(captionWith("2×3", "2×5", "2×3"), "2×3, 2×5");
  assert.equal(captionWith("2×3", "2×5", "2×7"), "");
  assert.equal(captionWith("2×3", "", "2×3"), "");
});

test("scopes work inside a body, which stays a box in a flat graph", () => {
  const inBody = (name, ...scope) => ({ ...node(name, ["model", "Loop l", ...scope]), within: [1] });
  const nodes = [inBody("a", "cell"), inBody("b", "cell"), inBody("c", "cell"), inBody("l")];
  const scoped = sceneOf(nodes, [], ["\nmodel\nLoop l"]);
  assert.deepEqual(scoped.items.map(({ name }) => name).sort(), ["cell", "l"]);
  const flat = sceneOf(nodes, [], ["\nLoop l"], byBody);
  assert.deepEqual([flat.boxes[0].kind, flat.items.length], ["body", 4]);
});

test("a closed scope says in words the gravest status that it holds", () => {
  const nodes = ["native", "rewritten", "unsupported", "unsupported"].map((status, n) => ({
    ...node(`n${n}`, ["s"]),
    status,
  }));
  assert.equal(sceneOf(nodes, []).items[0].flag.text, "✕ 2 unsupported");
  assert.equal(sceneOf(nodes, [], ["\ns"]).itemOf.get("n0").flag, null);
});

const input = (name, scope) => ({ ...node(name, scope), kind: "input" });

test("a scope around the whole model gets no box", () => {
  const within = (...scope) => ["a", "b", "c"].map((name) => node(`${scope.at(-1)}.${name}`, scope));
  const { items } = sceneOf([input("x"), ...within("model", "body"), ...within("model", "head")], []);
  assert.deepEqual(items.map(({ name }) => name).sort(), ["body", "head", "x"]);
});

test("open caches enter a box as one, and the node that reads one by its name", () => {
  const caches = [0, 1, 2].map((n) => input(`past.${n}`, ["past.*"]));
  const readers = [0, 1, 2].map((n) => node(`read${n}`, ["outer", "inner"]));
  const nodes = [...caches, ...readers, node("last", ["outer"]), node("head")];
  const edges = caches.map((_, n) => [n, n + 3]);
  const { items } = sceneOf(nodes, edges, ["\npast.*", "\nouter", "\nouter\ninner"]);
  const stubs = items.filter(({ isStub }) => isStub).map(({ title }) => title);
  assert.deepEqual(stubs.sort(), ["from past.*", "from past.0", "from past.1", "from past.2"]);
});

test("a long name is cut between its parts", () => {
  assert.equal(clipped("/blocks.0/attention/query/MatMul", 22), "…/query/MatMul");
  assert.equal(clipped("past_key_values.0.decoder.key", 22), "…0.decoder.key");
  assert.equal(clipped("abcdefghijklmnopqrstuvwxyz", 5), "…wxyz");
});
