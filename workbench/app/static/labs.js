// The forms that start a comparison, a profile and a build.

import { deviceField } from "./device.js";
import { button, dropdown, fill, html, onEnter, textbox } from "./dom.js";
import { pathField, saver } from "./files.js";
import { findings, resultView } from "./results.js";

/** @import { Store } from "./store.js" */

export const LOW_PRECISIONS = ["fp16", "bf16", "int8", "fp8", "int4"];
export const PRECISION_CHOICES = [["", "as it is"], ...LOW_PRECISIONS, ["plan", "in the plan"]];
const DEVICES = [
  ["cpu", "on the CPU"],
  ["gpu", "on the GPU"],
  ["device", "on a device"],
];

/**
 * @param {Store} store
 * @param {() => object} how The precision and the device.
 */
function generationForm(store, how) {
  const prompt = textbox("Prompt", { size: 26 });
  const count = textbox("Tokens to generate", { value: "16", size: 3 });
  const changed = () => {
    prompt.placeholder = tokenizer.input.value.trim() ? "text" : "ids, such as 1, 5, 9";
  };
  const tokenizer = pathField(store, "Tokenizer", {
    kind: "json",
    placeholder: "a tokenizer.json, to type and read text; empty for ids",
    changed,
  });
  const generate = button("Generate", () =>
    store.act("generate", { tokens: prompt.value, count: count.value, tokenizer: tokenizer.input.value, ...how() }),
  );
  const generated = html("div.findings");
  const row = html("div.toolbar", generate, html("label", count, "tokens after"), prompt);
  const element = onEnter(html("div", row, tokenizer.element, generated), generate);
  store.onAnotherModel((model) => {
    tokenizer.input.value = model.tokenizer;
    changed();
  });
  store.watch(["generated"], (state) => fill(generated, findings(store, state.generated?.findings)));
  store.onLoad((model) => {
    element.hidden = !model.is_decoder;
  });
  return element;
}

/** @param {Store} store */
export function accuracyView(store) {
  const precision = dropdown("Precision to compare", PRECISION_CHOICES, "");
  const named = deviceField(store, "Name of the device to compare on");
  const device = dropdown("Device to compare on", DEVICES, "cpu", (chosen) => {
    named.hidden = chosen !== "device";
  });
  named.hidden = true;
  const steps = textbox("Steps to compare", {
    placeholder: "1",
    size: 3,
    title: "Each side goes on from its own state",
  });
  const how = () => ({ precision: precision.value, device: named.hidden ? device.value : named.value });
  const run = () => {
    if (steps.value.trim()) store.act("compare_steps", { steps: steps.value, ...how() });
    else store.act("compare", how());
  };
  const overSteps = html("label", "over", steps, "steps");
  store.onLoad((model) => {
    overSteps.hidden = !model.is_decoder && !Object.keys(model.state).length;
    if (overSteps.hidden) steps.value = "";
  });
  return resultView(store, "accuracy", {
    about: "Runs the converted network and onnxruntime on the same inputs, and compares every node's output.",
    form: [
      html("div.toolbar", button("Compare", run, { primary: true }), precision, device, named, overSteps),
      generationForm(store, how),
    ],
  });
}

/** @param {Store} store */
export function timingView(store) {
  const sources = [...DEVICES, ["estimate", "estimated for a GPU"], ["files", "from trtexec's files"]];
  const source = dropdown("Source of the times", sources, "cpu", () => arrange());
  const gpu = textbox("GPU to estimate for", { placeholder: "such as A100", size: 12 });
  const named = deviceField(store, "Name of the device to time on");
  const precision = dropdown("Precision to time", PRECISION_CHOICES, "");
  const times = pathField(store, "Profile", { kind: "json", placeholder: "from --exportProfile" });
  const layers = pathField(store, "Layers", { kind: "json", placeholder: "from --exportLayerInfo; optional" });
  const arrange = () => {
    named.hidden = source.value !== "device";
    gpu.hidden = source.value !== "estimate";
    precision.hidden = ["cpu", "files"].includes(source.value);
    times.element.hidden = layers.element.hidden = source.value !== "files";
  };
  const run = () => {
    const device = named.hidden ? source.value : named.value;
    if (source.value === "files") store.act("open_profile", { path: times.input.value, layers: layers.input.value });
    else if (source.value === "estimate") store.act("estimate", { gpu: gpu.value, precision: precision.value });
    else store.act("profile", { device, precision: precision.hidden ? "" : precision.value });
  };
  arrange();
  return resultView(store, "timing", {
    about: "Times every node. A CPU's times show where the work is, and are not TensorRT's.",
    form: [
      html("div.toolbar", button("Profile", run, { primary: true }), source, named, gpu, precision),
      times.element,
      layers.element,
    ],
  });
}

/** @param {Store} store */
export function engineView(store) {
  const others = [
    ["", "alone"],
    ["nvidia", "beside NVIDIA's parser's"],
    ["fp16", "beside FP16"],
    ["plan", "beside the plan's"],
  ];
  const beside = dropdown("Build to compare with", others, "");
  const run = () => store.act("build", { beside: beside.value });
  const which = html("span.muted", "This saves engine a. For a low precision, use Ship.");
  store.watch(["engine"], ({ engine }) => {
    which.hidden = !engine?.is_beside;
  });
  return resultView(store, "engine", {
    about: "Builds a real engine, which needs no GPU, and shows which nodes TensorRT fused into each step.",
    form: html("div.toolbar", button("Build", run, { primary: true }), beside),
    savers: [saver(store, "Save engine", "save_engine", ".engine"), which],
  });
}
