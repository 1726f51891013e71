// The report's data: layers of flows, one for each site and kind of access, and sums over them.

const data = JSON.parse(byId("data").textContent);

const words = data.accesses
  ? { ranks: "processors", rows: "processor", columns: "memory", one: "access", many: "accesses" }
  : { ranks: "ranks", rows: "source rank", columns: "destination rank", one: "message", many: "messages" };

/** The destination of a flow that may go to any rank. */
const ANYWHERE = data.size;

/** What the maps show side by side. */
const sides = data.measured
  ? [{ name: "predicted", layers: data.layers }, { name: "measured", layers: data.measured.layers }]
  : [{ name: "", layers: data.layers }];
const allLayers = sides.flatMap(({ name, layers }) => layers.map((layer) => Object.assign(layer, { side: name })));
const phases = data.plan?.phases ?? [];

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
    const [total, known] = [{ count: 0, bytes: 0 }, { count: 0, bytes: 0 }];
    let goesAnywhere = false;
    for (let flow = 0, rank = 0; flow < layer.flows; flow++) {
      source[flow] = rank += next();
      const distance = next();
      destination[flow] = rank + (distance % 2 ? -(distance + 1) / 2 : distance / 2);
      total.count += count[flow] = (next() || NaN) - 1;
      total.bytes += volume[flow] = (next() || NaN) - 1;
      known.count += count[flow] || 0;
      known.bytes += volume[flow] || 0;
      goesAnywhere ||= destination[flow] === ANYWHERE;
    }
    Object.assign(layer, { source, destination, count, bytes: volume, total, known, goesAnywhere });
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
    const share = { layer: layer.original ?? layer, count: 0, bytes: 0 };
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

/** The same flows, with each rank at its index in `positions`. */
function rearranged(layer, positions) {
  const next = new Uint32Array(data.size + 1);
  layer.source.forEach((rank) => next[positions[rank] + 1]++);
  for (let position = 0; position < data.size; position++) next[position + 1] += next[position];
  const [source, destination, count, bytes] = [layer.source, layer.destination, layer.count, layer.bytes].map((array) => array.slice());
  for (let flow = 0; flow < layer.flows; flow++) {
    const at = next[positions[layer.source[flow]]]++;
    source[at] = positions[layer.source[flow]];
    destination[at] = positions[layer.destination[flow]] ?? ANYWHERE;
    count[at] = layer.count[flow];
    bytes[at] = layer.bytes[flow];
  }
  return { original: layer, flows: layer.flows, source, destination, count, bytes };
}

/**
 * Calls `visit(source, destination, count, bytes)` for each pair in order, with the sums of `layers` less those of
 * `subtracted`. All the sums of a rank that may send anywhere are unknown.
 */
function eachPair(layers, subtracted, visit) {
  const terms = [...layers, ...subtracted].map((layer, index) => ({ layer, sign: index < layers.length ? 1 : -1, flow: 0 }));
  const [counts, bytes] = [new Float64Array(data.size + 1), new Float64Array(data.size + 1)];
  const [lastSource, peers] = [new Int32Array(data.size + 1).fill(-1), new Uint32Array(data.size + 1)];
  for (let source = 0; source < data.size; source++) {
    let found = 0;
    for (const term of terms) {
      const { layer, sign } = term;
      for (; term.flow < layer.flows && layer.source[term.flow] === source; term.flow++) {
        const to = layer.destination[term.flow];
        if (lastSource[to] !== source) {
          lastSource[to] = source;
          counts[to] = bytes[to] = 0;
          peers[found++] = to;
        }
        counts[to] += sign * layer.count[term.flow];
        bytes[to] += sign * layer.bytes[term.flow];
      }
    }
    const doubt = lastSource[ANYWHERE] === source ? NaN : 0;
    for (const to of peers.subarray(0, found).sort()) {
      if (to !== ANYWHERE) visit(source, to, counts[to] + doubt, bytes[to] + doubt);
    }
  }
}

const [MOST_NAMED_PAIRS, MOST_AMOUNTS] = [3, 2];

/** The number of pairs, the most peers of a rank, and the pairs that tie for each of the greatest known amounts. */
function rankPairs(layers, measure) {
  const ranking = { pairs: 0, degree: 0, unknown: { amount: NaN, count: 0, named: [] }, ties: [] };
  const [{ ties }, peers] = [ranking, new Uint32Array(data.size)];
  const tieAt = (amount) => {
    if (ties.length === MOST_AMOUNTS && amount < ties[MOST_AMOUNTS - 1].amount) return null;
    if (!ties.some((tie) => tie.amount === amount)) {
      ties.push({ amount, count: 0, named: [] });
      ties.sort((left, right) => right.amount - left.amount).splice(MOST_AMOUNTS);
    }
    return ties.find((tie) => tie.amount === amount);
  };
  eachPair(layers, [], (source, destination, count, bytes) => {
    const amount = measure === "bytes" ? bytes : count;
    const tie = Number.isNaN(amount) ? ranking.unknown : tieAt(amount);
    if (tie && tie.count++ < MOST_NAMED_PAIRS) tie.named.push([source, destination]);
    ranking.pairs++;
    ranking.degree = Math.max(ranking.degree, ++peers[source]);
  });
  return ranking;
}

/** As a layer, the pairs for which a number is known on both sides and differs. Its amounts are the run's excess. */
function differingPairs([predicted, measured]) {
  const [source, destination, count, bytes] = [[], [], [], []];
  eachPair(measured, predicted, (from, to, messages, volume) => {
    if (!messages && !volume) return;
    source.push(from);
    destination.push(to);
    count.push(messages);
    bytes.push(volume);
  });
  return { flows: source.length, source, destination, count, bytes };
}

const placeName = (place) => (place ? `${data.files[place.file].name}:${place.line}` : "no source line");
const placeOf = (site) => site.path.at(-1)?.place;
const isSamePlace = (one, other) => Boolean(one && other) && one.file === other.file && one.line === other.line;
const nounOf = (measure) => (measure === "bytes" ? "bytes" : words.many);
const inFull = (amount, measure) => (measure === "bytes" ? counted(amount, "byte") : exactly(amount, words.one, words.many));
