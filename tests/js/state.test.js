import assert from "node:assert/strict";
import { test } from "node:test";
import { Connection } from "../../workbench/app/static/connection.js";
import { nextStep } from "../../workbench/app/static/path.js";
import { Stops } from "../../workbench/app/static/stepper.js";
import { Store } from "../../workbench/app/static/store.js";

function connected() {
  const sent = [];
  const connection = new Connection((message) => sent.push(message));
  const answer = (content, more = {}) => connection.receive({ ...sent.shift(), ...more }, content);
  return { store: connection.store, answer, publish: (topics) => connection.receive({ client: "" }, topics) };
}

test("a listener hears only its topics, and a reload from another model", () => {
  const [store, heard] = [new Store(async () => {}, true), []];
  store.watch(["position"], ({ position }) => heard.push(position));
  store.onLoad(({ serial }) => heard.push(`load ${serial}`));
  store.onAnotherModel(({ name }) => heard.push(name));
  for (const [serial, name] of ["a", "a", "b"].entries()) store.update({ model: { serial, name } });
  store.update({ position: 4 });
  assert.deepEqual(heard, [0, "load 0", "a", "load 1", "load 2", "b", 4]);
});

test("a click that waited for a cell ends where the kernel does", () => {
  const { store, answer, publish } = connected();
  store.share({ position: 1, selection: ["first"] });
  store.share({ position: 2, selection: ["second"] });
  publish({ position: 17, selection: ["last"], message: "done" });
  answer({ position: 1, selection: ["first"] });
  assert.deepEqual([store.state.position, store.state.message], [2, "done"]);
  answer({ position: 2, selection: ["second"] });
  assert.deepEqual([store.state.position, store.state.selection], [2, ["second"]]);

  store.select(["third"]);
  publish({ position: 17, selection: ["last"] });
  answer({ position: 17, selection: ["third"] });
  assert.deepEqual([store.state.position, store.state.selection], [17, ["third"]]);
});

test("a kernel is busy while it has not heard, and not while it works on an answer", (context) => {
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const { store, answer, publish } = connected();
  store.ask("histograms");
  context.mock.timers.tick(600);
  publish({ message: "from the cell that runs" });
  assert.ok(store.state.isWaiting);
  answer(null, { later: true });
  context.mock.timers.tick(60_000);
  assert.ok(!store.state.isWaiting);
});

test("the next step follows the path, and never leads past a failure", () => {
  const verdict = { tone: "fixable", doubts: [], causes: [{ nodes: ["dft"] }] };
  const state = { model: {}, verdict, support: {}, pending: [] };
  const results = {
    repair: {},
    engine: { is_built: true },
    accuracy: { of: "", findings: [] },
    precision: { findings: [{}] },
  };
  const labels = Object.entries(results).map(([topic, result]) => {
    const { label } = nextStep(state, "verdict");
    state[topic] = result;
    return label;
  });
  assert.deepEqual(labels, ["Repair", "Build engine", "Check accuracy", "Tune precision"]);
  const after = (change) => nextStep({ ...state, ...change }, "verdict")?.label;
  assert.equal(after({}), "Ship a folder");
  assert.equal(after({ ship: {} }), undefined);
  assert.equal(after({ engine: null }), "Ship a folder");
  assert.equal(after({ accuracy: { of: "", findings: [{ tone: "blocked" }] } }), "See the error");
  assert.equal(after({ verdict: { ...verdict, tone: "blocked" } }), "See why");
  assert.equal(after({ verdict: { ...verdict, doubts: ["NaN"] } }), "Choose other inputs");
  assert.equal(after({ precision: { findings: [{ tone: "blocked" }] } }), "Revise the plan");
  assert.equal(after({ pending: ["check"] }), undefined);
});

test("the stepper passes shape arithmetic, and enters a body only if asked", () => {
  const nodes = [
    ["relu", 0],
    ["shape", 1, "shape"],
    ["inner", 2],
    ["if", 2],
  ].map(([key, step, kind = ""]) => ({ key, step, kind }));
  const store = new Store(async () => {}, false);
  store.update({ graph: { nodes, main: [0, 1, 3] }, position: 1 });
  assert.deepEqual(
    [true, false].map((enters) => new Stops(store, enters).next.key),
    ["inner", "if"],
  );
  store.update({ position: 2, inside: "inner" });
  const { done, previous } = new Stops(store, true);
  assert.deepEqual([done, previous.key], [3, "relu"]);
});

test("an outcome goes to the control that asked, whatever was pressed since", async () => {
  const { store, answer } = connected();
  store.pressed = "save";
  store.act("save_plan");
  store.pressed = "tab";
  answer({ cause: "It exists." }, { failed: true });
  await Promise.resolve();
  assert.deepEqual(store.state.outcome, { control: "save", error: { cause: "It exists." } });
  store.act("compare");
  assert.equal(store.state.outcome, null);
});
