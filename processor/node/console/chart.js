// A small line chart of a job's samples.

import { h, svg } from "./dom.js";
import { duration } from "./format.js";
import { GAP_MS, SPAN_MS } from "./history.js";

const [WIDTH, HEIGHT] = [300, 60];
const SPANS_MS = [30_000, 60_000, 120_000, SPAN_MS];

/**
 * The least round number that is no smaller.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 1.5, 2, 3, 5].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {string} title @param {Sample[]} samples At least one.
 * @param {(value: number | null) => string} format @param {Partial<Record<keyof Sample, string>>} lines Their labels.
 */
export function chart(title, samples, format, lines) {
  const fields = /** @type {(keyof Sample)[]} */ (Object.keys(lines));
  const last = samples[samples.length - 1];
  const span = SPANS_MS.find((it) => it >= last.time - samples[0].time) ?? SPAN_MS;
  const peak = Math.max(0, ...samples.flatMap((sample) => fields.map((field) => sample[field] ?? 0)));
  const top = roundUp(peak);
  const trace = (/** @type {keyof Sample} */ field) => samples.map((sample, at) => {
    const [value, before] = [sample[field], samples[at - 1]];
    if (value == null) return "";
    const joins = before?.[field] != null && sample.time - before.time < GAP_MS;
    const [x, y] = [WIDTH * (1 - (last.time - sample.time) / span), HEIGHT * (1 - value / top)];
    return `${joins ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}h0`;
  }).join("");
  const label = `${title} in the last ${duration(span)}: at most ${format(peak)}`;
  return h("figure", { class: "card chart" },
    h("figcaption", {}, title),
    h("div", { class: "row" }, fields.map((field, at) =>
      h("span", { class: `line-${at}` }, h("strong", {}, format(last[field])), " ", lines[field]))),
    h("div", { class: "axis" }, format(top)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      svg("path", { class: "grid", d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}` }),
      fields.map((field, at) => svg("path", { class: `line-${at}`, d: trace(field) }))),
    h("div", { class: "axis" }, h("span", {}, `${duration(span)} ago`), h("span", {}, "now")));
}
