// Brokers and processors.

import { call } from "../api.js";
import { plural } from "../format.js";
import { live } from "../poll.js";
import { badge, heading, note, numeric, section, table } from "../widgets.js";

/** @param {Page} page */
export function clusterPage({ root, signal }) {
  root.append(
    heading("Cluster"),
    section("Brokers", live(signal, () => call("v1/brokers"), brokerTable).element),
    section("Processors", live(signal, () => call("v1/nodes"), processorTable).element));
}

/** @param {Brokers} cluster */
function brokerTable({ brokers, controller, under_replicated: underReplicated, leaderless }) {
  return [
    leaderless > 0 && note("bad", `${plural(leaderless, "partition")} without a leader.`),
    underReplicated > 0 && note("warn", `${plural(underReplicated, "partition")} with a replica out of sync.`),
    !leaderless && !underReplicated && note("good", "Every partition has a leader, and all its replicas in sync."),
    table("Brokers", brokers, (it) => it.id, [
      { title: "Broker", cell: (it) => [it.id, " ", it.id === controller && badge("controller")] },
      { title: "Address", cell: (it) => it.address },
      numeric("Partitions led", (it) => it.leaders),
      numeric("Replicas", (it) => it.replicas),
    ]),
  ];
}

/** @param {{nodes: Processor[]}} list */
function processorTable({ nodes }) {
  return table("Processors", nodes, (it) => it.address, [
    { title: "Address", cell: (it) => [it.address, " ", it.is_leader && badge("leader")] },
    { title: "State", cell: (it) => badge(it.is_reachable ? "reachable" : "unreachable") },
    numeric("Shards", (it) => it.shards),
    numeric("Standbys", (it) => it.standbys),
  ]);
}
