// Takes JSON apart as text, since `JSON.parse` would round a BIGINT or a DECIMAL to a double.

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;

/**
 * The text of each member of an object, or of an array by its index.
 * @param {string} json
 */
export function members(json) {
  /** @type {Map<string, string>} */
  const found = new Map();
  let [depth, start] = [0, 0];
  /** @type {string | null} */
  let name = null;
  for (const { 0: token, index = 0 } of json.matchAll(TOKENS)) {
    if (token === "{" || token === "[") {
      if (++depth === 1) start = index + 1;
    } else if (token === "}" || token === "]" ? --depth === 0 : depth === 1 && (token === "," || token === ":")) {
      const part = json.slice(start, index).trim();
      if (token === ":") name = JSON.parse(part);
      else if (part) found.set(name ?? String(found.size), part);
      start = index + 1;
    }
  }
  return found;
}

/**
 * A string without its quotes, and anything else as it is written.
 * @param {string} json @returns {string}
 */
export const plain = (json) => (json.startsWith('"') ? JSON.parse(json) : json);

/** @param {string} json */
export const isNumber = (json) => /^-?\d/.test(json);

/**
 * Orders two values of a column, NULL first.
 * @param {string} a @param {string} b
 */
export function compare(a, b) {
  if (a === b) return 0;
  if (a === "null" || b === "null") return a === "null" ? -1 : 1;
  if (!isNumber(a) || !isNumber(b)) return plain(a) < plain(b) ? -1 : 1;
  // A column has one scale, so digits decide between numbers that are the same double.
  return Number(a) - Number(b) || (a.startsWith("-") ? -1 : 1) * (a.length - b.length || (a < b ? -1 : 1));
}
