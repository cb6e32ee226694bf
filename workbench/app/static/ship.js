// Writing the folder for a device, and opening what the device wrote.

import { dataFields } from "./data.js";
import { button, dropdown, html, onEnter, textbox } from "./dom.js";
import { pathField } from "./files.js";
import { PRECISION_CHOICES } from "./labs.js";
import { resultView } from "./results.js";

/** @import { Store } from "./store.js" */

/** @param {Store} store */
export function shipView(store) {
  const data = dataFields(store, "Calibration");
  const isCalibrated = () => ["int8", "fp8", "int4"].includes(precision.value);
  const precision = dropdown("Precision to ship", PRECISION_CHOICES, "", () => (data.element.hidden = !isCalibrated()));
  const folder = textbox("Folder to ship to", { size: 20 });
  const gpu = textbox("GPU of the device", {
    placeholder: "GPU, to estimate for",
    size: 18,
    title: "Optional, such as Orin Nano. Its estimated times then stand beside the device's",
  });
  const ship = () =>
    store.act("ship", {
      folder: folder.value,
      precision: precision.value,
      ...(isCalibrated() ? data.values() : { data: "" }),
      gpu: gpu.value,
    });
  const open = button("Open", () => store.act("open_run", { path: run.input.value }));
  const run = pathField(store, "Device's result", {
    kind: "json",
    placeholder: "device-run.json",
    changed: (chosen) => chosen && open.click(),
  });
  store.onAnotherModel((model) => {
    folder.value = `${model.name}-shipped`;
    run.input.value = "";
  });
  let hadPlan = false;
  store.watch(["precision"], (state) => {
    if (Boolean(state.precision) !== hadPlan) precision.value = state.precision ? "plan" : "";
    hadPlan = Boolean(state.precision);
    data.element.hidden = !isCalibrated();
  });
  onEnter(run.row, open).append(open);
  return resultView(store, "ship", {
    about:
      "Writes a folder with the ONNX, a script that builds it on the target, one that checks it there, and a Triton repository. The Model tab sets the target.",
    form: [
      html("div.toolbar", button("Ship", ship, { primary: true }), precision, html("label", "to", folder), gpu),
      data.element,
      run.element,
    ],
  });
}
