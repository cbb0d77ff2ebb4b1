// Places a graph on a grid: layers from left to right, and lanes from top to bottom.

import { sum } from "./format.js";

/** @typedef {{layer: number, lane: number, before: Place[], after: Place[]}} Place */

/**
 * An edge takes a place of its own in each layer that it crosses, so it never runs behind a node.
 * @param {{id: string, inputs: string[]}[]} nodes Inputs first.
 */
export function layOut(nodes) {
  /** @type {Map<string, Place>} */
  const places = new Map();
  const placeOf = (/** @type {string} */ id) => /** @type {Place} */ (places.get(id));
  for (const { id, inputs } of nodes) {
    const layer = Math.max(-1, ...inputs.map((input) => placeOf(input).layer)) + 1;
    places.set(id, { layer, lane: Infinity, before: [], after: [] });
  }
  const all = [...places.values()];
  const edges = nodes.flatMap(({ id, inputs }) => inputs.map((from) => {
    const [route, end] = [[placeOf(from)], placeOf(id)];
    for (let layer = route[0].layer + 1; layer <= end.layer; layer++) {
      const [previous] = route.slice(-1);
      const next = layer === end.layer ? end : { layer, lane: Infinity, before: [], after: [] };
      if (next !== end) all.push(next);
      previous.after.push(next);
      next.before.push(previous);
      route.push(next);
    }
    return { from, route };
  }));
  /** @type {Place[][]} */
  const layers = [];
  for (const place of all) (layers[place.layer] ??= []).push(place);
  for (const layer of layers) align(layer, "before");
  for (const layer of [...layers].reverse()) align(layer, "after");
  for (const layer of layers) align(layer, "before");
  return { placeOf, edges, layers: layers.length, lanes: all.reduce((most, it) => Math.max(most, it.lane + 1), 0) };
}

/**
 * Orders a layer by its neighbours' mean lane, which undoes crossings, and lines each place up with its top neighbour.
 * @param {Place[]} layer @param {"before" | "after"} side
 */
function align(layer, side) {
  const wishes = layer.map((place) => {
    const lanes = place[side].length ? place[side].map((it) => it.lane) : [place.lane];
    return { place, mean: sum(lanes) / lanes.length, top: Math.min(...lanes) };
  });
  wishes.sort((a, b) => a.mean - b.mean || a.place.lane - b.place.lane || 0);
  let free = 0;
  for (const { place, top } of wishes) {
    place.lane = Number.isFinite(top) ? Math.max(free, top) : free;
    free = place.lane + 1;
  }
}
