// Deploys a script, asking first where that would lose something.

import { call } from "./api.js";
import { h } from "./dom.js";
import { path } from "./format.js";
import { badge, confirmed, link, note, prose, table } from "./widgets.js";

/** @param {Statement[]} statements */
function fates(statements) {
  return table("Statements", statements, (it) => it.name, [
    { title: "Statement", cell: (it) => it.name },
    { title: "Fate", cell: (it) => badge(it.fate) },
    { title: "Consequence", kind: "text", cell: (it) => prose(it.harm ?? "–") },
  ]);
}

/**
 * Gives what to show of the outcome, or null if the user thought better of it.
 * @param {string} name @param {string} sql @param {boolean} isMeantToExist
 */
export async function deploy(name, sql, isMeantToExist) {
  const route = path`v1/jobs/${name}`;
  /** @type {Deployed} */
  const plan = await call(`${route}?dry_run=true`, "PUT", sql);
  const isSurprise = !isMeantToExist && plan.statements.some((it) => it.fate !== "new");
  if (plan.needs_replace || isSurprise) {
    const warning = plan.needs_replace ? "This edit drops state or repeats output." : "A job of this name exists.";
    if (!await confirmed(`Replace ${name}?`, [h("p", {}, warning), fates(plan.statements)], "Replace")) return null;
  }
  /** @type {Deployed} */
  const { statements, error } = await call(`${route}?replace=${plan.needs_replace}`, "PUT", sql);
  const open = h("p", {}, link(path`#/jobs/${name}`, `Open ${name}`));
  const outcome = error ? note("bad", `Deployed, but failing: ${error}`, open) : note("good", "Deployed.", open);
  return [outcome, fates(statements)];
}
