// Choosing the model, its inputs, its shapes and the target.

import { button, counted, dropdown, fill, html, labelled, onEnter, textbox } from "./dom.js";
import { pathField } from "./files.js";
import { profileFields } from "./ranges.js";

/** @import { Store } from "./store.js" */
/** @import { Model } from "./topics.js" */

/**
 * Which output feeds each input at the next step. It reads as null until that is said, and the names then tell.
 * @param {Model} model
 */
function stateFields({ inputs, outputs, state, settings }) {
  const feeding = new Map(Object.entries(state));
  let said = settings.state;
  const choices = [["", "no output"], ...outputs.map(([name]) => name)];
  const row = (/** @type {string[]} */ [name]) => {
    const changed = (/** @type {string} */ output) => {
      feeding.set(name, output);
      said = Object.fromEntries([...feeding].filter(([, each]) => each));
    };
    return [html("dt", name), html("dd", dropdown(`Output that feeds ${name}`, choices, feeding.get(name), changed))];
  };
  const list = html("dl");
  const summary = html(
    "summary",
    `State: ${feeding.size ? `outputs feed ${counted(feeding.size, "input")}` : "no output feeds an input"} at the next step`,
  );
  const element = html("details", { ontoggle: () => list.firstChild || fill(list, inputs.map(row)) }, summary, list);
  return { element, read: () => said };
}

/**
 * The shapes, sizes and state, which belong to one model.
 * @param {Store} store
 * @param {Model} model
 */
function modelsOwnFields(store, model) {
  const { settings } = model;
  const profiles = profileFields(store, model, settings.profiles, "shapes");
  const state = stateFields(model);
  const batch = textbox("Largest dynamic batch", {
    value: settings.dynamic_batch,
    placeholder: "the largest, for a model with a fixed batch",
  });
  const values = textbox("Ranges of values", {
    value: settings.size_ranges,
    placeholder: "of a tensor that decides a size, as {'k': (1, 100)}",
  });
  const read = () => ({
    profiles: profiles.read(),
    dynamic_batch: batch.value,
    size_ranges: values.value,
    state: state.read(),
  });
  return {
    read,
    elements: [profiles.element, labelled("Dynamic batch", batch), labelled("Size ranges", values), state.element],
  };
}

/**
 * @param {Store} store
 * @param {Model} model
 */
function modelForm(store, model) {
  const { settings } = model;
  const own = modelsOwnFields(store, model);
  const changed = (/** @type {{inputs?: string}} */ upload = {}) => {
    if (upload.inputs) inputs.input.value = upload.inputs;
  };
  const path = pathField(store, "Model", {
    kind: "model",
    value: settings.model,
    placeholder: "the model that is open",
    changed,
  });
  const inputs = pathField(store, "Inputs", {
    kind: "arrays",
    value: settings.inputs,
    placeholder: ".npz, .npy or a folder; empty for seeded values",
  });
  const known = html(
    "datalist",
    { id: `wb-targets-${model.serial}` },
    model.targets.map((value) => html("option", { value })),
  );
  const target = textbox("Target", {
    value: settings.target,
    list: known.id,
    placeholder: "rtx, jetpack:6.0, triton:24.08, tensorrt:10.3:sm87",
  });
  const open = () =>
    store.act("open_model", {
      model: path.input.value,
      inputs: inputs.input.value,
      target: target.value,
      ...own.read(),
    });
  const samples = model.samples.map(([name, about]) =>
    button([html("b", name), html("span.muted", about)], () => store.act("open_sample", { name })),
  );
  const load = button("Load", open, { primary: true });
  const parts = [
    html("h4", "A sample"),
    html("div.samples", samples),
    html("h4", "Your model, and the TensorRT that builds it"),
    path.element,
    inputs.element,
    labelled("Target", target),
    known,
    html("h4", "The engine's shapes"),
    own.elements,
    html("div.footer", html("div.toolbar", load)),
  ];
  return onEnter(html("div", parts), load);
}

/** @param {Store} store */
export function picker(store) {
  const element = html("section.picker");
  store.onLoad((model) => fill(element, modelForm(store, model)));
  return element;
}
