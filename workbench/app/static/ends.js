// Editing the model's ends: cutting it, preparing pixels in front of it, and suppressing boxes behind it.

import { button, dropdown, fill, html, labelled, onEnter, textbox } from "./dom.js";
import { isPort } from "./families.js";
import { saver } from "./files.js";

/** @import { Choice } from "./dom.js" */
/** @import { Store } from "./store.js" */
/** @import { GraphNode, Model } from "./topics.js" */

/** @typedef {[string, string, string | Choice[]]} Field The argument, its label, and its choices or what empty means. */
/** @typedef {{method: string, title: string, about: string, label: string, fields: Field[], more: Field[]}} Form */

const COLOURS = [
  ["rgb", "RGB"],
  ["bgr", "BGR"],
];
/** @type {Form[]} */
const FORMS = [
  {
    method: "cut",
    title: "Cut",
    about: "Keep a part of the model. The panel of a selected node offers this too.",
    label: "Cut",
    fields: [
      ["inputs", "Start at", "tensors or nodes, with commas between; empty for the model's inputs"],
      ["outputs", "End at", "tensors or nodes; empty for the model's outputs"],
      ["before", "End before", "nodes to leave out, with all that follows them"],
    ],
    more: [["samples", "Samples", "an .npz file for the new inputs; empty to compute them"]],
  },
  {
    method: "with_preparation",
    title: "Prepare pixels in front",
    about: "The model then takes uint8 pixels, and computes (pixels / divide − mean) / std itself.",
    label: "Add preparation",
    fields: [
      ["divide", "Divide", "255; with all three empty, the loaded sample tells"],
      ["mean", "Mean", "0, or one for each channel: 0.485, 0.456, 0.406"],
      ["std", "Std", "1, or one for each channel: 0.229, 0.224, 0.225"],
      ["pixels", "Pixels come as", COLOURS],
    ],
    more: [
      ["color", "Trained on", COLOURS],
      [
        "layout",
        "Pixels' layout",
        [
          ["hwc", "NHWC"],
          ["chw", "NCHW"],
        ],
      ],
      ["input", "Image input", "the one that takes images"],
    ],
  },
  {
    method: "with_suppression",
    title: "Suppress boxes behind",
    about: "A detector then gives its best boxes as num_dets, det_boxes, det_scores and det_classes.",
    label: "Add suppression",
    fields: [
      ["score_threshold", "Least score", "0.25"],
      ["iou_threshold", "IoU threshold", "0.45"],
      ["max_boxes", "Most boxes", "100"],
    ],
    more: [
      ["boxes", "Boxes", "a tensor; empty, the outputs' shapes tell"],
      ["scores", "Scores", "a tensor, if it is another"],
      ["objectness", "Objectness", "yes, no or a tensor; empty, the sample tells"],
      ["box_format", "Box format", [["", "as the sample shows"], "centre", "corners"]],
      ["activation", "Activation", [["", "none: the scores are from 0 to 1"], "sigmoid", "softmax"]],
      ["background", "Background", "the number of a class that is no object; -1 for the last"],
      ["across_classes", "Across classes", ["no", "yes"]],
      ["plugin", "NVIDIA's plugin", [["", "where the target has it"], "yes", "no"]],
    ],
  },
];

/**
 * @param {Store} store
 * @param {Form} form
 */
function editForm(store, { method, title, about, label, fields, more }) {
  /** @type {Map<string, HTMLInputElement | HTMLSelectElement>} */
  const controls = new Map();
  const row = (/** @type {Field} */ [name, words, empty]) => {
    const control = Array.isArray(empty) ? dropdown(words, empty) : textbox(words, { placeholder: empty });
    controls.set(name, control);
    return labelled(words, control);
  };
  const read = () => Object.fromEntries([...controls].map(([name, { value }]) => [name, value]));
  const make = button(label, () => store.act("edit_ends", { method, fields: read() }));
  const parts = [
    html("h4", title),
    html("p.muted", about),
    fields.map(row),
    html("details", html("summary", "More"), more.map(row)),
    html("div.toolbar", make),
  ];
  return onEnter(html("div", parts), make);
}

/** @param {Model} model */
function editList({ settings: { edits = [] } }) {
  return edits.map(({ code, notes }) =>
    html(
      "div.part",
      code && html("code", code),
      notes.map(({ text, severity }) => html("p", severity !== "info" && html("b", "Warning: "), text)),
    ),
  );
}

/** @param {Store} store */
export function endsView(store) {
  const list = html("div");
  const undo = button("Undo the last edit", () => store.act("undo_edit"));
  const made = html(
    "div.edits",
    html("h4", "The edits so far"),
    list,
    html("p.muted", "The Model tab describes the model before them. Loading it with other settings makes them again."),
    html("div.toolbar", undo, saver(store, "Save model", "save_edited", ".edited.onnx")),
  );
  store.onLoad((model) => {
    made.hidden = !model.settings.edits?.length;
    fill(list, editList(model));
  });
  const forms = html("div");
  store.onAnotherModel(() =>
    fill(
      forms,
      FORMS.map((form) => editForm(store, form)),
    ),
  );
  return html("section.picker", made, forms);
}

/**
 * The cuts at one node of the main graph.
 * @param {Store} store
 * @param {GraphNode} node
 */
export function cutOffer(store, node) {
  if (!store.live || isPort(node) || node.within || node.kind === "constant") return null;
  const offer = (/** @type {string} */ label, /** @type {string} */ side, /** @type {string} */ title) =>
    button(label, () => store.act("edit_ends", { method: "cut", fields: { [side]: [node.key] } }), { title });
  return html(
    "span.crumbs",
    offer("Start here", "inputs", "What this node reads becomes inputs"),
    offer("End before", "before", "Leave out this node and all that follows it"),
    offer("End after", "outputs", "What this node gives becomes the only outputs"),
  );
}
