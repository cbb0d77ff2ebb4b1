// A job's recent figures. The server gives only totals, so the page samples them.

import { sum } from "./format.js";

export const SPAN_MS = 300_000;
/** Samples further apart than this were not taken in one sitting. */
export const GAP_MS = 10_000;
/** Totals move a commit at a time, so a rate is taken over several samples. */
const RATE_SAMPLES = 4;

export class JobHistory {
  /** @type {Sample[]} */
  samples = [];
  /**
   * Rows a second out of each operator.
   * @type {Map<string, number>}
   */
  rates = new Map();
  /** @type {{time: number, since: number | null, totals: Map<string, number>}[]} */
  recent = [];

  /** @param {Job} job @param {Graph} graph @param {number} time */
  add(job, { operators, counted_since_ms: since }, time) {
    const totals = new Map(operators.map((it) => [it.id, it.rows_out]));
    // Counts begin again when a shard starts, and fall when a processor does not answer.
    const continued = this.recent.filter((earlier) => earlier.since === since && time - earlier.time < GAP_MS
      && [...totals].every(([id, total]) => total >= (earlier.totals.get(id) ?? Infinity)));
    this.recent = [...continued, { time, since, totals }].slice(-RATE_SAMPLES);
    const [first] = this.recent;
    const seconds = (time - first.time) / 1000;
    this.rates = new Map(seconds > 0
      ? [...totals].map(([id, total]) => [id, (total - (first.totals.get(id) ?? 0)) / seconds])
      : []);

    const ofKind = (/** @type {string[]} */ ...kinds) => operators.filter((it) => kinds.includes(it.kind));
    const rateOf = (/** @type {Operator[]} */ some) =>
      (this.rates.size ? sum(some.map((it) => this.rates.get(it.id) ?? 0)) : null);
    const watermarks = ofKind("source").flatMap((it) => it.watermark_ms ?? []);
    this.samples = this.samples.filter((sample) => time - sample.time <= SPAN_MS);
    this.samples.push({
      time,
      rateIn: rateOf(ofKind("source")),
      rateOut: rateOf(ofKind("sink", "view")),
      lag: job.lag,
      delay: watermarks.length ? Math.max(0, time - Math.min(...watermarks)) : null,
      deadLetters: job.dead_letters,
    });
  }
}
