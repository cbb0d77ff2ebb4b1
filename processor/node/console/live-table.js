// A table that follows the events of a view or a query.

import { h, render } from "./dom.js";
import { count, plural } from "./format.js";
import { isNumber, plain } from "./json.js";
import { Rows } from "./rows.js";
import { badge, button, checkbox, empty, folded, muted, scroller } from "./widgets.js";

const DRAW_EVERY_MS = 300;

export class LiveTable {
  #summary = h("span", { class: "row grow" });
  #body = h("div", { class: "stack rows" });
  /** @type {Rows | null} */
  #rows = null;
  /** @type {"reading" | "live" | "stopped"} */
  #state = "reading";
  #isFrozen = false;
  #timer = 0;
  /** Only a query reports it. */
  #progress = { lag: 0, dead_letters: 0 };

  /** @param {() => void} restart Asks for all the rows again. */
  constructor(restart) {
    this.restart = restart;
    const freeze = checkbox("Freeze", false, (isFrozen) => {
      this.#isFrozen = isFrozen;
      this.#draw();
    });
    this.element = h("div", { class: "stack" }, h("div", { class: "row" }, this.#summary, freeze), this.#body);
  }

  /** @param {Shape} shape */
  start(shape) {
    // Of windows, the latest are the interesting ones.
    const byKey = (shape.key ?? []).slice(0, 1).map((column) => ({ column, descending: column.startsWith("window_") }));
    this.#rows = new Rows(shape, this.#rows?.order ?? (shape.order?.length ? shape.order : byKey));
    this.#state = "reading";
    this.#drawSoon();
  }

  /** @param {string} event @param {string} data */
  apply(event, data) {
    if (event === "ready") this.#state = "live";
    else if (event === "progress") this.#progress = JSON.parse(data);
    else if (["row", "insert", "update", "delete"].includes(event)) this.#rows?.apply(event, data);
    this.#drawSoon();
  }

  stop() {
    this.#state = "stopped";
    this.#drawSoon();
  }

  #drawSoon() {
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      if (this.#state === "live" && this.#rows?.isDrained) this.restart();
      else if (!this.#isFrozen) this.#draw();
    }, DRAW_EVERY_MS);
  }

  /** @param {Rows} rows @param {string} column */
  #sortBy(rows, column) {
    const [present] = rows.order;
    rows.sort([{ column, descending: present?.column === column && !present.descending }]);
    if (rows.isWhole || this.#state === "stopped") this.#draw();
    else this.restart();
  }

  #draw() {
    const rows = this.#rows;
    if (!rows) return;
    const { held, total, order: [order], columns } = rows;
    const { lag, dead_letters: deadLetters } = this.#progress;
    const extent = held.length < total ? `${count(held.length)} of ${plural(total, "row")}` : plural(total, "row");
    render(this.#summary, badge(this.#isFrozen ? "frozen" : this.#state),
      muted(extent, !order && ", latest first", lag > 0 && ` · lag ${count(lag)}`),
      deadLetters > 0 && muted(`· ${plural(deadLetters, "record")} left out`));
    const kinds = columns.map((_, at) => (held.some((row) => isNumber(row.cells[at])) ? "number" : "value"));
    const head = columns.map((column, at) => {
      const direction = order?.column === column && (order.descending ? "descending" : "ascending");
      const sorter = button(column, () => this.#sortBy(this.#rows ?? rows, column));
      return h("th", { scope: "col", class: kinds[at], "aria-sort": direction }, sorter);
    });
    const body = held.map(({ identity, arrival, cells }) => h("tr", { "data-key": rows.key ? identity : arrival },
      cells.map((cell, at) => h("td", { class: kinds[at] }, cell === "null" ? muted("NULL") : folded(plain(cell))))));
    render(this.#body,
      scroller("Rows", h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body))),
      !total && this.#state === "live" && empty("No rows yet. They appear here as they are committed."));
  }
}
