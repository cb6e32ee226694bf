// Building elements. Children are appended as nodes or as text, so a name from a model is never read as markup.

/** @import { Cell, Problem } from "./topics.js" */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * @typedef {Node | string | number | false | null | undefined | Iterable<any>} Child Arrays nest, and what is falsy is
 *   left out.
 */
/** @typedef {Record<string, unknown>} Attributes A function listens: `onclick` to "click". */
/** @typedef {string | string[]} Choice A value, or a value and its label. */
/**
 * @template {string} S
 * @typedef {S extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[S] : HTMLElement} ElementOf
 */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, children);
}

/**
 * Replace the children. Falsy ones are left out, so that `condition && child` works.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of /** @type {any[]} */ (children).flat(Infinity)) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/**
 * `html("div.a.b", {title: "…", onclick() {}}, child, …)`; the attributes may be left out.
 * @template {string} S
 * @param {S} selector
 * @param {...(Attributes | Child)} rest
 * @returns {ElementOf<S>}
 */
export function html(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  const element = furnish(document.createElement(tag), attributes, rest);
  element.classList.add(...classes.map((name) => `wb-${name}`));
  return /** @type {ElementOf<S>} */ (element);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/**
 * @param {Child} label
 * @param {() => unknown} onclick
 * @param {Attributes} [attributes]
 */
export function button(label, onclick, { primary, ...attributes } = {}) {
  return html("button", { type: "button", class: primary ? "wb-primary" : null, onclick, ...attributes }, label);
}

/**
 * Have Enter in a box of `element` press the button. The innermost such element counts.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {HTMLElement | null} pressed
 */
export function onEnter(element, pressed) {
  element.addEventListener("keydown", (event) => {
    const isBox = event.target instanceof HTMLInputElement && event.target.type === "text";
    if (event.key !== "Enter" || event.isComposing || !isBox) return;
    event.stopPropagation();
    pressed?.click();
  });
  return element;
}

/**
 * @param {Choice[]} choices
 * @param {string} [chosen]
 */
export function options(choices, chosen) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return pairs.map(([value, label]) => html("option", { value, selected: value === chosen }, label));
}

/**
 * @param {string} label
 * @param {Choice[]} choices
 * @param {string} [chosen]
 * @param {(value: string) => void} [changed]
 */
export function dropdown(label, choices, chosen, changed = () => {}) {
  const element = html("select", { "aria-label": label, title: label }, options(choices, chosen));
  element.addEventListener("change", () => changed(element.value));
  return element;
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 */
export function textbox(label, attributes = {}) {
  return html("input", { type: "text", "aria-label": label, spellcheck: "false", ...attributes });
}

/**
 * @param {string} label
 * @param {...Child} controls
 */
export function labelled(label, ...controls) {
  return html("label.field", html("span", label), controls);
}

/** @param {Problem | null} [error] */
export function problem(error) {
  if (!error) return null;
  const hint = error.hint && html("div.muted", error.hint);
  return html("div.problem", { role: "alert" }, error.where && html("b", error.where), html("div", error.cause), hint);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {Cell | undefined} value */
export function shown(value) {
  if (typeof value !== "number") return String(value ?? "");
  if (Number.isInteger(value) && Math.abs(value) < 1e12) return value.toLocaleString("en");
  const size = Math.abs(value);
  return size < 1e-3 || size >= 1e6 ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

/**
 * @param {string} name
 * @param {string} type
 * @param {string} text
 */
export function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  html("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * @template K, V
 * @param {Map<K, V[]>} map
 * @param {K} key
 * @param {V} value
 */
export function append(map, key, value) {
  const values = map.get(key);
  if (values) values.push(value);
  else map.set(key, [value]);
}
