// A scene as SVG. Colours are attributes rather than styles, so that an exported file stands alone.

import { BOLD, FLAG, HEADER, PADDING, ROW, SMALL_FONT, TITLE_FONT, textWidth } from "./cards.js";
import { inkOn, STATUSES } from "./colours.js";
import { append, svg } from "./dom.js";
import { familiesAmong, familyOf, isPort } from "./families.js";
import { CAPTION } from "./layout.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { Route } from "./layout.js" */
/** @import { Item, Scene } from "./scene.js" */

/** @typedef {Record<string, string>} Theme */
/** @typedef {{left: number, top: number, right: number, bottom: number}} Region */
/**
 * @typedef {object} Look How items appear.
 * @property {(members: any[]) => string | undefined} colourOf
 * @property {boolean} [isByKind]
 * @property {(item: Item) => boolean} isSelected
 * @property {(item: Item) => boolean} isFaded
 * @property {(item: Item) => boolean} exists
 */
/** @typedef {Look & {theme: Theme}} ThemedLook */

const ARROW = 6;
const BODY_COLOUR = familyOf("If").colour;
const CORNER = 5;
const ENTRY_GAP = 22;
const PORT_CORNER = 11;
/** Below these scales, nodes are mere dots, and small print is left out. */
const FAR = 0.25;
const TOO_SMALL_TO_READ = 0.45;

const THEME_COLOURS = ["paper", "panel", "ink", "muted", "line", "accent"];

/** On the page the colours are variables, which follow its theme with no need to draw again. */
export const LIVE_THEME = Object.fromEntries(THEME_COLOURS.map((name) => [name, `var(--wb-${name})`]));

/** @param {Element} element */
export function themeOf(element) {
  const style = getComputedStyle(element);
  return Object.fromEntries(THEME_COLOURS.map((name) => [name, style.getPropertyValue(`--wb-${name}`).trim()]));
}

/**
 * Edges that enter one item keep apart along its top. They drop straight onto an open box where they can.
 * @param {Item} from
 * @param {Item} to
 */
function entry(from, to) {
  const reach = to.w / 2 - 10;
  const others = to.above.length - 1;
  const onTheLeft = to.above.filter((other) => other.x < from.x).length;
  const gap = Math.min(ENTRY_GAP, (2 * reach) / Math.max(others, 1));
  if (!to.layout) return to.x + (onTheLeft - others / 2) * gap;
  const least = to.x - reach + onTheLeft * gap;
  const most = to.x + reach - (others - onTheLeft) * gap;
  return Math.max(least, Math.min(most, from.x));
}

/**
 * One piece for each rank that the edge crosses. Edges from one item share theirs, which are drawn once.
 * @param {Route} route
 */
export function pieces({ cells }) {
  return cells.slice(1).map((cell, index) => {
    const from = cells[index];
    const [x, y] = cell.isBend ? [cell.x, cell.y] : [entry(from, cell), cell.y - ARROW];
    const middle = (from.rowEnd + y) / 2;
    const start = from.isBend ? `M${from.x} ${from.rowEnd}` : `M${from.x} ${from.y + from.h}V${from.rowEnd}`;
    return `${start}C${from.x} ${middle} ${x} ${middle} ${x} ${y}${cell.isBend ? `V${cell.rowEnd}` : ""}`;
  });
}

/** @param {Route} route */
function endOf({ cells }) {
  return cells[cells.length - 1];
}

/** @param {Route} route */
function arrowhead({ cells }) {
  const [from, to] = cells.slice(-2);
  return `M${entry(from, to)} ${to.y}l-3.5 ${-ARROW - 1}h7z`;
}

/**
 * @param {Route[]} routes
 * @param {string} colour
 * @param {number} width
 */
function lines(routes, colour, width) {
  return [
    svg("path", {
      d: [...new Set(routes.flatMap(pieces))].join(""),
      fill: "none",
      stroke: colour,
      "stroke-width": width,
    }),
    svg("path", { d: routes.map(arrowhead).join(""), fill: colour }),
  ];
}

/**
 * One caption for each item, however many edges leave it.
 * @param {Route[]} routes
 * @param {Theme} theme
 */
