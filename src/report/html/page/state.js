// The view is one state, which is kept in the address. Controls and links only change it, and all is drawn from it.

const FILTERS = [
  { id: "locality", title: "Local or remote", valuesOf: (layer) => (layer.locality ? [layer.locality] : []) },
  { id: "phase", title: "Phase", valuesOf: (layer) => (layer.phase ? [String(layer.phase)] : []), prefix: "Phase " },
  { id: "section", title: "Section", valuesOf: (layer) => layer.sections },
  { id: "function", title: "Function", valuesOf: (layer) => layer.path.map((frame) => frame.function) },
  { id: "line", title: "Source line", valuesOf: (layer) => (placeOf(layer) ? [placeName(placeOf(layer))] : []) },
  { id: "buffer", title: data.accesses ? "Array" : "Buffer", valuesOf: (layer) => (layer.buffer ? [layer.buffer] : []) },
  { id: "kind", title: "Kind of access", valuesOf: (layer) => [layer.kind] },
].map((filter) => ({ ...filter, values: new Set(allLayers.flatMap(filter.valuesOf)) }));

const LEAST_SPAN = Math.min(4, data.size);

function viewAt(top, left, wanted) {
  const span = clamp(wanted, LEAST_SPAN, data.size);
  return { top: clamp(top, 0, data.size - span), left: clamp(left, 0, data.size - span), span };
}

const INITIAL = {
  measure: data.accesses ? "count" : "bytes",
  scale: "log",
  /** The axes list ranks in their own order, or node by node under `block` placement or as `placed`. */
  order: "rank",
  /** The corner and the side of the square in view. Like cells, it counts positions on the axes. */
  view: viewAt(0, 0, data.size),
  /** The chosen cell: its first `row`, its first `column` and its side, `bin`. */
  cell: null,
  /** The chosen values, by the filter's id. */
  filters: {},
  /** The index of the layer that is explained, and the place that the source shows. By default both follow the cell. */
  site: null,
  at: null,
  /** The first source whose circuits are listed. */
  from: null,
  /** The id of the card that a link has led to. */
  panel: null,
};
let state = INITIAL;

const oneOf = (...choices) => ({ read: (text) => choices.find((choice) => choice === text) });
const indexBelow = (bound) => ({ read: (text) => (/^\d+$/.test(text) && Number(text) < bound ? Number(text) : null) });

/** How each part of the state stands in the address. Whatever does not fit this report reads as nothing. */
const ADDRESS = {
  measure: oneOf("bytes", "count"),
  scale: oneOf("log", "linear"),
  order: data.placement ? oneOf("block", "placed") : oneOf(),
  view: {
    write: ({ top, left, span }) => [top, left, span].map((number) => Number(number.toFixed(2))).join(),
    read: (text) => (/^\d+(\.\d+)?(,\d+(\.\d+)?){2}$/.test(text) ? viewAt(...text.split(",").map(Number)) : null),
  },
  cell: {
    write: ({ row, column, bin }) => (bin === 1 ? [row, column] : [row, column, bin]).join(),
    read(text) {
      const [row, column, bin = 1] = text.split(",").map(indexBelow(data.size).read);
      return [row, column, bin].every(Number.isInteger) && bin > 0 ? { row, column, bin } : null;
    },
  },
  site: indexBelow(allLayers.length),
  at: {
    write: placeName,
    read(text) {
      const [, name, line] = /^(.*):(\d{1,9})$/s.exec(text) ?? [];
      const file = data.files.findIndex((file) => file.name === name);
      return file < 0 ? null : { file, line: Number(line) };
    },
  },
  from: indexBelow(data.size),
  panel: { read: (text) => (byId(text)?.matches(".card") ? text : null) },
};

function addressOf(view) {
  const terms = new URLSearchParams();
  for (const { id } of FILTERS) view.filters[id]?.forEach((value) => terms.append(id, value));
  for (const [name, { write = String }] of Object.entries(ADDRESS)) {
    const [text, usual] = [view[name], INITIAL[name]].map((value) => (value === null ? null : write(value)));
    if (text !== usual) terms.append(name, text);
  }
  return `#${String(terms).replace(/%2C|%3A|%2F/g, decodeURIComponent)}`;
}

