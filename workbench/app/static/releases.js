// The model against every release of TensorRT, and taking one of them as the target.

import { button, fill, html } from "./dom.js";
import { resultView } from "./results.js";

/** @import { Store } from "./store.js" */
/** @import { Row } from "./topics.js" */

/** @param {Store} store */
export function releasesView(store) {
  const offer = html("span.offer");
  const clicked = (/** @type {Row} */ { cells: [release] }) => {
    const { model, releases } = store.state;
    const target = releases?.offers?.[String(release)];
    if (!store.live || !model || !target) return;
    const load = () => store.act("open_model", { ...model.settings, target });
    fill(
      offer,
      target === model.settings.target ? `${target} is the target.` : button(`Use ${target} as the target`, load),
    );
  };
  store.watch(["releases"], () => fill(offer, html("span.muted", "Click a release to make it the target.")));
  return resultView(store, "releases", {
    about: "Judges the model for every release of TensorRT from 8.5 on. The target is the one that all else follows.",
    form: html(
      "div.toolbar",
      button("Judge for every release", () => store.act("compatibility"), { primary: true }),
    ),
    tools: offer,
    clicked,
  });
}
