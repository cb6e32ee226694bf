// A scene that pans and zooms.

import { fill, html, svg } from "./dom.js";
import { drawScene, LIVE_THEME, slideTitles, themeOf } from "./drawing.js";

/** @import { Look, Region } from "./drawing.js" */
/** @import { Item, Scene } from "./scene.js" */

const FONT = { "font-family": "system-ui, sans-serif", "font-size": 12 };
const MARGIN = 24;
/** @type {Record<string, number[]>} */
const PAN_KEYS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
/** @type {Record<string, number>} */
const ZOOM_KEYS = { "+": 1.3, "=": 1.3, "-": 1 / 1.3 };

export class Canvas {
  #view = { x: 0, y: 0, scale: 1 };
  #size = { width: 0, height: 0 };
  #lastWidth = 0;
  /** @type {(Region & {scale: number}) | null} */
  #drawn = null;
  #frame = 0;
  /** @type {((scene: Scene) => void) | null} */
  #whenVisible = null;
  /**
   * The item that was last brought into view. Until the view is moved, it stays in view if the pane shrinks.
   * @type {Item | undefined}
   */
  #revealed;
  #content = svg("g", FONT);
  /** @type {Scene | null} */
  scene = null;

  /**
   * @param {string} label
   * @param {() => Look} look
   * @param {(item: Item, event: PointerEvent) => void} clicked
   */
  constructor(label, look, clicked) {
    this.look = look;
    this.element = html(
      "div.canvas",
      { tabindex: 0, role: "group", "aria-label": label },
      svg("svg", {}, this.#content),
    );
    this.element.addEventListener("pointerdown", (event) => this.#drag(event, clicked));
    this.element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.element.addEventListener("keydown", (event) => this.#key(event));
    new ResizeObserver(() => this.#resized()).observe(this.element);
  }

  /** @param {Scene | null} scene */
  show(scene) {
    this.scene = scene;
    this.#revealed = undefined;
    this.redraw();
  }

  redraw() {
    this.#drawn = null;
    this.#move({});
  }

  /** All of it if that stays readable, and otherwise its start. */
  home() {
    this.#onceVisible((scene) => {
      const { width, height } = this.#size;
      if (this.#fitting(scene) > 0.75) return this.fit();
      const scale = Math.max(0.85, Math.min(1, (width - 2 * MARGIN) / scene.width));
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
    this.#onceVisible(() => {
      const [{ x, y, scale: before }, { width, height }] = [this.#view, this.#size];
      const [left, top] = [x + (item.x - item.w / 2) * before, y + item.y * before];
      const bottom = top + item.h * before;
      const right = x + (item.x + Math.max(item.w / 2, item.reach)) * before;
      const inside = left > 0 && top > 0 && right < width && bottom < height - 2 * MARGIN;
      const scale = before < 0.5 ? 1 : before;
      if (!inside || scale !== before)
        this.#move({ scale, x: width / 2 - item.x * scale, y: height / 2 - (item.y + item.h / 2) * scale });
      this.#revealed = item;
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

  /** @param {(scene: Scene) => void} move */
  #onceVisible(move) {
    if (!this.scene) return;
    this.#measure();
    this.#whenVisible = this.#size.width ? null : move;
    if (this.#size.width) move(this.scene);
  }

  /** What was in the middle stays there when the pane changes its width. */
  #measure() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (width && this.#lastWidth) this.#view.x += (width - this.#lastWidth) / 2;
    if (width) this.#lastWidth = width;
    this.#size = { width, height };
  }

  #resized() {
    this.#measure();
    if (this.#whenVisible) this.#onceVisible(this.#whenVisible);
    else this.reveal(this.#revealed);
    this.redraw();
  }

  /** @param {{x?: number, y?: number, scale?: number}} change */
  #move(change) {
    Object.assign(this.#view, change);
    if ("x" in change) this.#revealed = undefined;
    this.#frame ||= requestAnimationFrame(() => this.#paint());
  }

  #paint() {
    this.#frame = 0;
    if (!this.scene) return fill(this.#content);
    if (!this.#size.width) return;
    const [{ x, y, scale }, { width, height }, drawn] = [this.#view, this.#size, this.#drawn];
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
   * @param {PointerEvent} start
   * @param {(item: Item, event: PointerEvent) => void} clicked
   */
  #drag(start, clicked) {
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
      if (!moved && item && event.type === "pointerup") clicked(item, event);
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
