// The small parts that pages are made of.

import { h } from "./dom.js";
import { clip, count, path } from "./format.js";

const MAX_TABLE_ROWS = 1000;
const FOLDED_LENGTH = 160;
const MAX_TEXT_LENGTH = 20_000;
const TONES = Object.entries({
  good: /^(running|stable|current|reachable|new|live)$/i,
  bad: /^(failing|failed|problem|dead|unreachable|blocked|dropped|undecodable|leaderless)$/i,
  warn: /^(paused|starting|restoring|warning|late|rebuilt|written_again|back-pressured|under-replicated)|rebalance/i,
});

/** @param {string} word A state, which chooses the colour. */
export function badge(word) {
  const tone = TONES.find(([, words]) => words.test(word))?.[0] ?? "";
  return h("span", { class: `badge ${tone}` }, word.replaceAll("_", " "));
}

/** @param {string} href @param {Child} label */
export const link = (href, label) => h("a", { href }, label);

/** @param {string} label @param {() => unknown} onclick @param {Attributes} [attributes] */
export const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);

/** @param {string} label @param {boolean} checked @param {(checked: boolean) => void} onChange */
export function checkbox(label, checked, onChange) {
  const box = h("input", { type: "checkbox", checked, onchange: (event) => onChange(event.target.checked) });
  return h("label", {}, box, label);
}

/** @param {Child[]} children */
export const empty = (...children) => h("p", { class: "empty" }, children);

/** @param {Child[]} children */
export const muted = (...children) => h("span", { class: "muted" }, children);

/**
 * Shows what the server's messages put in backticks as code.
 * @param {string} message
 */
export const prose = (message) => message.split(/`([^`]*)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {"good" | "warn" | "bad" | "info"} tone @param {string} message @param {Child[]} more */
export const note = (tone, message, ...more) => h("div", { class: `note ${tone}` }, h("p", {}, prose(message)), more);

/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) => h("section", { "data-key": title }, h("h2", {}, title), children);

/** @param {Record<string, Child>} values */
export function facts(values) {
  const fact = (/** @type {string} */ name) => h("div", {}, h("dt", {}, name), h("dd", {}, values[name]));
  return h("dl", { class: "facts" }, Object.keys(values).map(fact));
}

/**
 * Text of any length, folded if it is long.
 * @param {string} text
 */
export function folded(text) {
  if (text.length <= FOLDED_LENGTH) return text;
  const summary = h("summary", {}, clip(text, FOLDED_LENGTH / 2), muted(` ${count(text.length)} characters`));
  return h("details", {}, summary, clip(text, MAX_TEXT_LENGTH));
}

/**
 * Also names the browser's tab.
 * @param {string} title @param {Child} [parent] @param {Child[]} more
 */
export function heading(title, parent, ...more) {
  document.title = `${title} · Trift`;
  return h("div", { class: "heading" }, parent && h("span", { class: "parent" }, parent), h("h1", {}, title), more);
}

/**
 * A region that the keyboard can scroll.
 * @param {string} label @param {Child} content
 */
export function scroller(label, content) {
  return h("div", { class: "card scroller", role: "region", "aria-label": label, tabindex: 0 }, content);
}

/**
 * @template T
 * @param {string} label @param {T[]} rows @param {(row: T) => string | number} keyOf @param {Column<T>[]} columns
 * @param {Child} [ifEmpty]
 */
export function table(label, rows, keyOf, columns, ifEmpty = "None.") {
  if (!rows.length) return empty(ifEmpty);
  const head = h("tr", {}, columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title)));
  const body = rows.slice(0, MAX_TABLE_ROWS).map((row) =>
    h("tr", { "data-key": keyOf(row) }, columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row)))));
  return [
    scroller(label, h("table", {}, h("thead", {}, head), h("tbody", {}, body))),
    rows.length > body.length && muted(`The first ${count(body.length)} of ${count(rows.length)}.`),
  ];
}

/** @template T @param {string} title @param {(row: T) => number | null} valueOf @returns {Column<T>} */
export const numeric = (title, valueOf) => ({ title, kind: "number", cell: (row) => count(valueOf(row)) });

/**
 * Asks in a modal dialog, in which the harmless answer has the focus.
 * @param {string} question @param {Child} explanation @param {string} action @returns {Promise<boolean>}
 */
export function confirmed(question, explanation, action, style = "danger") {
  const answers = h("form", { method: "dialog", class: "row" },
    h("button", { autofocus: true }, "Cancel"), h("button", { value: "yes", class: style }, action));
  const dialog = h("dialog", { "aria-label": question },
    h("div", { class: "stack" }, h("h2", {}, question), explanation, answers));
  document.getElementById("main")?.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}

/**
 * Puts a page's choices in its address, for a bookmark.
 * @param {URLSearchParams} query
 */
export function remember(query) {
  const [route] = location.hash.split("?");
  history.replaceState(null, "", `${route}${String(query) && "?"}${query}`);
}

/** @param {string} name */
export const topicLink = (name) => link(path`#/topics/${name}`, name);
