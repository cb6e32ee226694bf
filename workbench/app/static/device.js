// Naming a device with trtexec, and the jobs that it judges.

import { button, html, textbox } from "./dom.js";
import { saver } from "./files.js";

/** @import { Store } from "./store.js" */

export const DEVICE_FORMS = "ssh://user@host, or trtexec";

/**
 * A field for the device's name. All of one view hold the same, and a name sends nothing until a button is pressed.
 * @param {Store} store
 * @param {string} label
 */
export function deviceField(store, label) {
  const field = textbox(label, { placeholder: DEVICE_FORMS, size: 24 });
  field.addEventListener("input", () => store.update({ device: field.value }));
  store.watch(["device"], ({ device }) => {
    if (field.value !== (device ?? "")) field.value = device ?? "";
  });
  return field;
}

/** @param {Store} store */
export function deviceForm(store) {
  const field = deviceField(store, "Device to judge on");
  const named = () => ({ device: field.value });
  const start = (/** @type {string} */ action) => () => store.act(action, named());
  return html(
    "div.device",
    html("h4", "Your own device"),
    html("div.muted", "The model is sent there, and built and run by its trtexec."),
    html(
      "div.toolbar",
      field,
      button("Check there", start("check_on_device")),
      button("Repair there", start("repair_on_device"), { title: "Looks for a way round the device's faults" }),
      button("Clear its files", start("clear_device"), { title: "Removes the models and engines that are kept there" }),
    ),
    html("div.toolbar", saver(store, "Reduce there", "reduce_on_device", "-reduced.onnx", named)),
  );
}
