// Draws a job's operators, with their live figures.

import { svg } from "./dom.js";
import { clip, rate, short, sum, time } from "./format.js";
import { layOut } from "./layout.js";

const [WIDTH, HEIGHT, STEP_X, STEP_Y, MARGIN, PADDING] = [204, 76, 240, 92, 16, 11];

/** @param {Operator[]} operators Inputs first. */
export function withoutProjections(operators) {
  /** @type {Map<string, string[]>} */
  const bypasses = new Map();
  return operators.flatMap((operator) => {
    const inputs = operator.inputs.flatMap((input) => bypasses.get(input) ?? input);
    if (operator.kind !== "project") return { ...operator, inputs };
    bypasses.set(operator.id, inputs);
    return [];
  });
}

/** @param {SourcePartition} partition */
export const lagOf = ({ position, end }) => (position == null || end == null ? null : Math.max(0, end - position));

/**
 * @param {Graph} graph @param {Map<string, number>} rates
 * @param {{selected: string | null, select: (id: string) => void, fits: boolean}} choices
 */
export function drawGraph({ operators, shards }, rates, { selected, select, fits }) {
  const { placeOf, edges, layers, lanes } = layOut(operators);
  const corner = (/** @type {{layer: number, lane: number}} */ { layer, lane }) =>
    [MARGIN + layer * STEP_X, MARGIN + lane * STEP_Y];
  const arrows = edges.map(({ from, route }) => {
    const points = route.map(corner).map(([x, y]) => [x, y + HEIGHT / 2]);
    const curves = points.slice(1).map(([x, y], at) => {
      const middle = x - (STEP_X - WIDTH) / 2;
      return `H${x - STEP_X + WIDTH}C${middle} ${points[at][1]} ${middle - 8} ${y} ${x - 6} ${y}h5`;
    });
    const d = `M${points[0][0] + WIDTH} ${points[0][1]}${curves.join("")}m-5 -4l5 4l-5 4`;
    return svg("path", { class: rates.get(from) ? "edge flowing" : "edge", d });
  });
  const boxes = operators.map((operator) => {
    const { id, kind, part } = operator;
    const isHeld = kind === "source" && shards.some((shard) => shard.part === part && shard.is_back_pressured);
    return svg("g", {
      "data-key": id,
      class: `operator ${kind} ${isHeld ? "held" : ""}`,
      transform: `translate(${corner(placeOf(id))})`,
      role: "button",
      tabindex: 0,
      "aria-pressed": String(id === selected),
      onclick: () => select(id),
      onkeydown: (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        select(id);
      },
    }, box(operator, rates.get(id), isHeld));
  });
  const [width, height] = [2 * MARGIN + (layers - 1) * STEP_X + WIDTH, 2 * MARGIN + (lanes - 1) * STEP_Y + HEIGHT];
  return svg("svg", { class: fits ? "graph fits" : "graph", viewBox: `0 0 ${width} ${height}`, width, height },
    arrows, boxes);
}

/** @param {Operator} operator @param {number | undefined} rowsPerSecond @param {boolean} isHeld */
function box({ label, kind, description, dropped, partitions, watermark_ms: watermark }, rowsPerSecond, isHeld) {
  const text = (/** @type {string} */ style, /** @type {number} */ y, /** @type {string} */ content) =>
    svg("text", { class: style, x: style.includes("right") ? WIDTH - PADDING : PADDING, y }, content);
  const name = ["source", "sink", "view"].includes(kind) ? label.replace(/^\S+ /, "") : description;
  const lag = partitions.length ? `lag ${short(sum(partitions.map((it) => lagOf(it) ?? 0)))}` : "";
  const losses = dropped ? `${short(dropped)} dropped` : "";
  return [
    svg("title", {}, `${label}: ${description}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 7 }),
    text("kind", 18, isHeld ? "back-pressured" : kind),
    text("rate right", 18, rate(rowsPerSecond)),
    text("name", 36, clip(name, 23)),
    text("figure", 53, [lag, losses].filter(Boolean).join(" · ")),
    watermark != null && text("figure", lag || losses ? 67 : 53, `watermark ${time(watermark).slice(11, 19)}`),
  ];
}
