// Files on the kernel's machine: choosing one, uploading some, and naming one to save.

import { button, fill, html, onEnter, problem, textbox } from "./dom.js";

/** @import { Store } from "./store.js" */

// Jupyter's server closes the connection on a message above 10 MB.
const CHUNK_BYTES = 4 << 20;

/**
 * @param {Store} store
 * @param {File[]} files
 * @param {(words: string) => void} progress
 * @returns {Promise<string>}
 */
async function sendFiles(store, files, progress) {
  const { token } = await store.ask("begin_upload");
  for (const file of files) {
    for (let offset = 0; offset < Math.max(file.size, 1); offset += CHUNK_BYTES) {
      progress(`Uploading ${file.name}: ${Math.round((100 * offset) / (file.size || 1))}%`);
      await store.ask("upload", { token, name: file.name }, [
        await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer(),
      ]);
    }
  }
  return token;
}

/**
 * Hold back a click on the form's main button until the upload is in its field, and drop it if the upload fails.
 * @param {Element | null} form
 * @param {() => Promise<void>} upload
 */
async function holdingClicks(form, upload) {
  /** @type {HTMLElement[]} */
  const held = [];
  const hold = (/** @type {Event} */ event) => {
    const pressed = /** @type {Element} */ (event.target).closest("button.wb-primary");
    if (!(pressed instanceof HTMLButtonElement)) return;
    event.stopPropagation();
    pressed.setAttribute("aria-busy", "true");
    held.push(pressed);
  };
  form?.addEventListener("click", hold, true);
  try {
    await upload();
  } finally {
    form?.removeEventListener("click", hold, true);
    for (const pressed of held) pressed.removeAttribute("aria-busy");
  }
  held[0]?.click();
}

/**
 * A path that is typed, browsed to, or uploaded. Arrays may also be a folder.
 * @param {Store} store
 * @param {string} label
 * @param {{kind: "model" | "arrays" | "data" | "json" | "log", placeholder: string, value?: string, changed?: (upload?:
 *   {inputs?: string}) => void}} about
 */
export function pathField(store, label, { kind, placeholder, value = "", changed = () => {} }) {
  const input = textbox(label, { value, placeholder, onchange: () => changed() });
  const below = html("div.listing");
  const failed = (/** @type {any} */ error) => fill(below, problem(error));
  const choose = (/** @type {{path: string, inputs?: string}} */ chosen) => {
    input.value = chosen.path;
    fill(below);
    changed(chosen);
  };
  const browse = async (/** @type {string} */ at) => {
    /** @type {{folder: string, path: string, entries: {name: string, path: string, size?: string}[]}} */
    const { folder, path, entries } = await store.ask("browse", { path: at, kind });
    const rows = entries.map((entry) =>
      button([entry.name, html("span.muted", entry.size)], () =>
        entry.size ? choose(entry) : browse(entry.path).catch(failed),
      ),
    );
    fill(
      below,
      html("div.muted", folder),
      ["arrays", "data"].includes(kind) && button(html("b", "Use this folder"), () => choose({ path })),
      rows,
    );
  };
  const upload = async () => {
    const files = [...(chooser.files ?? [])];
    chooser.value = "";
    if (!files.length) return;
    const token = await sendFiles(store, files, (words) => fill(below, words));
    choose(await store.ask("end_upload", { token, kind, current: input.value }));
    if (files.length > 1 || !input.value.endsWith(files[0].name))
      fill(below, `Uploaded ${files.map(({ name }) => name).join(", ")}.`);
  };
  const chooser = html("input", {
    type: "file",
    multiple: !["json", "log"].includes(kind),
    hidden: true,
    "aria-label": `Upload ${label.toLowerCase()}`,
    onchange: () => holdingClicks(row.closest("section"), upload).catch(failed),
  });
  const toggle = () => (below.querySelector("button") ? fill(below) : browse(input.value).catch(failed));
  const title = kind === "model" && "Choose the model and its data files together";
  /** @type {HTMLElement} */
  const row = html(
    "div.field",
    html("span", label),
    input,
    button("Browse", toggle),
    button("Upload", () => chooser.click(), { title }),
    chooser,
  );
  return { input, row, element: html("div", row, below) };
}

/**
 * A file's name and the button that writes it. What was typed stays until another model is opened.
 * @param {Store} store
 * @param {string} label
 * @param {string} action
 * @param {string} suffix
 * @param {() => object} [more] The action's other parameters.
 */
export function saver(store, label, action, suffix, more) {
  const path = textbox(`${label} as`);
  store.onAnotherModel((model) => {
    path.value = `${model.name}${suffix}`;
  });
  const save = button(label, () => store.act(action, { path: path.value, ...more?.() }));
  return onEnter(html("span.saver", path, save), save);
}
