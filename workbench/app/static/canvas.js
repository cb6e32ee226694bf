// A scene that pans and zooms.

import { clipped, HEADER } from "./cards.js";
import { fill, html, svg } from "./dom.js";
import { drawScene, LIVE_THEME, slideTitles, themeOf } from "./drawing.js";

/** @import { Look, Region } from "./drawing.js" */
/** @import { Item, Scene } from "./scene.js" */

const FONT = { "font-family": "system-ui, sans-serif", "font-size": 12 };
const MARGIN = 24;
const LONGEST_CRUMB = 24;
/** The least scale at which the small print can be read. */
const READABLE = 0.75;
/** @type {Record<string, number[]>} */
const PAN_KEYS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
/** @type {Record<string, number>} */
const ZOOM_KEYS = { "+": 1.3, "=": 1.3, "-": 1 / 1.3 };

/**
 * The shift nearest to `wanted` that wastes no room beside a scene, along one axis.
 * @param {number} wanted
 * @param {number} extent The scene's, in pixels.
 * @param {number} room
 */
function withoutWaste(wanted, extent, room) {
  const last = room - extent - 3 * MARGIN;
  return last > MARGIN ? (room - extent) / 2 : Math.max(last, Math.min(MARGIN, wanted));
}

export class Canvas {
  #view = { x: 0, y: 0, scale: 1 };
  #size = { width: 0, height: 0 };
  #lastWidth = 0;
  /** @type {(Region & {scale: number}) | null} */
  #drawn = null;
  #frame = 0;
  /**
   * What the view was last set to show. Until it is moved, that is done again whenever the pane changes its size.
   * @type {((scene: Scene) => void) | null}
   */
  #aim = null;
  #content = svg("g", FONT);
  #trail = html("nav.trail", { "aria-label": "Boxes around the view" });
  /** @type {Item[]} */
  #around = [];
  #clicked;
  /** @type {Scene | null} */
  scene = null;

