// The fields that choose data: its files, how they are prepared, and on request a few samples.

import { button, fill, html, problem } from "./dom.js";
import { pathField } from "./files.js";
import { Plot } from "./plots.js";
import { caption } from "./results.js";

/** @import { Store } from "./store.js" */
/** @import { Figure } from "./topics.js" */

/**
 * @param {Store} store
 * @param {string} label
 */
export function dataFields(store, label) {
  const preview = html("div");
  const changed = () => fill(preview);
  const data = pathField(store, label, {
    kind: "data",
    placeholder: "arrays, or a folder of images or audio, or a text file; empty for the inputs",
    changed,
  });
  const example = "resize=256 crop=224 normalize=imagenet, rate=16000, a preprocessor_config.json or a tokenizer.json";
  const prepare = pathField(store, "Prepare", { kind: "json", placeholder: example, changed });
  const values = () => ({ data: data.input.value, prepare: prepare.input.value });
  const draw = (/** @type {Figure} */ shown) =>
    fill(preview, html("div.caption", shown.label), caption(shown), new Plot(store, shown.figure).element);
  const toggle = () =>
    preview.firstChild
      ? fill(preview)
      : store.ask("samples", values()).then(draw, (error) => fill(preview, problem(error)));
  prepare.row.append(button("Show samples", toggle));
  store.onAnotherModel((model) => {
    data.input.value = model.calibration;
    prepare.input.value = "";
    fill(preview);
  });
  return { values, element: html("div", data.element, prepare.element, preview) };
}
