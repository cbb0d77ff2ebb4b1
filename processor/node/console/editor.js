// A plain <textarea> over a coloured copy of its text, so that undo, input methods and Tab work as everywhere.

import { h, render } from "./dom.js";
import { highlight, indexOf } from "./highlight.js";

export class Editor {
  #copy = h("pre");
  #numbers = h("pre");

  /** @param {string} sql @param {() => void} onInput */
  constructor(sql, onInput) {
    this.input = h("textarea", {
      "aria-label": "SQL",
      "aria-describedby": "verdict",
      wrap: "off",
      spellcheck: "false",
      autocapitalize: "off",
      oninput: () => {
        this.mark(null);
        onInput();
      },
      onscroll: () => {
        this.#copy.style.transform = `translate(${-this.input.scrollLeft}px, ${-this.input.scrollTop}px)`;
        this.#numbers.style.transform = `translateY(${-this.input.scrollTop}px)`;
      },
    });
    this.input.value = sql;
    this.element = h("div", { class: "card editor" },
      h("div", { class: "numbers", "aria-hidden": "true" }, this.#numbers),
      h("div", { class: "source" }, h("div", { "aria-hidden": "true" }, this.#copy), this.input));
    this.mark(null);
  }

  get sql() {
    return this.input.value;
  }

  /** @param {Position | null} error */
  mark(error) {
    const numbers = this.sql.split("\n").map((_, at) => `${at + 1}\n`);
    const at = error ? error.line - 1 : numbers.length;
    const [above, below] = [numbers.slice(0, at).join(""), numbers.slice(at + 1).join("")];
    render(this.#numbers, above, error && h("b", {}, numbers[at]), below);
    render(this.#copy, highlight(this.sql, error));
    this.input.setAttribute("aria-invalid", String(Boolean(error)));
  }

  /** @param {Position} position */
  goTo(position) {
    const index = indexOf(this.sql, position);
    this.input.setSelectionRange(index, index);
    this.input.focus();
    const lineHeight = parseFloat(getComputedStyle(this.input).lineHeight);
    this.input.scrollTop = position.line * lineHeight - this.input.clientHeight / 2;
  }
}
