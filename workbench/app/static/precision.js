// The form that searches for a precision plan, and the data that it is scored on.

import { dataFields } from "./data.js";
import { DEVICE_FORMS } from "./device.js";
import { button, dropdown, fill, html, labelled, onEnter, textbox } from "./dom.js";
import { pathField, saver } from "./files.js";
import { LOW_PRECISIONS } from "./labs.js";
import { resultView } from "./results.js";

/** @import { Store } from "./store.js" */

const MIXES = ["int8,fp16", "int4,int8,fp16", "int4,fp8,fp16"].map((mix) => [mix, mix.replaceAll(",", " + ")]);
const METRICS = [
  ["", "output error"],
  ["top1", "top-1 lost"],
  ["top5", "top-5 lost"],
  ["cosine", "cosine similarity lost"],
  ["perplexity", "rise of perplexity"],
  ["next-token", "next tokens changed"],
  ["mask-iou", "mask IoU lost"],
  ["cer", "character errors gained"],
  ["detections", "detections changed"],
];

/**
 * Its lower part folds away when a plan arrives, to leave the plots room.
 * @param {Store} store
 */
function searchForm(store) {
  const precision = dropdown("Precision to tune for", ["fastest", ...LOW_PRECISIONS, ...MIXES], "fastest");
  const budget = textbox("Error budget", { value: "0.01", size: 5, title: "How much may be lost: 0.01 is 1%" });
  const metric = dropdown("Metric", METRICS, "");
  const gpu = textbox("GPU to tune for", {
    placeholder: "such as A100 or Orin NX, to predict times for; empty for one of the target's kind",
  });
  // It has a name of its own, so that no search sends the model where only another tab's job was meant to.
  const device = textbox("Device to judge the plan on", {
    placeholder: `optional: ${DEVICE_FORMS}. It builds the plan that Tune finds, and judges it`,
  });
  const lowCache = html("input", { type: "checkbox" });
  const cacheChoice = html(
    "label",
    { title: "The inputs and outputs that hold the model's state get the low type too" },
    lowCache,
    "Low cache",
  );
  const data = dataFields(store, "Data");
  const validation = pathField(store, "Validation", {
    kind: "data",
    placeholder: "samples to judge on, prepared as the data is; empty for a part of the data",
  });
  const saved = pathField(store, "Saved plan", {
    kind: "json",
    placeholder: "to be judged by the budget and data above",
  });
  const terms = () => ({
    budget: budget.value,
    metric: metric.value,
    gpu: gpu.value,
    validation: validation.input.value,
    ...data.values(),
  });
  const start = (/** @type {string} */ action) => () =>
    store.act(action, {
      precision: precision.value,
      low_cache: lowCache.checked,
      ...terms(),
      ...(action === "tune" && { device: device.value }),
    });
  const open = button("Open", () => store.act("open_plan", { path: saved.input.value, ...terms() }));
  onEnter(saved.row, open).append(open);
  store.onAnotherModel(() => {
    validation.input.value = saved.input.value = "";
  });
  const summary = html("summary");
  const name = () =>
    fill(
      summary,
      "Data, GPU or a saved plan",
      !more.open && `. The next search is on ${data.values().data || "the loaded inputs"}`,
    );
  const more = html(
    "details",
    { ontoggle: name },
    summary,
    data.element,
    validation.element,
    labelled("GPU", gpu),
    labelled("Device", device),
    saved.element,
  );
  store.onLoad((model) => {
    cacheChoice.hidden = !Object.keys(model.state).length;
    lowCache.checked &&= !cacheChoice.hidden;
  });
  let hadPlan = true;
  store.watch(["precision"], (state) => {
    if (!state.precision || !hadPlan) more.open = !state.precision;
    hadPlan = Boolean(state.precision);
    name();
  });
  const tune = button("Tune", start("tune"), { primary: true });
  return [
    html(
      "div.toolbar",
      tune,
      precision,
      html("label", "within", budget),
      metric,
      "or",
      button("Lower all", start("lower_all"), { title: "With no search. For fastest, to FP16" }),
      cacheChoice,
    ),
    more,
  ];
}

/** @param {Store} store */
export function precisionView(store) {
  const undo = button("Undo", () => store.act("undo_plan"), { title: "Back to the plan before the last change" });
  const redo = button("Redo", () => store.act("redo_plan"));
  const judge = button("Judge again", () => store.act("judge_plan"));
  const study = button("Plot sensitivity and curve", () => store.act("study"));
  store.watch(["precision", "pending"], (state) => {
    undo.disabled = !state.precision?.can_undo;
    redo.disabled = !state.precision?.can_redo;
    judge.hidden = Boolean(state.precision?.is_judged);
    study.hidden = !state.precision?.can_study || state.pending.includes("precision");
  });
  return resultView(store, "precision", {
    about:
      "Finds the fastest plan, or the one with the most work in a precision, whose error stays within the budget. Then select a node to change its precision.",
    form: store.live && searchForm(store),
    tools: [html("span.crumbs", undo, redo), judge, study],
    savers: [
      saver(store, "Export model", "save_tuned", "-tuned.onnx"),
      saver(store, "Save plan", "save_plan", "-plan.json"),
    ],
  });
}
