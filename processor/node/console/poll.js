// Keeps a part of a page current.

import { Problem, reasonOf } from "./api.js";
import { h, render } from "./dom.js";
import { empty, note } from "./widgets.js";

/**
 * Runs `step` again and again, one at a time and only while the tab is visible. The step's signal ends when the tab is
 * hidden. Gives an element that says why the last step failed, and a function that starts the next one at once.
 * @param {AbortSignal} signal @param {number} pauseMs
 * @param {(signal: AbortSignal, recovered: () => void) => Promise<unknown>} step
 */
export function repeat(signal, pauseMs, step) {
  const trouble = h("div", { role: "alert" });
  let current = new AbortController();
  let timer = 0;
  const stop = () => {
    current.abort();
    clearTimeout(timer);
  };
  async function again() {
    stop();
    if (signal.aborted || document.hidden) return;
    const own = (current = new AbortController()).signal;
    try {
      await step(own, () => render(trouble));
      if (!own.aborted) render(trouble);
    } catch (error) {
      const passes = error instanceof Problem && (error.status === 0 || error.status >= 500);
      const outlook = passes && h("p", {}, "Trying again. What is shown may be out of date.");
      if (!own.aborted) render(trouble, note("bad", reasonOf(error), outlook));
    }
    if (!own.aborted) timer = setTimeout(again, pauseMs);
  }
  document.addEventListener("visibilitychange", again, { signal });
  signal.addEventListener("abort", stop);
  queueMicrotask(again);
  return { trouble, again };
}

/**
 * An element that shows what `load` gives, anew after each pause. `redraw` shows the last answer again.
 * @template T
 * @param {AbortSignal} signal @param {() => Promise<T>} load @param {(answer: T) => Child} show
 */
export function live(signal, load, show, pauseMs = 2000) {
  const content = h("div", { class: "stack" }, empty("Loading…"));
  /** @type {T | undefined} */
  let last;
  const redraw = () => render(content, last !== undefined && show(last));
  const { trouble, again } = repeat(signal, pauseMs, async (own) => {
    try {
      const answer = await load();
      if (!own.aborted) last = answer;
    } catch (error) {
      if (error instanceof Problem && error.status === 404) last = undefined;
      throw error;
    } finally {
      if (!own.aborted) redraw();
    }
  });
  return { element: h("div", { class: "stack" }, trouble, content), redraw, again };
}
