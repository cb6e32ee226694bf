// Explaining a log of trtexec that is pasted or picked.

import { button, html } from "./dom.js";
import { pathField } from "./files.js";
import { resultView } from "./results.js";

/** @import { Store } from "./store.js" */

// Jupyter's server closes the connection on a message above 10 MB.
const MOST_PASTED = 1_500_000;

/** @param {Store} store */
export function logView(store) {
  const withModel = html("input", { type: "checkbox", checked: true });
  const explain = () => {
    if (!file.input.value && pasted.value.length > MOST_PASTED)
      return store.refuse({ cause: "That is too much to paste.", hint: "Upload the log as a file." });
    store.act("explain_log", {
      text: file.input.value ? "" : pasted.value,
      path: file.input.value,
      with_model: withModel.checked,
    });
  };
  const picked = (/** @type {object | undefined} */ chosen) => {
    if (file.input.value) pasted.value = "";
    if (chosen) start.click();
  };
  const start = button("Explain", explain, { primary: true });
  const file = pathField(store, "Log file", { kind: "log", placeholder: "or a file, as build.log", changed: picked });
  const pasted = html("textarea", {
    class: "wb-pasted",
    rows: 3,
    wrap: "off",
    spellcheck: "false",
    "aria-label": "Pasted log",
    placeholder: "Paste trtexec's output here",
    oninput: () => (file.input.value = ""),
  });
  const use = button("Load with this setup", () => store.act("use_log_setup"), {
    title: "Load the open model for the log's release, GPU and shapes",
  });
  store.onLoad(() => (use.hidden = true));
  store.watch(["log"], ({ log }) => (use.hidden = !log));
  // The first call only tells of the model that is open.
  let hasModel = false;
  store.onAnotherModel(() => {
    if (hasModel) store.update({ log: null });
    hasModel = true;
  });
  const view = resultView(store, "log", {
    about:
      "Says what the errors in a log of trtexec mean, names their nodes, and judges the open model for that release, GPU and shapes.",
    form: [pasted, file.element, html("div.toolbar", start, html("label", withModel, "It is of the open model"), use)],
  });
  view.classList.add("wb-log");
  return view;
}
