// Topics, with their partitions, settings and messages.

import { call } from "../api.js";
import { h } from "../dom.js";
import { path, time } from "../format.js";
import { live } from "../poll.js";
import { bytes, recordBrowser } from "../records.js";
import {
  badge, checkbox, facts, heading, link, muted, numeric, remember, section, table, topicLink,
} from "../widgets.js";

/** @param {Page} page */
export function topicsPage({ root, signal, query }) {
  const isWanted = (/** @type {Topic} */ topic) =>
    topic.name.includes(query.get("name") ?? "") && (query.has("internal") || !topic.is_internal);
  const list = live(signal, () => call("v1/topics"), (/** @type {{topics: Topic[]}} */ { topics }) =>
    table("Topics", topics.filter(isWanted), (it) => it.name, [
      { title: "Topic", cell: (it) => [topicLink(it.name), it.is_internal && muted(" internal")] },
      numeric("Partitions", (it) => it.partitions),
      numeric("Replicas", (it) => it.replicas),
      numeric("Records", (it) => it.records),
    ], query.has("name") ? "No topic has such a name." : "No topics yet. A producer or a job creates them."), 3000);
  /** @param {string} name @param {string | false} value */
  function choose(name, value) {
    if (value) query.set(name, value);
    else query.delete(name);
    remember(query);
    list.redraw();
  }
  const search = h("input", {
    type: "search",
    "aria-label": "Filter by name",
    placeholder: "Filter by name",
    value: query.get("name"),
    oninput: (event) => choose("name", event.target.value),
  });
  const internal = checkbox("Internal topics", query.has("internal"), (isOn) => choose("internal", isOn && "true"));
  root.append(heading("Topics", null, h("div", { class: "row end" }, internal, search)), list.element);
}

/** @param {Page} page @param {string} name */
export function topicPage(page, name) {
  const route = path`v1/topics/${name}`;
  const description = live(page.signal, () => call(route), ({ partitions, settings }) => [
    section("Partitions", partitionTable(partitions)),
    h("details", {}, h("summary", {}, "Settings"), facts(settings)),
  ]);
  page.root.append(heading(name, link("#/topics", "Topics")), description.element,
    section("Messages", recordBrowser(page, `${route}/records`, "records", messageTable)));
}

/** @param {Partition[]} partitions */
function partitionTable(partitions) {
  const inSync = (/** @type {Partition} */ it) =>
    [it.in_sync.join(", "), " ", it.in_sync.length < it.replicas.length && badge("under-replicated")];
  return table("Partitions", partitions, (it) => it.partition, [
    { title: "Partition", cell: (it) => it.partition },
    { title: "Leader", cell: (it) => it.leader ?? badge("leaderless") },
    { title: "Replicas", cell: (it) => it.replicas.join(", ") },
    { title: "In sync", cell: inSync },
    numeric("Start", (it) => it.start),
    numeric("End", (it) => it.end),
  ]);
}

/** @param {string[]} records */
function messageTable(records) {
  /** @type {Message[]} */
  const messages = records.map((json) => JSON.parse(json));
  const headers = (/** @type {Message} */ { headers = [] }) =>
    headers.map((it) => h("div", {}, muted(`${it.name}: `), bytes(it.value, it.value_base64)));
  return table("Messages", messages, (it) => `${it.partition}@${it.offset}`, [
    numeric("Partition", (it) => it.partition),
    numeric("Offset", (it) => it.offset),
    { title: "Time (UTC)", cell: (it) => time(it.timestamp) },
    { title: "Key", kind: "code", cell: (it) => bytes(it.key, it.key_base64) },
    { title: "Value", kind: "code", cell: (it) => bytes(it.value, it.value_base64) },
    { title: "Headers", kind: "code", cell: headers },
  ], "No messages.");
}
