// The report's data: layers of flows, one for each site and kind of access, and sums over them.

const data = JSON.parse(byId("data").textContent);

const words = data.accesses
  ? { rank: "processor", ranks: "processors", rows: "processor", columns: "memory", one: "access", many: "accesses" }
  : { rank: "rank", ranks: "ranks", rows: "source rank", columns: "destination rank", one: "message", many: "messages" };

/** The destination of a flow that may go to any rank. */
const ANYWHERE = data.size;

/** Gives each layer its arrays `source`, `destination`, `count` and `bytes`. The format is described in layers.rs. */
async function unpack(packed, layers) {
  const deflated = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const inflated = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  let at = 0;
  const next = () => {
    let number = 0;
    for (let weight = 1; ; weight *= 128) {
      number += (bytes[at] & 127) * weight;
      if (bytes[at++] < 128) return number;
    }
  };
  for (const layer of layers) {
    const [source, destination] = [new Uint32Array(layer.flows), new Uint32Array(layer.flows)];
    const [count, volume] = [new Float64Array(layer.flows), new Float64Array(layer.flows)];
    const total = { count: 0, bytes: 0, remote: 0 };
    for (let flow = 0, rank = 0; flow < layer.flows; flow++) {
      source[flow] = rank += next();
      const distance = next();
      destination[flow] = rank + (distance % 2 ? -(distance + 1) / 2 : distance / 2);
      total.count += count[flow] = (next() || NaN) - 1;
      total.bytes += volume[flow] = (next() || NaN) - 1;
      if (destination[flow] !== rank) total.remote += count[flow];
    }
    Object.assign(layer, { source, destination, count, bytes: volume, total });
  }
}

/** The first flow whose source is `rank` or later. */
function firstFrom(layer, rank) {
  let [low, high] = [0, layer.flows];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (layer.source[middle] < rank) low = middle + 1;
    else high = middle;
  }
  return low;
}

const [POSSIBLE, FILLED] = [1, 2]; // An empty cell is 0.

/** Totals for `side` by `side` cells of `bin` ranks each, from the cell at `top` and `left`. */
function sumCells(layers, measure, { top, left, side, bin }) {
  const [totals, states] = [new Float64Array(side * side), new Uint8Array(side * side)];
  const openRows = new Set();
  const shift = Math.log2(bin);
  for (const layer of layers) {
    const { source, destination, [measure]: amounts } = layer;
    for (let flow = firstFrom(layer, top * bin), end = firstFrom(layer, (top + side) * bin); flow < end; flow++) {
      const row = (source[flow] >>> shift) - top;
      const column = (destination[flow] >>> shift) - left;
      if (destination[flow] === ANYWHERE) {
        openRows.add(row);
      } else if (column >= 0 && column < side) {
        totals[row * side + column] += amounts[flow];
        states[row * side + column] = FILLED;
      }
    }
  }
  for (const row of openRows) {
    totals.fill(NaN, row * side, (row + 1) * side);
    for (let cell = row * side; cell < (row + 1) * side; cell++) states[cell] ||= POSSIBLE;
  }
  return { top, left, side, bin, totals, states };
}

/** What each layer adds to one cell, for the layers that do or may add anything. */
function sharesOfCell(layers, { row, column, bin }) {
  const shares = [];
  for (const layer of layers) {
    const share = { layer, count: 0, bytes: 0 };
    let found = false;
    for (let flow = firstFrom(layer, row), end = firstFrom(layer, row + bin); flow < end; flow++) {
      const to = layer.destination[flow];
      if (to === ANYWHERE || (to >= column && to < column + bin)) {
        share.count += to === ANYWHERE ? NaN : layer.count[flow];
        share.bytes += to === ANYWHERE ? NaN : layer.bytes[flow];
        found = true;
      }
    }
    if (found) shares.push(share);
  }
  return shares;
}

const sumOf = (parts, measure) => parts.reduce((total, part) => total + part[measure], 0);

/** Descending, with the unknown first: it may be the largest. */
const byAmount = (left, right) => Number.isNaN(right) - Number.isNaN(left) || right - left || 0;

const placeName = (place) => (place ? `${data.files[place.file].name}:${place.line}` : "no source line");
const placeOf = (layer) => layer.path.at(-1)?.place;

const state = {
  measure: data.accesses ? "count" : "bytes",
  logarithmic: true,
  /** In ranks: the corner and the side of the square in view. */
  view: { top: 0, left: 0, span: data.size },
  /** Cells, as their first source (`row`), their first destination (`column`) and their side (`bin`). */
  cursor: null,
  selected: null,
  /** The layer whose line the source shows. */
  opened: null,
};