function captions(routes, theme) {
  const sources = new Set(routes.map(({ cells }) => cells[0]).filter(({ caption }) => caption));
  return svg(
    "g",
    { class: "wb-captions", fill: theme.muted, "font-size": SMALL_FONT },
    [...sources].map(({ x, rowEnd, caption }) => svg("text", { x: x + CAPTION.indent, y: rowEnd - 2 }, caption)),
  );
}

/**
 * @param {Item} item
 * @param {Attributes} attributes
 */
function frame(item, attributes) {
  return svg("rect", { width: item.w, height: item.h, rx: CORNER, ...attributes });
}

/**
 * @param {Item} item
 * @param {Attributes} attributes
 * @param {...Child} children
 */
function shape(item, attributes, ...children) {
  const transform = `translate(${item.x - item.w / 2} ${item.y})`;
  return Object.assign(svg("g", { transform, ...attributes }, children), { item });
}

/**
 * The outline of a strip across a card, with two round corners at `y`. It reaches upwards if `h` is negative.
 * @param {number} w
 * @param {number} y
 * @param {number} h
 * @param {number} radius
 */
function band(w, y, h, radius) {
  const turn = y + Math.sign(h) * radius;
  const arc = `A${radius} ${radius} 0 0 ${h > 0 ? 1 : 0}`;
  return `M0 ${y + h}V${turn}${arc} ${radius} ${y}H${w - radius}${arc} ${w} ${turn}V${y + h}z`;
}

/**
 * @param {Item} box
 * @param {ThemedLook} look
 */
function drawBox(box, { theme, isByKind }) {
  const isBody = box.kind === "body";
  const tint = isBody && isByKind ? BODY_COLOUR : theme.muted;
  const outline = { stroke: isBody ? tint : theme.line, "stroke-width": isBody ? 1.5 : 1 };
  const isSolid = tint === BODY_COLOUR;
  const handle = { class: "wb-handle", d: band(box.w, 0, HEADER, 9), fill: tint, "fill-opacity": isSolid ? 1 : 0.12 };
  const title = { class: "wb-handle", x: PADDING, y: 15, fill: isSolid ? inkOn(tint) : theme.ink, "font-weight": 600 };
  const words = [svg("text", title, box.title.replace("▸", "▾")), isBody && isByKind && drawBoxFlag(box)];
  return shape(
    box,
    { class: "wb-box" },
    frame(box, { rx: 9, fill: theme.paper }),
    frame(box, { rx: 9, fill: tint, "fill-opacity": box.depth % 2 ? 0.05 : 0.01, ...outline }),
    svg("path", handle, svg("title", {}, "Close")),
    Object.assign(svg("g", { class: "wb-box-title" }, words), { item: box }),
  );
}

/**
 * Slide the title of each box along its top, so that it stays in view while the box's left end is not.
 * @param {Element} drawn
 * @param {number} left The left edge of the view.
 */
export function slideTitles(drawn, left) {
  for (const element of drawn.querySelectorAll(".wb-box-title")) {
    const { x, w, title, flag } = /** @type {Element & {item: Item}} */ (element).item;
    const room = w - (textWidth(title, TITLE_FONT) + textWidth(flag?.text ?? "")) * BOLD - 3 * PADDING;
    element.setAttribute("transform", `translate(${Math.max(0, Math.min(left - x + w / 2, room))} 0)`);
  }
}

/**
 * The node that holds a body stands at the bottom of its box, which may be far from view.
 * @param {Item} box
 */
function drawBoxFlag({ flag, title, w }) {
  if (!flag) return null;
  const { colour } = STATUSES[flag.status];
  const x = textWidth(title, TITLE_FONT) * BOLD + PADDING;
  const width = textWidth(flag.text) * BOLD + PADDING;
  const words = { x: x + width / 2, y: 14.5, "text-anchor": "middle", "font-size": SMALL_FONT, "font-weight": 600 };
  return (
    x + width < w && [
      svg("rect", { x, y: 3, width, height: HEADER - 6, rx: 3, fill: colour }),
      svg("text", { ...words, fill: inkOn(colour) }, flag.text),
    ]
  );
}

