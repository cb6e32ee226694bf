// What the views show, by topic, and the line to whatever answers for them: a kernel, or a report's own data.

/** @import { Graph, GraphNode, Model, Problem, State, Topic } from "./topics.js" */

export class Store {
  /** @type {{topics: Topic[], listener: (state: State) => unknown}[]} */
  #listeners = [];
  /** @type {{graph?: Graph | null, byKey: Map<string, GraphNode>}} */
  #nodes = { byKey: new Map() };
  /** @type {Element | null} The control that the user has worked last, which an outcome is shown beside. */
  pressed = null;
  /** @type {State} */
  state = { selection: [], position: 0, inside: null, errors: {}, code: [], pending: [], tab: "" };

  /**
   * @param {(action: string, parameters?: any, buffers?: ArrayBuffer[]) => Promise<any>} ask
   * @param {boolean} live False where no kernel can do work.
   */
  constructor(ask, live) {
    this.ask = ask;
    this.live = live;
  }

  /** @param {Partial<State>} patch */
  update(patch) {
    Object.assign(this.state, patch);
    const due = this.#listeners.filter(({ topics }) => topics.some((topic) => topic in patch));
    for (const { listener } of due) listener(this.state);
  }

  /**
   * @param {Topic[]} topics
   * @param {(state: State) => unknown} listener
   */
  watch(topics, listener) {
    this.#listeners.push({ topics, listener });
    listener(this.state);
  }

  /**
   * Hear of each model that is loaded, be it the same with other settings.
   * @param {(model: Model) => void} listener
   */
  onLoad(listener) {
    this.#onChange((model) => model.serial, listener);
  }

  /** @param {(model: Model) => void} listener */
  onAnotherModel(listener) {
    this.#onChange((model) => `${model.name} ${model.settings?.model}`, listener);
  }

  /**
   * @param {(model: Model) => unknown} keyOf
   * @param {(model: Model) => void} listener
   */
  #onChange(keyOf, listener) {
    /** @type {unknown} */
    let known;
    this.watch(["model"], ({ model }) => {
      if (!model || keyOf(model) === known) return;
      known = keyOf(model);
      listener(model);
    });
  }

  /**
   * Start work whose results come back as topics. Its message or its error is the outcome.
   * @param {string} action
   * @param {object} parameters
   * @param {Element | null} control
   */
  act(action, parameters = {}, control = this.pressed) {
    const force = () => this.act(action, { ...parameters, force: true }, control);
    this.update({ outcome: null });
    this.ask(action, parameters).then(
      (message) => message && this.update({ outcome: { control, message } }),
      (error) => this.update({ outcome: { control, error, ...(error.can_force && { force }) } }),
    );
  }

  /**
   * Refuse a click without asking the kernel.
   * @param {Problem} error
   */
  refuse(error) {
    this.update({ outcome: null });
    this.update({ outcome: { control: this.pressed, error } });
  }

  /**
   * Show a change at once, and tell the other views of this workbench.
   * @param {Partial<State>} patch
   */
  share(patch) {
    this.update(patch);
    if (this.live) this.ask("share", patch).catch((error) => this.update({ outcome: { control: null, error } }));
  }

  /** @param {string[]} keys */
  select(keys) {
    this.share({ selection: keys });
  }

  /** The place among the graph's nodes of the last one converted. A body's nodes come before the node that holds it. */
  reached() {
    const { graph, position, inside } = this.state;
    return (inside ? graph?.nodes.indexOf(this.nodes([inside])[0]) : graph?.main[position - 1]) ?? -1;
  }

  /**
   * Those of these keys that the graph has.
   * @param {string[]} keys
   */
  nodes(keys) {
    return keys.flatMap((key) => this.node(key) ?? []);
  }

  /** @param {string} key */
  node(key) {
    const graph = this.state.graph;
    if (this.#nodes.graph !== graph) this.#nodes = { graph, byKey: new Map(graph?.nodes.map((n) => [n.key, n])) };
    return this.#nodes.byKey.get(key);
  }
}
