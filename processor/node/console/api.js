// Calls to the REST API.

/** Longer than any wait of the server's own. */
const TIMEOUT_MS = 30_000;

export class Problem extends Error {
  /** @param {number} status 0 if nothing answered. @param {{detail: string, line?: number, column?: number}} body */
  constructor(status, { detail, line, column }) {
    super(detail);
    this.status = status;
    this.position = line ? { line, column: column ?? 1 } : null;
  }
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} route @param {RequestInit} options */
async function send(route, options) {
  // The document's own URL may hold a token, and `fetch` refuses those.
  const url = new URL(route, location.origin + location.pathname);
  const response = await fetch(url, { cache: "no-store", ...options }).catch(() => {
    throw new Problem(0, { detail: "The server does not answer." });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Problem(response.status, { detail: `The server answered ${response.status}.`, ...body });
}

/** @param {string} route @param {string} [method] @param {string} [body] */
export async function text(route, method = "GET", body = undefined) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), TIMEOUT_MS);
  try {
    return await (await send(route, { method, body, signal: patience.signal })).text();
  } finally {
    clearTimeout(timer);
  }
}

/** @param {string} route @param {string} [method] @param {string} [body] @returns {Promise<any>} */
export async function call(route, method, body) {
  return JSON.parse((await text(route, method, body)) || "null");
}

/**
 * Passes on server-sent events until they end, and gives the reason. `EventSource` can neither POST nor read a refusal.
 * @param {string} route @param {RequestInit} options @param {(name: string, data: string) => void} onEvent
 * @returns {Promise<string>}
 */
export async function follow(route, options, onEvent) {
  const body = /** @type {ReadableStream} */ ((await send(route, options)).body);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, name] = ["", ""];
  for (;;) {
    const chunk = await reader.read().catch(() => null);
    if (!chunk || chunk.done) throw new Problem(0, { detail: "The connection to the server was lost." });
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice("event: ".length);
      if (!line.startsWith("data: ")) continue;
      const data = line.slice("data: ".length);
      if (name === "end") return JSON.parse(data).reason;
      onEvent(name, data);
    }
  }
}
