// From a cell to the lines that caused it, and from a line to the source.

/** The source shows this many lines on each side of the one opened. */
const SOURCE_REACH = 1500;

function cellName({ row, column, bin }) {
  const range = (first) => (bin === 1 || first === data.size - 1 ? `${first}` : `${first}–${Math.min(first + bin, data.size) - 1}`);
  return data.accesses ? `Processor ${range(row)}, memory ${range(column)}` : `Rank ${range(row)} → ${range(column)}`;
}

const inFull = (count, bytes) => `${exactly(count, words.one, words.many)}, ${exactly(bytes, "byte", "bytes")}`;

function cellSummary(cell) {
  const summary = ({ shown, heading }) => {
    const shares = sharesOfCell(shown, cell);
    return `${heading.toLowerCase()} ${shares.length ? inFull(sumOf(shares, "count"), sumOf(shares, "bytes")) : "nothing"}`.trim();
  };
  return maps.map(summary).join("; ");
}

function slotsOf(cell) {
  if (cell.bin > 1) return [];
  return (data.plan?.phases ?? []).flatMap((phase) =>
    sharesOfCell([phase], cell).map(({ count }) => `Phase ${phase.number}: ${count ? `slot ${count - 1}` : "no circuit"}`),
  );
}

function select(cell) {
  state.selected = cell;
  drawSoon();
  refreshLines();
  refreshPhases();
}

/** The calls that lead to a site, each with the line on which it makes the next. */
const callPath = (layer) => layer.path.map((frame) => frame.function + (frame.place ? `:${frame.place.line}` : "")).join(" › ");

function refreshLines() {
  const cell = state.selected;
  const sharesIn = ({ shown, heading }) =>
    (cell ? sharesOfCell(shown, cell) : shown.map((layer) => ({ layer, ...layer.total })))
      .map((share) => ({ ...share, heading }))
      .sort((left, right) => byAmount(left[state.measure], right[state.measure]));
  const shares = maps.flatMap(sharesIn);
  const greatest = shares.reduce((most, share) => Math.max(most, share[state.measure] || 0), 1);
  byId("cell-title").textContent = cell ? cellName(cell) : "Lines with the most traffic";
  byId("cell-note").textContent = cell ? [cellSummary(cell), ...slotsOf(cell)].join(". ") : "Click a cell to list only its lines.";
  const row = ({ layer, heading, count, bytes, [state.measure]: amount }) => {
    const name = element("span", {}, element("b", {}, placeName(placeOf(layer))), ` ${layer.operation} `, element("code", {}, layer.buffer ?? ""));
    const notes = [heading.toLowerCase(), layer.phase && `phase ${layer.phase}`, callPath(layer)].filter(Boolean).join(" · ");
    const attributes = { class: "row", title: inFull(count, bytes), style: `--share: ${(amount || 0) / greatest}`, click: () => openLine(layer) };
    const parts = [name, element("span", { class: "amount" }, short(amount, state.measure)), element("small", {}, notes)];
    return Object.assign(element("button", attributes, parts), { layer });
  };
  byId("cell-lines").replaceChildren(...shares.map(row));
  markOpened();
}

function markOpened() {
  for (const row of byId("cell-lines").children) row.setAttribute("aria-current", row.layer === state.opened);
}

function openLine(layer) {
  state.opened = layer;
  markOpened();
  const note = (kind) => (text) => element("p", { class: kind }, text);
  const formula = (line) => note(line.startsWith("where") ? "mono where" : "mono")(line);
  byId("connections").replaceChildren(...layer.causes.map(note("unknown")), ...layer.connections.flatMap((text) => text.split("\n")).map(formula));
  showSource(placeOf(layer));
}

function openPlace(place) {
  state.opened = null;
  markOpened();
  byId("connections").replaceChildren();
  showSource(place);
  byId("source").focus();
}

function showSource(place) {
  byId("source-card").hidden = false;
  byId("source-title").textContent = placeName(place);
  const file = data.files[place?.file];
  const lines = file?.text && (file.lines ??= piecesByLine(file.text));
  if (!lines) return byId("source").replaceChildren(element("div", { class: "muted" }, "The source is not in this report."));
  const senders = new Map(data.layers.filter((layer) => placeOf(layer)?.file === place.file).map((layer) => [placeOf(layer).line, layer]));
  const first = Math.max(1, place.line - SOURCE_REACH);
  const rows = lines.slice(first - 1, place.line + SOURCE_REACH).map((pieces, index) => {
    const sender = senders.get(first + index);
    const coloured = pieces.map(([text, kind]) => (kind ? element("span", { class: kind }, text) : text));
    return element("div", { "data-number": first + index, ...(sender && { class: "sends", click: () => openLine(sender) }) }, coloured);
  });
  byId("source").replaceChildren(...rows);
  const current = rows[place.line - first];
  current?.classList.add("current");
  const above = current ? Math.floor(byId("source").clientHeight / 2 / current.offsetHeight) * current.offsetHeight : 0;
  byId("source").scrollTop = (current?.offsetTop ?? 0) - above;
}
