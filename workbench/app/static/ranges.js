// The shapes that an engine must take: one profile or several, and those proposed for a decoder.

import { button, fill, html, labelled, onEnter, problem, textbox } from "./dom.js";

/** @import { Store } from "./store.js" */
/** @import { Model, ProfileText } from "./topics.js" */

const ENDS = { min_shapes: "Smallest", opt_shapes: "Usual", max_shapes: "Largest" };
const PHASES = ["prefill", "decode"];

/**
 * `purpose` ends the name of each box.
 * @param {Store} store
 * @param {Model} model
 * @param {ProfileText[]} profiles
 * @param {string} purpose
 */
export function profileFields(store, model, profiles, purpose) {
  const example = model.dimensions.map((name) => `${name}=…`).join(",") || "x:1x3x224x224";
  const [list, errors] = [html("div"), html("div")];
  /** @type {{end: string, label: string, box: HTMLInputElement}[][]} */
  let boxes = [];
  const read = () => boxes.map((row) => Object.fromEntries(row.map(({ end, box }) => [end, box.value])));
  /** @type {string[]} */
  let names = [];
  /** @type {(texts: ProfileText[], given: string[]) => void} */
  const write = (texts, given) => {
    names = given;
    boxes = texts.map((text, index) =>
      Object.entries(ENDS).map(([end, label]) => {
        const name = `${label} ${purpose}${index ? ` in profile ${index}` : ""}`;
        return { end, label, box: textbox(name, { value: text[end] ?? "", placeholder: example }) };
      }),
    );
    const remove = (/** @type {number} */ index) =>
      html("button.link", { onclick: () => write(read().toSpliced(index, 1), names.toSpliced(index, 1)) }, "Remove");
    const heading = (/** @type {number} */ index) =>
      texts.length > 1 &&
      html(
        "div.links",
        html("b", `Profile ${index}`, PHASES.includes(names[index]) && `: ${names[index]}`),
        remove(index),
      );
    fill(
      list,
      boxes.map((row, index) => [heading(index), row.map(({ label, box }) => labelled(label, box))]),
    );
  };
  write(profiles, model.profile_names);
  const batch = textbox("Largest batch of texts", { value: "1", size: 3 });
  const length = textbox("Longest text", {
    value: "128",
    size: 5,
    title: "The prompt and what is generated, in tokens",
  });
  const propose = () => {
    fill(errors);
    store.ask("propose_profiles", { batch: batch.value, length: length.value }).then(
      (texts) => write(texts, PHASES),
      (error) => fill(errors, problem(error)),
    );
  };
  const proposer = button("Propose prefill and decode", propose);
  const proposal = html(
    "div.toolbar",
    proposer,
    html("label", "for", batch, "texts"),
    html("label", "of up to", length, "tokens"),
  );
  onEnter(proposal, proposer);
  const another = html("button.link", { onclick: () => write([...read(), {}], names) }, "Add a profile");
  return { read, element: html("div.profiles", model.has_growing_cache && proposal, errors, list, another) };
}