/**
 * @param {Item} item
 * @param {Theme} theme
 */
function drawStub(item, theme) {
  return shape(
    item,
    { class: "wb-stub" },
    svg(
      "title",
      {},
      item.targets
        .slice(0, 12)
        .map((node) => node.name)
        .join("\n"),
    ),
    frame(item, { rx: 9, fill: theme.paper, stroke: theme.muted, "stroke-dasharray": "3 2" }),
    svg(
      "text",
      { x: item.w / 2, y: 12.5, "text-anchor": "middle", "font-size": SMALL_FONT, fill: theme.muted },
      item.title,
    ),
  );
}

/**
 * @param {Item} item
 * @param {Theme} theme
 */
function drawRows({ rows }, theme) {
  return rows.map(([name, words], index) =>
    svg(
      "text",
      { x: PADDING, y: HEADER + (index + 1) * ROW - 1, "font-size": SMALL_FONT, fill: name ? theme.ink : theme.muted },
      name && svg("tspan", { "font-weight": 600 }, `${name} `),
      words,
    ),
  );
}

/**
 * A line in the colours of the operators that a closed scope holds.
 * @param {Item} scope
 */
function drawMix({ members, w }) {
  const families = familiesAmong(members);
  const total = families.reduce((sum, [, count]) => sum + count, 0);
  let end = 0;
  return families.map(([{ colour }, count]) => {
    const width = (w * count) / total;
    end += width;
    return svg("rect", { x: end - width, y: HEADER - 2, width, height: 4, fill: colour });
  });
}

/**
 * A status, in words and as a heavy outline.
 * @param {Item} item
 * @param {ThemedLook} look
 * @param {number} rx
 */
function drawFlag(item, { theme, isByKind }, rx) {
  if (!item.flag) return null;
  const { colour } = STATUSES[item.flag.status];
  const [fill, ink] = isByKind ? [colour, inkOn(colour)] : [theme.muted, theme.paper];
  const words = { x: PADDING, y: item.h - 5, "font-size": SMALL_FONT, "font-weight": 600, fill: ink };
  return [
    svg("path", { d: band(item.w, item.h, -FLAG, rx), fill }),
    frame(item, { rx, fill: "none", stroke: fill, "stroke-width": item.flag.status === "blocked" ? 1 : 3 }),
    svg("text", words, item.flag.text),
  ];
}

/**
 * @param {Item} item
 * @param {ThemedLook} look
 * @param {number} scale
 */
function drawItem(item, look, scale) {
  const { theme, isByKind } = look;
  if (item.isStub) return drawStub(item, theme);
  const colour = isByKind && item.kind === "body" ? BODY_COLOUR : look.colourOf(item.members);
  const selected = look.isSelected(item);
  const arePorts = item.members.every(isPort);
  const rx = arePorts ? PORT_CORNER : CORNER;
  const stroke = colour ?? theme.muted;
  const ring = { x: -5, y: -5, width: item.w + 10, height: item.h + 10, rx: rx + 4, "stroke-width": 2 };
  const isAllHeader = arePorts || item.h === HEADER;
  const header = { fill: colour ?? theme.muted, "fill-opacity": !colour && 0.16 };
  const title = { x: PADDING, y: 15, "font-weight": 600, fill: colour ? inkOn(colour) : theme.ink };
  const classes = `${item.node ? "wb-node" : "wb-scope"}${selected ? " wb-selected" : ""}`;
  return shape(
    item,
    { class: classes, opacity: look.isFaded(item) && 0.45, "data-name": item.name },
    svg("title", {}, item.node ? item.name : `Open ${item.name}`),
    selected && frame(item, { ...ring, fill: theme.accent, "fill-opacity": 0.2, stroke: theme.accent }),
    !item.node && frame(item, { x: 3, y: 3, rx, fill: theme.paper, stroke }),
    frame(item, { rx, fill: theme.paper, stroke }),
    colour && !isByKind && frame(item, { rx, fill: colour, "fill-opacity": 0.2 }),
    isAllHeader ? frame(item, { rx, ...header }) : svg("path", { d: band(item.w, 0, HEADER, rx), ...header }),
    !item.node && isByKind && drawMix(item),
    svg("text", title, item.title),
    scale > TOO_SMALL_TO_READ && drawRows(item, theme),
    drawFlag(item, look, rx),
  );
}

