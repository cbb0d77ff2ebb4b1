// Colours SQL, and marks the place of an error.

import { h } from "./dom.js";

/** Colouring a longer script at each key would make typing slow. */
const MAX_COLOURED_LENGTH = 50_000;
const KEYWORDS = new Set(`add after all alter and array as asc begin between bigint boolean by bytes case cast create
  cross date day decimal define desc descriptor distinct double drop else end enforced except execute exists explain
  false float for from full group having hour if in inner insert int intersect interval into is join key lateral left
  like limit map match_recognize materialized measures metadata minute not null of on or order outer over partition
  pattern preceding primary range right row rows second select set statement string system_time table temporary then
  time timestamp timestamp_ltz true union unnest values varchar view watermark when where with within`.split(/\s+/));
const TOKENS = /(--.*|\/\*[^]*?(?:\*\/|$))|('[^']*'?)|(\d[\d.]*)|`[^`]*`?|[\p{L}_][\p{L}\d_]*/gu;

/**
 * The index in `sql` of a position that counts characters from 1.
 * @param {string} sql @param {Position} position
 */
export function indexOf(sql, { line, column }) {
  const lines = sql.split("\n", line);
  const last = lines.pop() ?? "";
  return lines.reduce((index, it) => index + it.length + 1, [...last].slice(0, column - 1).join("").length);
}

/** @param {string} sql @returns {Child[]} */
function coloured(sql) {
  if (sql.length > MAX_COLOURED_LENGTH) return [sql];
  const parts = [];
  let end = 0;
  for (const { 0: token, 1: comment, 2: string, 3: number, index = 0 } of sql.matchAll(TOKENS)) {
    const kind = comment ? "comment" : string || number ? "literal" : KEYWORDS.has(token.toLowerCase()) && "keyword";
    if (!kind) continue;
    parts.push(sql.slice(end, index), h("span", { class: kind }, token));
    end = index + token.length;
  }
  return [parts, sql.slice(end)];
}

/** @param {string} sql @param {Position | null} error */
export function highlight(sql, error) {
  if (!error) return coloured(sql);
  const start = indexOf(sql, error);
  const token = /^(?:'[^'\n]*'?|`[^`\n]*`?|[\p{L}\d_]+|.)/u.exec(sql.slice(start))?.[0] ?? "";
  return [coloured(sql.slice(0, start)), h("mark", {}, token || " "), coloured(sql.slice(start + token.length))];
}
