// Consumer groups, with their members and lag.

import { call } from "../api.js";
import { count, path, sum } from "../format.js";
import { live } from "../poll.js";
import { badge, facts, heading, link, numeric, section, table, topicLink } from "../widgets.js";

/** @param {Page} page */
export function groupsPage({ root, signal }) {
  const list = live(signal, () => call("v1/groups"), (/** @type {{groups: Group[]}} */ { groups }) =>
    table("Groups", groups, (it) => it.name, [
      { title: "Group", cell: (it) => link(path`#/groups/${it.name}`, it.name) },
      { title: "State", cell: (it) => badge(it.state) },
      numeric("Members", (it) => it.members),
      numeric("Lag", (it) => it.lag),
    ], "No consumer groups yet."), 3000);
  root.append(heading("Groups"), list.element);
}

/** @param {Page} page @param {string} name */
export function groupPage({ root, signal }, name) {
  const group = live(signal, () => call(path`v1/groups/${name}`), show);
  root.append(heading(name, link("#/groups", "Groups")), group.element);
}

/** @param {{state: string, members: Member[], offsets: Offset[]}} group */
function show({ state, members, offsets }) {
  const assigned = (/** @type {Member} */ member) => member.partitions.map((it) => `${it.topic}/${it.partition}`);
  const lag = offsets.some((it) => it.end == null) ? null : sum(offsets.map((it) => it.lag ?? 0));
  return [
    facts({ State: badge(state), Members: members.length, Lag: count(lag) }),
    section("Offsets", table("Offsets", offsets, (it) => `${it.topic}/${it.partition}`, [
      { title: "Topic", cell: (it) => topicLink(it.topic) },
      numeric("Partition", (it) => it.partition),
      numeric("Committed", (it) => it.committed),
      numeric("End", (it) => it.end),
      numeric("Lag", (it) => it.lag),
    ], "The group has committed no offsets.")),
    section("Members", table("Members", members, (it) => it.id, [
      { title: "Member", kind: "code", cell: (it) => it.id },
      { title: "Client", kind: "text", cell: (it) => it.client_id },
      { title: "Host", cell: (it) => it.host },
      { title: "Partitions", kind: "text", cell: (it) => assigned(it).join(", ") },
    ], "No consumer is in the group now.")),
  ];
}