/**
 * A status from far away: a disc of a fixed size with its mark. Of those on one spot, only the gravest is drawn.
 * @param {Item[]} items
 * @param {Theme} theme
 * @param {number} scale
 */
function drawBeacons(items, theme, scale) {
  const taken = new Set();
  const beacons = Object.entries(STATUSES).flatMap(([status, { colour, mark }]) =>
    items.flatMap((item) => {
      if (item.flag?.status !== status || status === "blocked") return [];
      const spot = `${Math.round((item.x * scale) / 14)} ${Math.round((item.y * scale) / 14)}`;
      if (taken.has(spot)) return [];
      taken.add(spot);
      const transform = `translate(${item.x} ${item.y + item.h / 2}) scale(${1 / scale})`;
      return shape(
        item,
        { class: "wb-beacon", transform },
        svg("title", {}, `${item.name}: ${status}`),
        svg("circle", { r: 8, fill: colour, stroke: theme.paper, "stroke-width": 1.5 }),
        svg("text", { y: 4, "text-anchor": "middle", "font-size": 11, fill: inkOn(colour) }, mark),
      );
    }),
  );
  return beacons.toReversed();
}

/**
 * From far away, all the nodes of one colour are one path, and none is smaller than a few pixels.
 * @param {Item[]} items
 * @param {Route[]} routes
 * @param {ThemedLook} look
 * @param {number} scale
 */
function drawFromAfar(items, routes, { theme, colourOf, isSelected, isByKind }, scale) {
  /** @type {Map<string, string[]>} */
  const byColour = new Map();
  const taken = new Set();
  for (const item of items) {
    const colour = item.isStub ? theme.line : isSelected(item) ? theme.accent : (colourOf(item.members) ?? theme.muted);
    const pixel = `${colour} ${Math.round(item.x * scale)} ${Math.round(item.y * scale)}`;
    if (taken.has(pixel)) continue;
    taken.add(pixel);
    const [w, h] = [Math.max(item.w, 6 / scale), Math.max(item.h, 2 / scale)];
    append(byColour, colour, `M${item.x - w / 2} ${item.y}h${w}v${h}h${-w}z`);
  }
  const commonFirst = [...byColour].sort((a, b) => b[1].length - a[1].length);
  const edges = scale > 0.03 && lines(routes, theme.line, 1 / scale)[0];
  const dots = commonFirst.map(([colour, parts]) => svg("path", { d: parts.join(""), fill: colour }));
  return [edges, dots, isByKind && drawBeacons(items, theme, scale)];
}

/**
 * Only what touches `region` is drawn, so the cost follows the screen and not the model.
 * @param {Scene} scene
 * @param {ThemedLook} look
 * @param {Region} region
 * @param {number} scale
 */
export function drawScene(scene, look, region, scale) {
  /** @type {(top: number, bottom: number) => boolean} */
  const inRows = (top, bottom) => top <= region.bottom && bottom >= region.top;
  const inView = (/** @type {Item} */ item) =>
    inRows(item.y, item.y + item.h) && item.x + item.w / 2 >= region.left && item.x - item.w / 2 <= region.right;
  const boxes = scene.boxes.filter((box) => inView(box) && look.exists(box)).map((box) => drawBox(box, look));
  const items = scene.items.filter((item) => inView(item) && look.exists(item));
  const routes = scene.routes.filter(
    (route) => inRows(route.cells[0].y, endOf(route).y) && look.exists(route.cells[0]) && look.exists(endOf(route)),
  );
  if (scale < FAR) return [boxes, drawFromAfar(items, routes, look, scale)];
  const touched = routes.filter((route) => look.isSelected(route.cells[0]) || look.isSelected(endOf(route)));
  return [
    boxes,
    lines(routes, look.theme.muted, 1),
    lines(touched, look.theme.accent, 1.8),
    scale > TOO_SMALL_TO_READ && captions(routes, look.theme),
    items.map((item) => drawItem(item, look, scale)),
  ];
}
