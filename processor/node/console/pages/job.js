// What every page of a job has: its status, its actions and its tabs.

import { Problem, call, reasonOf } from "../api.js";
import { h, render } from "../dom.js";
import { count, path } from "../format.js";
import { JobHistory } from "../history.js";
import { repeat } from "../poll.js";
import { badge, button, confirmed, heading, link, muted, note } from "../widgets.js";

const CONSEQUENCES = {
  Pause: "It stops reading. Its views still answer, and it goes on from the same place when you resume it.",
  Resume: "It goes on reading from where it was paused.",
  Delete: "Its state and its views are lost for good. Its output topics, dead letters and savepoints stay.",
};

/** The job last looked at, so that its charts go on from one tab to the next. */
let watched = { name: "", history: new JobHistory(), job: /** @type {Job | null} */ (null) };

/** @param {Job} job */
export function statusOf({ status, restored_percent: percent, pending }) {
  return [badge(status), percent != null && muted(` ${percent}%`), pending.map((wish) => muted(` ${wish} pending`))];
}

/**
 * Gives the element for the tab's own content.
 * @param {Page} page @param {string} name
 * @param {{onJob?: (job: Job) => void, onGraph?: (job: Job, graph: Graph, history: JobHistory) => void}} listeners
 */
export function jobFrame({ root, signal }, name, { onJob, onGraph } = {}) {
  if (watched.name !== name) watched = { name, history: new JobHistory(), job: null };
  const [own, route, home] = [watched, path`v1/jobs/${name}`, path`#/jobs/${name}`];
  const [top, body] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const outcome = h("div", { role: "alert" });

  /** @param {keyof typeof CONSEQUENCES} action */
  async function act(action) {
    const isFinal = action === "Delete";
    const consequence = h("p", {}, CONSEQUENCES[action]);
    if (!await confirmed(`${action} ${name}?`, consequence, action, isFinal ? "danger" : "primary")) return;
    render(outcome, note("info", `Asked to ${action.toLowerCase()} the job…`));
    try {
      await (isFinal ? call(route, "DELETE") : call(`${route}/${action.toLowerCase()}`, "POST"));
      render(outcome);
      if (isFinal && !signal.aborted) location.hash = "#/jobs";
      else again();
    } catch (error) {
      render(outcome, note("bad", `${action} failed: ${reasonOf(error)}`));
    }
  }

  /** @param {string} href @param {Child[]} label */
  function tab(href, ...label) {
    return h("a", { href, "data-key": href, "aria-current": location.hash.split("?")[0] === href && "page" }, label);
  }

  /** @param {Job | null} job */
  function draw(job) {
    if (signal.aborted) return;
    own.job = job;
    const toggle = job?.status === "paused" ? "Resume" : "Pause";
    render(top,
      heading(name, link("#/jobs", "Jobs"), job && [
        h("span", { id: "status" }, statusOf(job)),
        h("div", { class: "row end" },
          h("a", { href: path`#/sql/${name}`, class: "button" }, "Edit SQL"),
          button(toggle, () => act(toggle)),
          button("Delete", () => act("Delete"))),
      ]),
      job && h("nav", { class: "tabs", "aria-label": "Job" },
        tab(home, "Overview"),
        tab(`${home}/why`, "Why"),
        tab(`${home}/dead-letters`, "Dead letters ", job.dead_letters > 0 && badge(count(job.dead_letters))),
        job.views.map((view) => tab(home + path`/views/${view.name}`, muted("View "), view.name))),
      job?.error && note("bad", job.error));
  }

  const { trouble, again } = repeat(signal, 1000, async (step) => {
    /** @type {Job} */
    const job = await call(route).catch((error) => {
      if (error instanceof Problem && error.status === 404) {
        body.hidden = true;
        draw(null);
      }
      throw error;
    });
    if (step.aborted) return;
    body.hidden = false;
    draw(job);
    onJob?.(job);
    const graph = await call(`${route}/graph`);
    if (step.aborted) return;
    own.history.add(job, graph, Date.now());
    onGraph?.(job, graph, own.history);
  });
  draw(own.job);
  root.append(top, outcome, trouble, body);
  return body;
}
