// A table that filters, sorts and exports. Only the rows in view are elements, so 50,000 cost as much as 20.

import { STATUSES, swatch } from "./colours.js";
import { button, counted, download, fill, html, shown, textbox } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @import { Store } from "./store.js" */
/** @import { Cell, Row, TableData } from "./topics.js" */

const ROW_HEIGHT = 26;
const WIDEST_NAME = 220;
const NARROWEST_TEXT = 120;
const NARROWEST_FIRST = 180;
const NAMES = ["node", "step"];
const READ_BY_THEIR_END = [...NAMES, "nodes"];
const SPARE_ROWS = 8;

/**
 * A spreadsheet would run text that starts like a formula, so that gets an apostrophe.
 * @param {Cell} value
 */
export function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${(/^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
}

/**
 * In a column of numbers, text is NaN or infinity, which sorts above them all.
 * @param {Cell} a
 * @param {Cell} b
 */
function compareCells(a, b) {
  if (typeof a === "string" && typeof b === "string") return a.localeCompare(b, "en", { numeric: true });
  const rank = (/** @type {Cell} */ value) =>
    typeof value === "string" ? Number.MAX_VALUE : (value ?? -Number.MAX_VALUE);
  return rank(a) - rank(b);
}

/**
 * The rows that hold every word of the filter, in a cell or in a node's name.
 * @param {Row[]} rows
 * @param {string} filter
 * @param {{column: number, sign: number} | null} sort
 */
export function arranged(rows, filter, sort) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const found = rows.filter((row) =>
    words.every((word) =>
      [...row.cells, ...row.nodes].some((cell) =>
        String(cell ?? "")
          .toLowerCase()
          .includes(word),
      ),
    ),
  );
  return sort ? found.sort((a, b) => sort.sign * compareCells(a.cells[sort.column], b.cells[sort.column])) : found;
}