function stateAt(address) {
  const terms = new URLSearchParams(address.slice(1));
  const part = ([name, { read }]) => [name, (terms.has(name) ? read(terms.get(name)) : null) ?? INITIAL[name]];
  const chosen = ({ id, values }) => [id, [...new Set(terms.getAll(id))].filter((value) => values.has(value))];
  return { ...Object.fromEntries(Object.entries(ADDRESS).map(part)), filters: Object.fromEntries(FILTERS.map(chosen)) };
}

/** Browsers limit how often the address may change, so panning and zooming write it once they pause. */
const ADDRESS_PAUSE_MS = 150;
let addressTimer = 0;

/** Takes a step that the Back button undoes. Another cell or filter is a new question, which earlier lines do not answer. */
function go(change) {
  const forgotten = "cell" in change || "filters" in change ? { site: null, at: null, from: null } : {};
  state = { ...state, panel: null, ...forgotten, ...change };
  clearTimeout(addressTimer);
  if (addressOf(state) !== (location.hash || "#")) history.pushState(true, "", addressOf(state));
  draw();
  reveal();
}

function showView(view) {
  state = { ...state, panel: null, view };
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(true, "", addressOf(state)), ADDRESS_PAUSE_MS);
  drawSoon();
}

function followAddress() {
  clearTimeout(addressTimer);
  state = stateAt(location.hash);
  draw();
  // In an entry that has been visited before, the browser itself goes back to where the reader was.
  if (!history.state) reveal();
  history.replaceState(true, "");
}

function reveal() {
  const card = state.panel && byId(state.panel);
  card?.focus({ preventScroll: true });
  (state.panel === "source" ? byId("source-text") : card)?.scrollIntoView({ block: "nearest" });
}

/** A function that calls `compute` with its `inputs()`, but only when one of them has changed. */
function memo(inputs, compute) {
  let last = null;
  let value;
  return () => {
    const now = inputs();
    if (!last || now.some((input, index) => input !== last[index])) [last, value] = [now, compute(...now)];
    return value;
  };
}

/** A layer passes if it has one of the chosen values, or if none is chosen. */
const passes = (layer, { id, valuesOf }) => !state.filters[id]?.length || valuesOf(layer).some((value) => state.filters[id].includes(value));

/** For each side, the layers that pass all filters. */
const shown = memo(
  () => [state.filters],
  () => sides.map(({ layers }) => layers.filter((layer) => FILTERS.every((filter) => passes(layer, filter)))),
);

const differences = memo(() => [shown()], (layers) => (data.measured ? differingPairs(layers) : null));

/** The rank at each position on the axes, and the position of each rank. Null where they are the same. */
const axis = memo(
  () => [state.order === "placed"],
  (isPlaced) => {
    if (!isPlaced) return null;
    const { nodes, per_node } = data.placement;
    const [ranks, positions, filled] = [0, 1, 2].map(() => new Uint32Array(data.size));
    nodes.forEach((node, rank) => (ranks[(positions[rank] = node * per_node + filled[node]++)] = rank));
    return { ranks, positions };
  },
);
const onAxes = (layer) => (axis() ? (layer.placed ??= rearranged(layer, axis().positions)) : layer);

/** The ranks of a cell that is one pair. */
const pairOf = ({ row, column, bin }) => (bin === 1 ? [row, column].map((position) => axis()?.ranks[position] ?? position) : null);

/** What each line adds to the chosen cell, or to the whole: remote before local, and the most first. */
const shares = memo(
  () => [shown(), state.cell, state.measure, axis()],
  (layersBySide, cell, measure) => {
    const isLocal = ({ layer }) => layer.locality === "local";
    const sharesOf = (layers) => (cell ? sharesOfCell(layers.map(onAxes), cell) : layers.map((layer) => ({ layer, ...layer.total })));
    return layersBySide.flatMap((layers) => sharesOf(layers).sort((left, right) => isLocal(left) - isLocal(right) || byAmount(left[measure], right[measure])));
  },
);

/** The layer whose call path, causes and formulas stand around the source. */
function openedLayer() {
  if (state.site !== null) return allLayers[state.site];
  const listed = shares().map((share) => share.layer);
  return state.at ? [...listed, ...allLayers].find((layer) => isSamePlace(placeOf(layer), state.at)) : listed[0];
}
