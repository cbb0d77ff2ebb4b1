// Shows the page that the address names. Opening a page only reads, since another site may link to any of them.

import { h } from "./dom.js";
import { clusterPage } from "./pages/cluster.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { jobsPage } from "./pages/jobs.js";
import { overviewPage } from "./pages/overview.js";
import { sqlPage } from "./pages/sql.js";
import { topicPage, topicsPage } from "./pages/topics.js";
import { viewPage } from "./pages/view.js";
import { whyPage } from "./pages/why.js";
import { empty, heading, link } from "./widgets.js";

/** @type {Record<string, (page: Page, ...names: string[]) => void>} */
const ROUTES = {
  "jobs": jobsPage,
  "jobs/*": overviewPage,
  "jobs/*/why": whyPage,
  "jobs/*/dead-letters": deadLettersPage,
  "jobs/*/views/*": viewPage,
  "sql": sqlPage,
  "sql/*": sqlPage,
  "topics": topicsPage,
  "topics/*": topicPage,
  "groups": groupsPage,
  "groups/*": groupPage,
  "cluster": clusterPage,
};

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
let leaving = new AbortController();

/** @param {string} route */
function segmentsOf(route) {
  try {
    return (route || "jobs").split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [route, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const segments = segmentsOf(route);
  const pattern = segments.map((segment, at) => (at % 2 ? "*" : segment)).join("/");
  const root = h("div", { class: "stack" });
  const page = { root, signal: leaving.signal, query: new URLSearchParams(query.join("?")) };
  main.replaceChildren(root);
  if (Object.keys(ROUTES).includes(pattern)) ROUTES[pattern](page, ...segments.filter((_, at) => at % 2));
  else root.append(heading("No such page"), empty(link("#/jobs", "Go to the jobs")));
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.setAttribute("aria-current", String(tab.getAttribute("href") === `#/${segments[0]}`));
  }
}

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
document.getElementById("skip")?.addEventListener("click", (event) => {
  event.preventDefault();
  main.focus();
});
show();