export class Table {
  /** @type {TableData} */
  #data = { columns: [], rows: [] };
  /** @type {((found: TableData) => TableData) | null} */
  #summary = null;
  /** @type {string[]} */
  #columns = [];
  /** @type {Row[]} */
  #rows = [];
  /** @type {boolean[]} */
  #numeric = [];
  /** @type {{name: string, sign: number} | null} */
  #sort = null;
  /** @type {Set<string>} */
  #selected = new Set();
  /** @type {Row | undefined} The one that was clicked or reached by key last. */
  #cursor;
  /** @type {Map<Row, HTMLElement>} The rows that are elements. To make them anew at each click would slow it. */
  #drawn = new Map();
  #head = html("div.row.head", { role: "row" });
  #body = html("div.rows");
  #count = html("span.muted");
  #filter = textbox("Filter rows", { type: "search", placeholder: "Filter", oninput: () => this.#rearrange() });
  #scroller = html(
    "div.scroller",
    {
      role: "table",
      tabindex: 0,
      onscroll: () => this.#draw(),
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#key(event),
    },
    this.#head,
    this.#body,
  );

  /**
   * @param {Store} store
   * @param {string} name
   * @param {{clicked?: (row: Row) => void, tools?: Child}} [choices]
   */
  constructor(store, name, { clicked = (row) => store.select(row.nodes), tools = [] } = {}) {
    this.clicked = clicked;
    const save = () => download(`${store.state.model?.name}-${name}.csv`, "text/csv", this.#csv());
    const toolbar = html(
      "div.toolbar",
      tools,
      this.#filter,
      this.#count,
      html("span.spacer"),
      button("CSV", save, { title: "Export these rows" }),
    );
    this.element = html("div.table", toolbar, this.#scroller);
    store.onAnotherModel(() => {
      this.#filter.value = "";
      this.#sort = null;
      this.#rearrange();
    });
    store.watch(["selection"], ({ selection }) => this.select(selection));
    new ResizeObserver(() => this.select(store.state.selection)).observe(this.#scroller);
  }

  /**
   * The sorting stays, as long as its column is there.
   * @param {TableData} data
   * @param {((found: TableData) => TableData) | null} summary Makes what is shown of the rows that the filter finds.
   */
  show(data, summary = null) {
    this.#data = data;
    this.#summary = summary;
    this.#fit(summary?.(data) ?? data);
    this.#arrange();
    this.select([...this.#selected]);
  }

  /**
   * Long texts give way before the table scrolls sideways. Names and figures don't.
   * @param {TableData} data
   */
  #fit({ columns, rows }) {
    const sample = rows.slice(0, 2000);
    this.#columns = columns;
    this.#numeric = columns.map((_, index) => sample.some((row) => typeof row.cells[index] === "number"));
    const widths = columns.map((column, index) => {
      const longest = sample.reduce((most, row) => Math.max(most, shown(row.cells[index]).length), 0);
      const heading = column.length * 7.2 + 24;
      const whole = Math.min(longest * 6.8 + (column === "status" ? 34 : 16), index ? 270 : WIDEST_NAME);
      const isName = index === 0 && [...NAMES, "op"].includes(column);
      const narrowest = index ? NARROWEST_TEXT : NARROWEST_FIRST;
      return {
        least: Math.max(heading, isName ? whole : Math.min(whole, narrowest)),
        share: Math.max(heading, whole),
      };
    });
    const tracks = widths.map(({ least, share }) => `minmax(${least}px, ${share}fr)`);
    this.#scroller.style.setProperty("--wb-columns", tracks.join(" "));
    this.#scroller.style.setProperty("--wb-width", `${widths.reduce((sum, { least }) => sum + least, 0)}px`);
  }

  /** @param {string[]} keys */
  select(keys) {
    this.#selected = new Set(keys);
    this.#reveal(this.#rows.findIndex((row) => this.#isSelected(row)));
  }

  /** @param {Row} row */
  #isSelected({ nodes }) {
    return this.#selected.size > nodes.length
      ? nodes.length && nodes.every((key) => this.#selected.has(key))
      : nodes.some((key) => this.#selected.has(key));
  }

  #arrange() {
    const found = { ...this.#data, rows: arranged(this.#data.rows, this.#filter.value, null) };
    const column = this.#columns.indexOf(this.#sort?.name ?? "");
    const sort = this.#sort && column >= 0 ? { column, sign: this.#sort.sign } : null;
    const focused = [...this.#head.children].indexOf(/** @type {Element} */ (document.activeElement));
    this.#rows = arranged((this.#summary?.(found) ?? found).rows, "", sort);
    const headings = this.#columns.map((name, index) => this.#heading(name, index));
    fill(this.#head, headings);
    headings[focused]?.focus();
    fill(this.#count, counted(this.#rows.length, "row"));
    this.#body.style.height = `${this.#rows.length * ROW_HEIGHT}px`;
    this.#drawn = new Map();
    fill(this.#body);
    this.#draw();
  }

  #rearrange() {
    this.#scroller.scrollTop = 0;
    this.#arrange();
  }

  /**
   * @param {string} name
   * @param {number} column
   */
  #heading(name, column) {
    const sign = this.#sort?.name === name ? this.#sort.sign : 0;
    const onclick = () => {
      this.#sort = { name, sign: -sign || (this.#numeric[column] ? -1 : 1) };
      this.#rearrange();
    };
    const order = sign && (sign > 0 ? "ascending" : "descending");
    return html(
      this.#numeric[column] ? "div.number" : "div",
      { role: "columnheader", tabindex: 0, "aria-sort": order || null, onclick },
      name,
      sign && (sign > 0 ? " ▴" : " ▾"),
    );
  }

  /**
   * Enter or Space on a heading sorts. The arrows go through the rows, and Enter takes the one reached.
   * @param {KeyboardEvent} event
   */
  #key(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) this.#reach(this.#rows[this.#rows.indexOf(/** @type {Row} */ (this.#cursor)) + step]);
    else if (!["Enter", " "].includes(event.key)) return;
    else if (target.parentElement === this.#head) target.click();
    else if (this.#cursor && this.#rows.includes(this.#cursor)) this.clicked(this.#cursor);
    event.preventDefault();
  }

  /** @param {Row} [row] */
  #reach(row) {
    if (!row) return;
    this.#cursor = row;
    this.#scroller.focus({ preventScroll: true });
    this.#reveal(this.#rows.indexOf(row));
  }

  /** @param {number} index */
  #reveal(index) {
    const top = index * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    if (top >= 0 && (top < scrollTop || top > scrollTop + clientHeight - 2 * ROW_HEIGHT))
      this.#scroller.scrollTop = top - clientHeight / 2;
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.#scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const rows = this.#rows.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    if (rows.length !== this.#drawn.size || !rows.every((row) => this.#drawn.has(row))) {
      this.#drawn = new Map(rows.map((row) => [row, this.#drawn.get(row) ?? this.#row(row)]));
      this.#body.style.paddingTop = `${first * ROW_HEIGHT}px`;
      fill(this.#body, [...this.#drawn.values()]);
    }
    for (const [row, element] of this.#drawn) {
      element.classList.toggle("wb-selected", Boolean(this.#isSelected(row)));
      element.ariaCurrent = row === this.#cursor ? "true" : null;
    }
  }

  /** @param {Row} row */
  #row(row) {
    const cells = row.cells.map((value, index) => {
      const status = this.#columns[index] === "status" && STATUSES[String(value)];
      const content = status ? swatch(status.colour, String(value)) : shown(value);
      if (typeof value === "string" && READ_BY_THEIR_END.includes(this.#columns[index]))
        return html("div.by-end", { role: "cell", title: String(value) }, html("bdi", content));
      return html(this.#numeric[index] ? "div.number" : "div", { role: "cell", title: String(value ?? "") }, content);
    });
    const onclick = () => {
      this.#reach(row);
      this.clicked(row);
    };
    return html("div.row", { role: "row", onclick }, cells);
  }

  /** The byte order mark makes Excel read other alphabets. */
  #csv() {
    const lines = [this.#columns, ...this.#rows.map((row) => row.cells)];
    return `\ufeff${lines.map((cells) => cells.map(csvCell).join(",")).join("\r\n")}\r\n`;
  }
}
