// A view's rows, as they change.

import { follow } from "../api.js";
import { h, render } from "../dom.js";
import { path } from "../format.js";
import { LiveTable } from "../live-table.js";
import { repeat } from "../poll.js";
import { button, empty, remember } from "../widgets.js";
import { jobFrame } from "./job.js";

const COMPARISONS = new Map([["where", "is"], ["prefix", "starts with"], ["from", "is at least"], ["to", "is below"]]);

/** @param {Page} page @param {string} job @param {string} name */
export function viewPage(page, job, name) {
  /** @type {string | undefined} */
  let shown = "";
  let browsing = new AbortController();
  page.signal.addEventListener("abort", () => browsing.abort());
  const body = jobFrame(page, job, {
    onJob({ views }) {
      // An edit of the job can change the view's columns.
      const view = views.find((it) => it.name === name);
      if (JSON.stringify(view) === shown) return;
      shown = JSON.stringify(view);
      browsing.abort();
      browsing = new AbortController();
      if (view) body.replaceChildren(...browser({ ...page, signal: browsing.signal }, job, view));
      else body.replaceChildren(empty(`The job has no view ${name}.`));
    },
  });
  render(body, empty("Loading…"));
}

/** @param {Page} page @param {string} job @param {View} view */
function browser({ signal, query }, job, view) {
  const rows = new LiveTable(() => again());
  const { trouble, again } = repeat(signal, 1000, async (step, recovered) => {
    let hasStarted = false;
    const route = `${path`v1/jobs/${job}/views/${view.name}`}?${new URLSearchParams([...query, ["follow", "true"]])}`;
    try {
      await follow(route, { signal: step }, (event, data) => {
        if (step.aborted) return;
        if (!hasStarted) rows.start(view);
        hasStarted = true;
        if (event === "ready") recovered();
        rows.apply(event, data);
      });
    } finally {
      if (!step.aborted) rows.stop();
    }
  });
  return [filters(view, query, again), trouble, rows.element];
}

/**
 * Edits `query`, whose parameters are those of the REST API.
 * @param {View} view @param {URLSearchParams} query @param {() => void} onChange
 */
function filters(view, query, onChange) {
  const option = (/** @type {string} */ value, label = value) => h("option", { value }, label);
  const column = h("select", { "aria-label": "Column" }, view.columns.map((it) => option(it)));
  const comparison = h("select", { "aria-label": "Comparison" }, [...COMPARISONS].map((it) => option(...it)));
  const value = h("input", { "aria-label": "Value", placeholder: "value" });
  const chips = h("span", { class: "row" });
  const draw = () => render(chips, [...query].map(([parameter, text]) => {
    const [kind, ...name] = parameter.split(".");
    const label = `${name.join(".")} ${COMPARISONS.get(kind) ?? kind} ${text}`;
    const remove = () => {
      query.delete(parameter);
      value.focus();
      changed();
    };
    return button(`${label} ×`, remove, { class: "chip", "aria-label": `Remove the filter: ${label}` });
  }));
  function changed() {
    remember(query);
    draw();
    onChange();
  }
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    query.set(`${comparison.value}.${column.value}`, value.value);
    value.value = "";
    changed();
  }
  draw();
  return h("form", { class: "row", onsubmit }, column, comparison, value, h("button", {}, "Add filter"), chips);
}
