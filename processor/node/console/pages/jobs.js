// The list of jobs.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, path } from "../format.js";
import { live } from "../poll.js";
import { heading, link, numeric, table } from "../widgets.js";
import { statusOf } from "./job.js";

/** @param {Page} page */
export function jobsPage({ root, signal }) {
  const views = (/** @type {Job} */ job) =>
    job.views.map(({ name }, at) => [at > 0 && ", ", link(path`#/jobs/${job.name}/views/${name}`, name)]);
  const list = live(signal, () => call("v1/jobs"), (/** @type {{jobs: Job[]}} */ { jobs }) =>
    table("Jobs", jobs, (job) => job.name, [
      { title: "Job", cell: (job) => link(path`#/jobs/${job.name}`, job.name) },
      { title: "Status", cell: statusOf },
      { title: "Views", kind: "text", cell: views },
      numeric("Shards", (job) => job.shards),
      numeric("Lag", (job) => job.lag),
      {
        title: "Dead letters",
        kind: "number",
        cell: (job) => job.dead_letters && link(path`#/jobs/${job.name}/dead-letters`, count(job.dead_letters)),
      },
    ], ["No job is deployed. ", link("#/sql", "Write one in SQL"), "."]));
  root.append(heading("Jobs", null, h("a", { href: "#/sql", class: "button primary end" }, "New job")), list.element);
}
