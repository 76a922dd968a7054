// Lays out a directed acyclic graph in layers, from the top down, with few crossings and straight runs.
//
// An edge that skips layers gets a narrow place of its own in each of them, so that it passes between the boxes.

export const BOX = { width: 232, height: 68 };
const LANE_WIDTH = 8;
const GAP = { x: 24, y: 40 };
const SWEEPS = 12;

/** @typedef {{width: number, layer: number, x: number, above: Place[], below: Place[]}} Place */

const mean = (places) => places.reduce((sum, place) => sum + place.x, 0) / places.length;

/** Each node's layer: below all that feed it, and otherwise as near as can be to what it feeds. */
function layersOf(ids, edges) {
  const layers = new Map();
  for (const id of ids) {
    layers.set(id, Math.max(0, ...edges.filter((edge) => edge.to === id).map((edge) => layers.get(edge.from) + 1)));
  }
  for (const id of ids.toReversed()) {
    const fed = edges.filter((edge) => edge.from === id).map((edge) => layers.get(edge.to));
    if (fed.length) layers.set(id, Math.min(...fed) - 1);
  }
  return layers;
}

/** Puts a row's places as near to `wanted` as their order and widths allow. Those that would overlap move as one. */
function settle(row, wanted) {
  const blocks = [];
  let left = 0;
  for (const place of row) {
    const offset = left + place.width / 2;
    left += place.width + GAP.x;
    let block = { members: [[place, offset]], shift: wanted.get(place) - offset };
    while (blocks.at(-1)?.shift > block.shift) {
      const before = blocks.pop();
      const members = [...before.members, ...block.members];
      block = { members, shift: (before.shift * before.members.length + block.shift * block.members.length) / members.length };
    }
    blocks.push(block);
  }
  for (const { members, shift } of blocks) for (const [place, offset] of members) place.x = shift + offset;
}

/** Draws each row in turn towards its neighbours on one side, which also decides the order within it. */
function sweep(rows, side) {
  for (const row of rows) {
    const wanted = new Map(row.map((place) => [place, place[side].length ? mean(place[side]) : place.x]));
    row.sort((a, b) => wanted.get(a) - wanted.get(b));
    settle(row, wanted);
  }
}

/**
 * @param {number[]} ids Each after those that feed it.
 * @param {{from: number, to: number}[]} edges
 * @returns {{width: number, height: number, boxes: Map<number, {x: number, y: number}>, paths: {x: number, y: number}[][]}}
 *   Each box's top left corner; and for each edge, its points in pairs, each pair crossing the gap between two layers.
 */
export function layOut(ids, edges) {
  const layers = layersOf(ids, edges);
  /** @type {Place[][]} */
  const rows = Array.from({ length: Math.max(0, ...layers.values()) + 1 }, () => []);
  const add = (layer, width) => {
    const place = { layer, width, x: 0, above: [], below: [] };
    rows[layer].push(place);
    return place;
  };
  const nodes = new Map(ids.map((id) => [id, add(layers.get(id), BOX.width)]));
  const routes = edges.map(({ from, to }) => {
    const route = [nodes.get(from)];
    for (let layer = layers.get(from) + 1; layer <= layers.get(to); layer++) {
      const next = layer < layers.get(to) ? add(layer, LANE_WIDTH) : nodes.get(to);
      route.at(-1).below.push(next);
      next.above.push(route.at(-1));
      route.push(next);
    }
    return route;
  });

  for (let i = 0; i < SWEEPS; i++) {
    sweep(rows.toReversed(), "below");
    sweep(rows, "above");
  }

  const places = rows.flat();
  const left = Math.min(...places.map((place) => place.x - place.width / 2));
  for (const place of places) place.x = Math.round(place.x - left);
  // A gap is taller where edges run far sideways in it, so that they can be told apart.
  const tops = [0];
  for (const row of rows) {
    const run = Math.max(0, ...row.flatMap((place) => place.below.map((next) => Math.abs(next.x - place.x))));
    tops.push(tops.at(-1) + BOX.height + GAP.y + Math.min(2 * GAP.y, Math.round(run / 12)));
  }
  const top = (place) => tops[place.layer];
  // Edges that share a box meet it side by side.
  const port = (place, side, other) => {
    const order = place[side].toSorted((a, b) => a.x - b.x);
    return place.x + (order.indexOf(other) - (order.length - 1) / 2) * Math.min(48, place.width / order.length);
  };
  const crossing = (from, to) => [
    { x: port(from, "below", to), y: top(from) + BOX.height },
    { x: port(to, "above", from), y: top(to) },
  ];
  return {
    width: Math.max(...places.map((place) => place.x + place.width / 2)),
    height: tops.at(-1) - GAP.y,
    boxes: new Map([...nodes].map(([id, place]) => [id, { x: place.x - BOX.width / 2, y: top(place) }])),
    paths: routes.map((route) => route.slice(1).flatMap((place, i) => crossing(route[i], place))),
  };
}
