// The lines behind the chosen cell, or behind all that is shown.

/** What a site does, in a few words. For an access that is the reference, since a line may have several. */
function deedOf(layer) {
  const name = layer.reference ?? layer.buffer;
  return [layer.locality && `${layer.locality} `, layer.operation, name && [" ", code(name)]];
}

/** The slot that carries a layer's part of a pair. What a processor reads comes from the memory, against the cell's way. */
function slotOf(layer, pair) {
  const phase = phases[layer.phase - 1];
  if (!pair || !phase || layer.side === "measured") return null;
  const [row, column] = layer.kind === "read" ? [pair[1], pair[0]] : pair;
  const [connection] = sharesOfCell([phase], { row, column, bin: 1 });
  if (!connection) return null;
  const way = data.accesses ? ` from ${row} to ${column}` : "";
  return connection.count ? `slot ${phase.mark}${connection.count - 1}${way}` : `no circuit${way}`;
}

const drawLines = memo(
  () => [shares(), state.order],
  (listed) => {
    const { cell, measure } = state;
    const greatest = listed.reduce((most, share) => Math.max(most, share[measure] || 0), 1);
    const row = ({ layer, count, bytes, [measure]: amount }) => {
      const phase = layer.phase && [`phase ${layer.phase}`, slotOf(layer, cell && pairOf(cell))].filter(Boolean).join(", ");
      const notes = [layer.side, phase, layer.path.map(frameName).join(" › ")].filter(Boolean).join(" · ");
      const click = () => go({ site: allLayers.indexOf(layer), at: null });
      const attributes = { class: "row", title: `${inFull(count, "count")}, ${inFull(bytes, "bytes")}`, style: `--part: ${(amount || 0) / greatest}`, click };
      const name = element("span", {}, element("b", {}, placeName(placeOf(layer))), " ", deedOf(layer));
      return element("button", attributes, name, element("span", { class: "amount" }, short(amount, measure)), element("small", {}, notes));
    };
    byId("cell-title").textContent = cell ? cellName(cell) : `Lines with the most ${data.accesses ? "remote " : ""}${nounOf(measure)}`;
    byId("cell-note").textContent = cell ? cellTotals(cell).join("; ") : listed.length ? "Choose a cell to list only its lines." : "Nothing is sent.";
    byId("all-lines").hidden = !cell;
    fill(byId("cell-lines"), listed.map(row)).scrollTop = 0;
  },
);

const markOpenedLine = memo(
  () => [shares(), state.order, openedLayer()],
  (listed, _, opened) => [...byId("cell-lines").children].forEach((row, index) => row.setAttribute("aria-current", listed[index].layer === opened)),
);
