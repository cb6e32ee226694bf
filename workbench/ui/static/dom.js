// Building elements. Children are appended as nodes or as text, so a name from a model is never read as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace the children. Falsy ones are left out, so that `condition && child` works. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** `html("div.a.b", {title: "…", onclick() {}}, child, …)`; the attributes may be left out. */
export function html(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = furnish(document.createElement(tag), attributes, rest);
  element.classList.add(...classes.map((name) => `wb-${name}`));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function button(label, onclick, { primary, ...attributes } = {}) {
  return html(primary ? "button.primary" : "button", { type: "button", onclick, ...attributes }, label);
}

/** Each option is a value, or a value and its label. */
export function options(choices, chosen) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return pairs.map(([value, label]) => html("option", { value, selected: value === chosen }, label));
}

export function dropdown(label, choices, chosen, changed = () => {}) {
  const onchange = (event) => changed(event.target.value);
  return html("select", { "aria-label": label, title: label, onchange }, options(choices, chosen));
}

export function textbox(label, attributes = {}) {
  return html("input", { type: "text", "aria-label": label, spellcheck: "false", ...attributes });
}

export function labelled(label, ...controls) {
  return html("label.field", html("span", label), controls);
}

export function problem(error) {
  if (!error) return null;
  const hint = error.hint && html("div.muted", error.hint);
  return html("div.problem", { role: "alert" }, error.where && html("b", error.where), html("div", error.cause), hint);
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function shown(value) {
  if (typeof value !== "number") return String(value ?? "");
  if (Number.isInteger(value) && Math.abs(value) < 1e12) return value.toLocaleString("en");
  const size = Math.abs(value);
  return size < 1e-3 || size >= 1e6 ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

export function download(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  html("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export function append(map, key, value) {
  if (map.has(key)) map.get(key).push(value);
  else map.set(key, [value]);
}
