// Numbers, times and addresses as people read them.

const NONE = "–";
const WHOLE = new Intl.NumberFormat("en-US");
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export const count = (value) => (value == null ? NONE : WHOLE.format(value));

/** @param {number | null | undefined} value */
export const short = (value) => (value == null ? NONE : SHORT.format(Math.round(value * 10) / 10));

/** @param {number | null | undefined} value */
export const rate = (value) => (value == null ? NONE : `${short(value)}/s`);

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return NONE;
  const units = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 });
  const [unit, size] = units.find(([, size]) => Math.abs(ms) >= size) ?? ["ms", 1];
  return `${short(ms / size)} ${unit}`;
}

/**
 * In UTC, as SQL and the findings give times.
 * @param {number | null | undefined} ms
 */
export function time(ms) {
  if (ms == null) return NONE;
  const date = new Date(ms);
  if (Number.isNaN(date.getTime())) return ms > 0 ? "the end of time" : NONE;
  return date.toISOString().replace("T", " ").slice(0, -1);
}

/** @param {string} text @param {number} length */
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/**
 * A path, with each name as one segment.
 * @param {TemplateStringsArray} parts @param {string[]} names
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);
