// The first rows, in some order, of a table that changes and may be of any size.

import { compare, members } from "./json.js";

const MAX_ROWS = 500;
const MAX_CHARACTERS = 8_000_000;

/** @typedef {{identity: string, cells: string[], arrival: number, size: number}} Row Each cell is JSON text. */

export class Rows {
  /** @type {Row[]} */
  held = [];
  total = 0;
  #arrivals = 0;
  #characters = 0;
  /**
   * The first row that was let go. Only rows before it are held, so those have no gaps.
   * @type {Row | null}
   */
  #bound = null;

  /** @param {Shape} shape @param {Order[]} order Where it and the key do not decide, the latest row is first. */
  constructor({ columns, key }, order) {
    this.columns = columns;
    this.key = key?.map((name) => columns.indexOf(name));
    this.order = order;
  }

  /** Whether every row is held. */
  get isWhole() {
    return !this.#bound;
  }

  /** Whether so many of the held rows have gone that the table should be read again. */
  get isDrained() {
    return this.total > this.held.length && this.held.length < MAX_ROWS / 2 && this.#characters < MAX_CHARACTERS / 2;
  }

  /** @param {Order[]} order Rows that were let go do not come back, so it is exact only while `isWhole`. */
  sort(order) {
    this.order = order;
    this.held.sort((a, b) => this.#compare(a, b));
  }

  /** @param {string} event `row`, `insert`, `update` or `delete`. @param {string} json */
  apply(event, json) {
    const values = members(json);
    const cells = this.columns.map((name) => values.get(name) ?? "null");
    const identity = (this.key?.map((column) => cells[column]) ?? cells).join();
    if (event === "update" || event === "delete") {
      this.total--;
      const at = this.held.findIndex((row) => row.identity === identity);
      if (at >= 0) this.#characters -= this.held.splice(at, 1)[0].size;
    }
    if (event !== "delete") this.#add({ identity, cells, arrival: this.#arrivals++, size: json.length });
  }

  /** @param {Row} row */
  #add(row) {
    this.total++;
    if (this.#bound && this.#compare(row, this.#bound) >= 0) return;
    let [low, high] = [0, this.held.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#compare(this.held[middle], row) < 0) low = middle + 1;
      else high = middle;
    }
    // A slice of a string keeps the whole of it alive, here a chunk of the response.
    this.held.splice(low, 0, JSON.parse(JSON.stringify(row)));
    this.#characters += row.size;
    while (this.held.length > MAX_ROWS || (this.#characters > MAX_CHARACTERS && this.held.length > 1)) {
      this.#bound = /** @type {Row} */ (this.held.pop());
      this.#characters -= this.#bound.size;
    }
  }

  /** @param {Row} a @param {Row} b */
  #compare(a, b) {
    for (const { column, descending, nulls_first: nullsFirst = !descending } of this.order) {
      const [left, right] = [a, b].map((row) => row.cells[this.columns.indexOf(column)]);
      const isReversed = left === "null" || right === "null" ? !nullsFirst : descending;
      if (left !== right) return (isReversed ? -1 : 1) * compare(left, right);
    }
    const column = this.key?.find((it) => a.cells[it] !== b.cells[it]);
    if (column !== undefined) return compare(a.cells[column], b.cells[column]);
    return b.arrival - a.arrival;
  }
}
