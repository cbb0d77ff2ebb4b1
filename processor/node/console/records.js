// Pages of a topic's records, which messages and dead letters share.

import { text } from "./api.js";
import { h } from "./dom.js";
import { members } from "./json.js";
import { live } from "./poll.js";
import { button, folded, muted, remember } from "./widgets.js";

const PAGE_SIZE = 50;

/** @param {string | null | undefined} utf8 @param {string | undefined} base64 */
export function bytes(utf8, base64) {
  if (base64 != null) return [muted("Base64 "), folded(base64)];
  return utf8 == null ? muted("null") : folded(utf8);
}

/**
 * Shows the latest records as they come, or pages through them from the oldest.
 * @param {Page} page @param {string} route @param {string} field The answer's member that has the records.
 * @param {(records: string[]) => Child} show Takes each record's JSON text.
 */
export function recordBrowser({ signal, query }, route, field, show) {
  /** @param {string | null} cursor Null for the latest, and empty for the oldest. */
  function go(cursor) {
    if (cursor == null) query.delete("cursor");
    else query.set("cursor", cursor);
    remember(query);
    list.again();
  }
  async function load() {
    const cursor = query.get("cursor");
    const start = cursor == null ? "&latest=true" : cursor && `&${new URLSearchParams({ cursor })}`;
    return { isLatest: cursor == null, answer: members(await text(`${route}?limit=${PAGE_SIZE}${start}`)) };
  }
  const list = live(signal, load, ({ isLatest, answer }) => {
    const records = [...members(answer.get(field) ?? "[]").values()];
    const next = JSON.parse(answer.get("next") ?? "null");
    return [
      h("div", { class: "row" },
        button("Latest", () => go(null), { "aria-pressed": String(isLatest) }),
        button("From the oldest", () => go(""), { "aria-pressed": String(!isLatest) }),
        !isLatest && button("Next page", () => next && go(next), { "aria-disabled": String(!next) }),
        muted(isLatest ? `The last ${PAGE_SIZE}, newest first, as they come.` : "Oldest first in each partition.")),
      show(isLatest ? records.reverse() : records),
    ];
  });
  return list.element;
}
