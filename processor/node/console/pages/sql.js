// Writing SQL: it is checked as it is typed, and then run as a query or deployed as a job.

import { Problem, call, follow, reasonOf } from "../api.js";
import { deploy } from "../deploy.js";
import { h, render } from "../dom.js";
import { Editor } from "../editor.js";
import { path } from "../format.js";
import { LiveTable } from "../live-table.js";
import { repeat } from "../poll.js";
import { button, confirmed, heading, link, muted, note } from "../widgets.js";

const CHECK_AFTER_MS = 400;
const EXAMPLE = `-- End with a SELECT to run it here, or define views and INSERTs to deploy them as a job.
CREATE TABLE rolls (face INT) WITH (
  'connector' = 'datagen', 'rows-per-second' = '20', 'fields.face.min' = '1', 'fields.face.max' = '6'
);

SELECT face, COUNT(*) AS times FROM rolls GROUP BY face;
`;

/** @param {Page} page @param {string} [job] */
export function sqlPage(page, job) {
  page.root.append(job ? heading(`Edit ${job}`, link(path`#/jobs/${job}`, job)) : heading("SQL"));
  if (!job) return workbench(page, EXAMPLE);
  const loading = new AbortController();
  page.signal.addEventListener("abort", () => loading.abort());
  const { trouble } = repeat(loading.signal, 2000, async (step) => {
    const { sql } = await call(path`v1/jobs/${job}`);
    if (step.aborted) return;
    loading.abort();
    trouble.remove();
    workbench(page, sql, job);
  });
  page.root.append(trouble);
}

/** @param {Page} page @param {string} original @param {string} [job] */
function workbench({ root, signal, query }, original, job) {
  const draftKey = `trift.draft.${job ?? ""}`;
  const [verdict, output] = [h("div", { id: "verdict", role: "status", class: "stack" }), h("div", { class: "stack" })];
  const name = h("input", { required: true, size: 16, value: job, readonly: Boolean(job) });
  const revert = button(job ? "Discard the changes" : "Back to the example", async () => {
    if (!await confirmed("Discard your text?", null, "Discard")) return;
    editor.input.value = original;
    editor.input.dispatchEvent(new Event("input"));
    editor.input.focus();
  }, { class: "quiet" });
  let timer = 0;
  let running = new AbortController();
  let isDeploying = false;
  const editor = new Editor(sessionStorage.getItem(draftKey) ?? original, edited);

  function edited() {
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_AFTER_MS);
    revert.hidden = editor.sql === original;
    if (revert.hidden) sessionStorage.removeItem(draftKey);
    else sessionStorage.setItem(draftKey, editor.sql);
  }

  /** @param {unknown} error @param {string} sql @param {string} failure */
  function explain(error, sql, failure) {
    const position = error instanceof Problem && sql === editor.sql && error.position;
    if (!position) return note("bad", `${failure}: ${reasonOf(error)}`);
    editor.mark(position);
    return note("bad", reasonOf(error), button("Go to the error", () => editor.goTo(position), { class: "quiet" }));
  }

  async function check() {
    const { sql } = editor;
    if (signal.aborted || !sql.trim()) return render(verdict);
    try {
      /** @type {{notices: string[]}} */
      const { notices } = await call("v1/check", "POST", sql);
      if (sql === editor.sql) render(verdict, note("good", "No errors."), notices.map((it) => note("info", it)));
    } catch (error) {
      if (sql === editor.sql) render(verdict, explain(error, sql, "Not checked"));
    }
  }

  async function run() {
    running.abort();
    running = new AbortController();
    await stream(editor.sql, running.signal, new LiveTable(() => {}));
  }

  /** @param {string} sql @param {AbortSignal} own @param {LiveTable} rows */
  async function stream(sql, own, rows) {
    const state = h("div", { role: "status" }, muted("Starting the query…"));
    output.replaceChildren(state, rows.element);
    rows.element.hidden = true;
    rows.restart = () => {
      running.abort();
      running = new AbortController();
      stream(sql, running.signal, rows);
    };
    stop.hidden = false;
    try {
      const reason = await follow("v1/queries", { method: "POST", body: sql, signal: own }, (event, data) => {
        if (own.aborted) return;
        if (event !== "columns") return rows.apply(event, data);
        rows.start(JSON.parse(data));
        rows.element.hidden = false;
        render(state);
      });
      render(state, note("info", `The query ended: ${reason}`));
    } catch (error) {
      render(state, !own.aborted && explain(error, sql, "The query failed"));
    }
    if (own !== running.signal) return;
    rows.stop();
    if (document.activeElement === stop) start.focus();
    stop.hidden = true;
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isDeploying) return;
    const [{ sql }, state] = [editor, h("div", { class: "stack", role: "status" }, muted("Deploying…"))];
    isDeploying = true;
    running.abort();
    output.replaceChildren(state);
    const outcome = await deploy(name.value.trim(), sql, Boolean(job)).then((shown) => {
      if (shown && job) {
        original = sql;
        edited();
      }
      return shown ?? muted("Nothing was changed.");
    }, (error) => explain(error, sql, "Not deployed")).finally(() => (isDeploying = false));
    render(state, outcome);
    state.scrollIntoView({ block: "nearest" });
  }

  const start = button("Run query", run, { class: job ? null : "primary", "aria-keyshortcuts": "Control+Enter" });
  const stop = button("Stop", () => running.abort(), { hidden: true });
  editor.input.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  });
  signal.addEventListener("abort", () => running.abort());
  root.append(
    editor.element,
    h("div", { class: "row" }, start, stop, muted("Ctrl+Enter"), revert,
      h("form", { class: "row end", onsubmit },
        h("label", {}, "Job name", name), h("button", { class: job && "primary" }, "Deploy"))),
    verdict,
    output);
  edited();
  const line = Number(query.get("line"));
  if (line >= 1) editor.goTo({ line, column: 1 });
}
