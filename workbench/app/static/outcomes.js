// What came of a click: a message or an error beside its button, and the bar that shows work in progress.

import { button, counted, fill, html, problem } from "./dom.js";

/** @import { Store } from "./store.js" */
/** @import { Outcome, State } from "./topics.js" */

const ROWS = ".wb-toolbar, .wb-field, .wb-finding, .wb-banner, .wb-part, .wb-samples, .wb-plot, header";
const THRESHOLDS = Array.from({ length: 201 }, (_, step) => step / 200);

/** @param {Element} element */
function isInView(element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

/** @param {Outcome} outcome */
function worded({ message, error, force }) {
  const refusal = problem(error);
  if (force) refusal?.append(button("Go on all the same", force));
  return refusal ?? html("div.message", { role: "status" }, message);
}

/**
 * Put an outcome under the row of its control. The page scrolls only if the user is still looking at that.
 * @param {Outcome} outcome
 */
function placed(outcome) {
  const { control } = outcome;
  const element = html("div.outcome", worded(outcome));
  const row = control?.closest(ROWS);
  const isSeen = Boolean(row && control?.isConnected && isInView(control));
  if (row?.matches(".wb-toolbar")) row.append(element);
  else row?.after(element);
  if (isSeen) element.scrollIntoView({ block: "nearest" });
  return { ...outcome, element, isSeen };
}

/**
 * A bar that stands at "0 of 1" would seem stuck.
 * @param {State["progress"]} progress
 */
function isCounted(progress) {
  return (progress?.total ?? 0) > 1;
}

/** @param {State} state */
function progressWords({ progress, pending, isWaiting }) {
  if (isWaiting)
    return [
      html("b", "The kernel is busy."),
      " Clicks take effect when it is free. After a restart, run this cell again.",
    ];
  const count = isCounted(progress)
    ? ` ${progress?.done.toLocaleString("en")} of ${progress?.total?.toLocaleString("en")}`
    : "";
  const queue = pending.length > 1 ? ` · ${counted(pending.length - 1, "more job")}` : "";
  return `${progress?.activity ?? "Starting"}…${count}${queue}`;
}

/**
 * The seconds for which the app has been at work. They run on through a step that can't be counted, such as a build.
 * @param {Store} store
 */
function stopwatch(store) {
  const element = html("time");
  /** @type {ReturnType<typeof setInterval> | undefined} */
  let ticking;
  store.watch(["pending"], ({ pending }) => {
    const start = performance.now();
    if (pending.length) {
      ticking ??= setInterval(() => fill(element, `${Math.round((performance.now() - start) / 1000)} s`), 1000);
      return;
    }
    clearInterval(ticking);
    ticking = undefined;
    fill(element);
  });
  return element;
}

/**
 * The notebook's scrolling may hide the app's lower edge, and its cells allow nothing to be sticky.
 * @param {HTMLElement} root
 */
function measureHiddenPart(root) {
  const measure = (/** @type {IntersectionObserverEntry[]} */ entries) => {
    const { isIntersecting, boundingClientRect, intersectionRect } = entries[entries.length - 1];
    const hidden = isIntersecting ? boundingClientRect.bottom - intersectionRect.bottom : 0;
    root.style.setProperty("--wb-hidden", `${hidden}px`);
  };
  new IntersectionObserver(measure, { threshold: THRESHOLDS }).observe(root);
}

/**
 * Show each outcome beside its control until the next job, and return the status bar. That has the progress, and an
 * outcome whose control is out of sight.
 * @param {Store} store
 * @param {HTMLElement} root
 */
export function statusBar(store, root) {
  /** @type {ReturnType<typeof placed>[]} */
  let shown = [];
  const withdraw = (/** @type {(each: ReturnType<typeof placed>) => unknown} */ isStale) => {
    for (const { element } of shown.filter(isStale)) element.remove();
    shown = shown.filter((each) => !isStale(each));
  };
  const pressed = (/** @type {Event} */ { target }) => {
    store.pressed = /** @type {Element} */ (target);
  };
  for (const type of ["click", "change", "mousedown"]) root.addEventListener(type, pressed, true);
  store.watch(["outcome"], ({ outcome }) => (outcome ? shown.push(placed(outcome)) : withdraw(() => true)));
  store.watch(["graph"], ({ graph }) => graph || withdraw(({ error }) => error));
  store.watch(["tab"], () => {
    withdraw(({ element }) => element.parentElement === root);
    for (const each of shown) each.isSeen = true; // The bar has had it, and an error must not follow to other tabs.
  });

  const [words, bar, stray] = [html("span"), html("progress"), html("div.stray")];
  const cancel = button("Cancel", () => store.act("cancel"));
  const dismiss = html("button.link", { "aria-label": "Dismiss", onclick: () => store.update({ outcome: null }) }, "✕");
  const element = html("footer.status-bar", stray, html("div.status-line", bar, words, stopwatch(store), cancel));
  /** @type {ReturnType<typeof placed> | undefined} */
  let lifted;
  store.watch(["progress", "outcome", "code", "pending", "isWaiting", "tab", "graph"], (state) => {
    const isBusy = Boolean(state.pending.length || state.isWaiting);
    // A load turns to another tab by itself, and its message must not go with the tab that it leaves.
    const unseen = shown.findLast(
      ({ element, control, isSeen, message }) =>
        !isSeen || (message && !element.isConnected && control === store.pressed),
    );
    bar.hidden = !isBusy;
    cancel.hidden = !state.pending.length;
    if (isCounted(state.progress)) Object.assign(bar, { max: state.progress?.total, value: state.progress?.done });
    else bar.removeAttribute("value");
    fill(words, isBusy ? progressWords(state) : html("code", state.code.at(-1)));
    words.title = words.textContent ?? "";
    if (unseen !== lifted) fill(stray, unseen && [worded(unseen), dismiss]);
    lifted = unseen;
    element.classList.toggle("wb-lifted", isBusy || Boolean(unseen));
  });
  measureHiddenPart(root);
  return element;
}
