// A job's charts, graph and shards.

import { chart } from "../chart.js";
import { h, render } from "../dom.js";
import { count, duration, path, rate, short, time } from "../format.js";
import { drawGraph, lagOf, withoutProjections } from "../graph.js";
import {
  badge, checkbox, empty, facts, link, muted, note, numeric, scroller, section, table, topicLink,
} from "../widgets.js";
import { jobFrame } from "./job.js";

/** A larger graph starts without its projections, which are half of most graphs and say little. */
const MAX_OPERATORS_IN_FULL = 20;

/** @param {Page} page @param {string} name */
export function overviewPage(page, name) {
  /** @type {{selected: string | null, fits?: boolean, isFull?: boolean}} */
  const choices = { selected: null };
  let draw = () => {};
  /** @param {Partial<typeof choices>} change */
  const choose = (change) => {
    Object.assign(choices, change);
    draw();
  };
  const body = jobFrame(page, name, {
    onGraph(job, graph, { samples, rates }) {
      draw = () => {
        const { selected, fits = false, isFull = graph.operators.length <= MAX_OPERATORS_IN_FULL } = choices;
        const operators = isFull ? graph.operators : withoutProjections(graph.operators);
        const select = (/** @type {string} */ id) => choose({ selected: id === selected ? null : id });
        const chosen = operators.find((it) => it.id === selected);
        render(body,
          charts(samples),
          h("section", {},
            h("div", { class: "row" },
              h("h2", {}, "Graph"),
              h("span", { class: "muted grow" }, "Choose an operator for its figures. Times are in UTC."),
              checkbox("Projections", isFull, (isFull) => choose({ isFull })),
              checkbox("Fit to width", fits, (fits) => choose({ fits }))),
            operators.length
              ? scroller("Graph", drawGraph({ ...graph, operators }, rates, { selected, select, fits }))
              : empty("The job has no operators running."),
            chosen && h("div", { class: "chosen" }, details(name, chosen))),
          section("Shards", shards(graph.shards)),
          job.notices.length > 0 && section("Notices", job.notices.map((notice) => note("info", notice))));
      };
      draw();
    },
  });
  render(body, empty("Loading…"));
}

/** @param {Sample[]} samples */
function charts(samples) {
  return h("div", { class: "charts" },
    chart("Rows", samples, rate, { rateIn: "in", rateOut: "out" }),
    chart("Lag", samples, short, { lag: "offsets" }),
    chart("Watermark delay", samples, duration, { delay: "behind the clock" }),
    chart("Dead letters", samples, short, { deadLetters: "in all" }));
}

/** @param {string} job @param {Operator} operator */
function details(job, { label, description, line, partitions, unmatched, ...figures }) {
  return section(label,
    facts({
      "Does": description,
      "SQL": line ? link(`${path`#/sql/${job}`}?line=${line}`, `line ${line}`) : "–",
      "Rows in": count(figures.rows_in),
      "Rows out": count(figures.rows_out),
      "Dropped": count(figures.dropped),
      ...(unmatched && { "Unmatched left, right": unmatched.map(count).join(" · ") }),
      "Watermark": time(figures.watermark_ms),
      "Next due": time(figures.due_ms),
    }),
    partitions.length > 0 && table("Partitions", partitions, (it) => `${it.topic}/${it.partition}`, [
      { title: "Topic", cell: (it) => topicLink(it.topic) },
      { title: "Partition", cell: (it) => it.partition },
      { title: "State", cell: (it) => badge(it.state) },
      { title: "Watermark", cell: (it) => time(it.watermark_ms) },
      numeric("Position", (it) => it.position),
      numeric("End", (it) => it.end),
      numeric("Lag", lagOf),
    ]));
}

/** @param {Shard[]} all */
function shards(all) {
  const load = (/** @type {Shard} */ { busy }) => (busy == null ? "–" : `${Math.round(busy * 100)}%`);
  return table("Shards", all, (it) => `${it.part}/${it.shard}`, [
    { title: "Part", cell: (it) => it.part },
    { title: "Shard", cell: (it) => it.shard },
    { title: "Processor", cell: (it) => it.node ?? muted("none") },
    { title: "Status", cell: (it) => badge(it.status) },
    { title: "Back-pressure", cell: (it) => (it.is_back_pressured ? badge("back-pressured") : muted("none")) },
    { title: "Busy", kind: "number", cell: load },
  ]);
}
