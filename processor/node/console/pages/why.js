// Why a job gives the output that it gives, or none.

import { call } from "../api.js";
import { h } from "../dom.js";
import { path } from "../format.js";
import { live } from "../poll.js";
import { badge, muted, note, prose } from "../widgets.js";
import { jobFrame } from "./job.js";

/** @param {Page} page @param {string} name */
export function whyPage(page, name) {
  const answer = live(page.signal, () => call(path`v1/jobs/${name}/why`), (/** @type {{findings: Finding[]}} */ it) => [
    it.findings.every(({ level }) => level === "info") && note("good", "No problems found."),
    it.findings.map(({ level, kind, operator, message, fix }) => h("article", { class: "card finding" },
      h("div", { class: "row" }, badge(level), h("h2", {}, kind.replaceAll("-", " ")), muted(operator)),
      h("p", {}, prose(message)),
      fix && h("p", {}, h("strong", {}, "What to do: "), prose(fix)))),
  ], 3000);
  jobFrame(page, name).append(answer.element);
}
