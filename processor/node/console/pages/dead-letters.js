// The records and rows that a job left out.

import { h } from "../dom.js";
import { path, time } from "../format.js";
import { members, plain } from "../json.js";
import { bytes, recordBrowser } from "../records.js";
import { badge, folded, muted, prose, table, topicLink } from "../widgets.js";
import { jobFrame } from "./job.js";

/**
 * Anybody can write to the letters' topic, so each member is taken as text, whatever it is.
 * @param {string} json
 */
function letterOf(json) {
  const present = [...members(json)].filter(([, value]) => value !== "null");
  return /** @type {Partial<Record<string, string>>} */ (Object.fromEntries(present.map(([k, v]) => [k, plain(v)])));
}

/** @param {ReturnType<typeof letterOf>} letter */
function origin({ topic, partition, offset, file, line, generated_row: generated, timestamp }) {
  const place = topic ? [topicLink(topic), `/${partition}@${offset}`]
    : file ? `${file}:${line}`
    : generated ? `generated row ${generated}` : "–";
  return [place, timestamp && h("div", { class: "muted" }, time(Number(timestamp)))];
}

/** @param {ReturnType<typeof letterOf>} letter */
function content({ key, key_base64: key64, value, value_base64: value64, row, truncated }) {
  return [
    (key ?? key64) != null && h("div", {}, muted("key "), bytes(key, key64)),
    (value ?? value64) != null && h("div", {}, bytes(value, value64)),
    row && h("div", {}, muted("row "), folded(row)),
    truncated === "true" && badge("truncated"),
  ];
}

/** @param {Page} page @param {string} name */
export function deadLettersPage(page, name) {
  const letters = recordBrowser(page, path`v1/jobs/${name}/dead-letters`, "dead_letters", (records) =>
    table("Dead letters", records.map(letterOf), (it) => `${it.topic}/${it.partition}@${it.offset}`, [
      { title: "Kind", cell: (it) => badge(it.kind ?? "unknown") },
      { title: "Origin", cell: origin },
      { title: "Reason", kind: "text", cell: (it) => [prose(it.reason ?? ""), h("div", {}, muted(it.operator))] },
      { title: "Record", kind: "code", cell: content },
    ], "No dead letters. A record that the job cannot use would appear here, with the reason."));
  jobFrame(page, name).append(letters);
}