  /**
   * @param {string} label
   * @param {() => Look} look
   * @param {(item: Item, event: PointerEvent) => void} clicked
   */
  constructor(label, look, clicked) {
    this.look = look;
    this.#clicked = clicked;
    this.element = html(
      "div.canvas",
      { tabindex: 0, role: "group", "aria-label": label },
      svg("svg", {}, this.#content),
      this.#trail,
    );
    this.#trail.addEventListener("pointerdown", (event) => event.stopPropagation());
    this.element.addEventListener("pointerdown", (event) => this.#drag(event));
    this.element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.element.addEventListener("keydown", (event) => this.#key(event));
    new ResizeObserver(() => this.#resized()).observe(this.element);
  }

  /** @param {Scene | null} scene */
  show(scene) {
    this.scene = scene;
    this.#aim = this.#size.width ? null : this.#aim;
    this.redraw();
  }

  redraw() {
    this.#drawn = null;
    this.#move({});
  }

  /** All of it if that stays readable, and otherwise its start. */
  home() {
    this.#aimAt((scene) => {
      const { width, height } = this.#size;
      if (this.#fitting(scene) > READABLE) return this.fit();
      const across = Math.min(1, (width - 2 * MARGIN) / scene.width);
      const scale = across > READABLE ? across : 0.9;
      const top = scene.items.filter((item) => item.y * scale < height / 2);
      const middle =
        scene.width * scale < width ? scene.width / 2 : top.reduce((sum, item) => sum + item.x, 0) / (top.length || 1);
      this.#move({ scale, x: width / 2 - middle * scale, y: MARGIN });
    });
  }

  fit() {
    if (!this.scene) return;
    const [scale, { width, height }] = [this.#fitting(this.scene), this.#size];
    this.#move({ scale, x: (width - this.scene.width * scale) / 2, y: (height - this.scene.height * scale) / 2 });
  }

  /**
   * @param {number} factor
   * @param {number} atX
   * @param {number} atY
   */
  zoom(factor, atX = this.#size.width / 2, atY = this.#size.height / 2) {
    if (!this.scene) return;
    const { x, y, scale: before } = this.#view;
    const scale = Math.max(Math.min(this.#fitting(this.scene), 0.2), Math.min(3, before * factor));
    this.#move({ scale, x: atX - ((atX - x) * scale) / before, y: atY - ((atY - y) * scale) / before });
  }

  /**
   * Bring an item into view, if it is not there or too small to read.
   * @param {Item | undefined} item
   */
  reveal(item) {
    if (!item) return;
    this.#aimAt((scene) => {
      const [{ x, y, scale: before }, { width, height }] = [this.#view, this.#size];
      const [left, top] = [x + (item.x - item.w / 2) * before, y + item.y * before];
      const bottom = top + item.h * before;
      const right = x + (item.x + Math.max(item.w / 2, item.reach)) * before;
      const inside =
        left > 0 && top > Math.min(MARGIN, item.y * before) && right < width && bottom < height - 2 * MARGIN;
      const scale = before < 0.5 ? 1 : before;
      if (!inside || scale !== before)
        this.#move({
          scale,
          x: withoutWaste(width / 2 - item.x * scale, scene.width * scale, width),
          y: withoutWaste(height / 2 - (item.y + item.h / 2) * scale, scene.height * scale, height),
        });
    });
  }

  /**
   * After a new layout, put `after` where `before` was.
   * @param {Item} before
   * @param {Item} after
   */
  hold(before, after) {
    const { x, y, scale } = this.#view;
    this.#move({ x: x + (before.x - after.x) * scale, y: y + (before.y - after.y) * scale });
  }

  nearestToCentre() {
    const { x, y, scale } = this.#view;
    const distance = (/** @type {Item} */ item) =>
      Math.hypot(x + item.x * scale - this.#size.width / 2, y + item.y * scale - this.#size.height / 2);
    const nodes = this.scene?.items.filter((item) => !item.isStub) ?? [];
    return nodes.reduce((best, item) => (distance(item) < distance(best) ? item : best), nodes[0]);
  }

  exported() {
    if (!this.scene) return "";
    const look = { ...this.look(), theme: themeOf(this.element) };
    const [width, height] = [this.scene.width + 8 * MARGIN, this.scene.height + 2 * MARGIN];
    const everywhere = { left: -Infinity, right: Infinity, top: -Infinity, bottom: Infinity };
    const content = svg(
      "g",
      { transform: `translate(${MARGIN} ${MARGIN})` },
      drawScene(this.scene, look, everywhere, 1),
    );
    const paper = svg("rect", { width, height, fill: look.theme.paper });
    return new XMLSerializer().serializeToString(svg("svg", { width, height, ...FONT }, paper, content));
  }

  /** @param {Scene} scene */
  #fitting(scene) {
    const { width, height } = this.#size;
    return Math.min(1, (width - 2 * MARGIN) / scene.width, (height - 2 * MARGIN) / scene.height);
  }

  /** @param {((scene: Scene) => void) | null} aim */
  #aimAt(aim) {
    this.#measure();
    if (this.scene && this.#size.width) aim?.(this.scene);
    this.#aim = aim;
  }

  /** What was in the middle stays there when the pane changes its width. */
  #measure() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (width && this.#lastWidth) this.#view.x += (width - this.#lastWidth) / 2;
    if (width) this.#lastWidth = width;
    this.#size = { width, height };
  }

  #resized() {
    this.#aimAt(this.#aim);
    this.redraw();
  }

  /** @param {{x?: number, y?: number, scale?: number}} change */
  #move(change) {
    Object.assign(this.#view, change);
    if ("x" in change && this.#size.width) this.#aim = null;
    this.#frame ||= requestAnimationFrame(() => this.#paint());
  }

  #paint() {
    this.#frame = 0;
    const [{ x, y, scale }, { width, height }, drawn] = [this.#view, this.#size, this.#drawn];
    this.#showTrail((width / 2 - x) / scale, -y / scale);
    if (!this.scene) return fill(this.#content);
    if (!width) return;
    this.#content.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    const [left, top, w, h] = [-x / scale, -y / scale, width / scale, height / scale];
    const covered =
      drawn && drawn.left <= left && drawn.top <= top && drawn.right >= left + w && drawn.bottom >= top + h;
    if (!covered || Math.abs(Math.log(scale / drawn.scale)) >= 0.15) {
      this.#drawn = { left: left - w / 2, top: top - h / 2, right: left + 1.5 * w, bottom: top + 1.5 * h, scale };
      fill(this.#content, drawScene(this.scene, { ...this.look(), theme: LIVE_THEME }, this.#drawn, scale));
    }
    slideTitles(this.#content, left);
  }

  /**
   * Name the boxes in the middle of the view whose titles are above it. A click closes one, as on its title.
   * @param {number} middle
   * @param {number} top
   */
  #showTrail(middle, top) {
    const isAround = (/** @type {Item} */ box) =>
      box.y + HEADER < top && top < box.y + box.h && Math.abs(box.x - middle) < box.w / 2;
    const around = this.scene?.boxes.filter((box) => isAround(box) && this.look().exists(box)) ?? [];
    if (around.at(-1) === this.#around.at(-1)) return;
    this.#around = around;
    const crumb = (/** @type {Item} */ box) => {
      const onclick = (/** @type {PointerEvent} */ event) => this.#clicked(box, event);
      return html("button.link", { title: `Close ${box.label}`, onclick }, clipped(box.label, LONGEST_CRUMB));
    };
    fill(this.#trail, around.map(crumb));
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    if (start.button) return;
    const { x, y } = this.#view;
    const target = /** @type {Element} */ (start.target).closest(
      ".wb-node, .wb-scope, .wb-stub, .wb-beacon, .wb-handle",
    );
    const item = /** @type {{item?: Item} | null | undefined} */ (target?.closest("g"))?.item;
    let moved = false;
    this.element.setPointerCapture(start.pointerId);
    this.element.onpointermove = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      moved ||= Math.hypot(dx, dy) > 4;
      if (moved) this.#move({ x: x + dx, y: y + dy });
    };
    this.element.onpointerup = this.element.onpointercancel = (event) => {
      this.element.onpointermove = this.element.onpointerup = this.element.onpointercancel = null;
      if (!moved && item && event.type === "pointerup") this.#clicked(item, event);
    };
  }

  /**
   * The wheel scrolls the notebook until the graph has been clicked.
   * @param {WheelEvent} event
   */
  #wheel(event) {
    const zooming = event.ctrlKey || event.metaKey;
    if (!zooming && document.activeElement !== this.element) return;
    event.preventDefault();
    const { left, top } = this.element.getBoundingClientRect();
    if (zooming)
      this.zoom(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 150), event.clientX - left, event.clientY - top);
    else this.#move({ x: this.#view.x - event.deltaX, y: this.#view.y - event.deltaY });
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const [pan, factor] = [PAN_KEYS[event.key], ZOOM_KEYS[event.key]];
    if (pan) this.#move({ x: this.#view.x + pan[0], y: this.#view.y + pan[1] });
    else if (factor) this.zoom(factor);
    else if (event.key === "0") this.fit();
    else return;
    event.preventDefault();
  }
}
