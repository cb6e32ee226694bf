// The user's path from a model to a device: the tabs of each stage, and the next step.

/** @import { State } from "./topics.js" */

/** @type {Record<string, string[]>} */
export const STAGES = {
  Load: ["model", "ends", "log"],
  Convert: ["verdict", "support", "releases", "graph", "steps"],
  Check: ["engine", "accuracy", "timing"],
  Tune: ["precision"],
  Ship: ["ship"],
};

/** @typedef {{label: string, tab: string, action?: string, nodes?: string[]}} NextStep */

/**
 * @param {State} state
 * @param {string} tab The one on show.
 * @returns {NextStep | null}
 */
export function nextStep({ model, verdict, support, pending, repair, engine, accuracy, precision, ship }, tab) {
  if (!model || pending.includes("check") || pending.includes("open")) return null;
  if (!verdict || !support) return { label: "Check again", tab: "verdict", action: "check" };
  if (verdict.tone === "blocked")
    return { label: "See why", tab: "verdict", nodes: verdict.causes[0]?.nodes.slice(0, 1) };
  if (verdict.causes.length && !repair) return { label: "Repair", tab: "verdict", action: "repair" };
  if (verdict.doubts.length && tab !== "model") return { label: "Choose other inputs", tab: "model" };
  const [headline] = accuracy?.of === "" ? accuracy.findings : [];
  if (headline?.tone === "blocked") return { label: "See the error", tab: "accuracy" };
  if (precision?.findings[0].tone === "blocked") return { label: "Revise the plan", tab: "precision" };
  if (!model.built_elsewhere) {
    if (!engine?.is_built && !precision && !ship) return { label: "Build engine", tab: "engine", action: "build" };
    if (!accuracy && !precision && !ship) return { label: "Check accuracy", tab: "accuracy", action: "compare" };
    if (!precision && !ship && tab !== "precision" && tab !== "ship")
      return { label: "Tune precision", tab: "precision" };
  }
  return ship || tab === "ship" ? null : { label: "Ship a folder", tab: "ship" };
}
