// The filters. A layer is shown if, in each group where anything is chosen, it has one of the chosen values.

const filters = [
  { id: "phase", title: "Phase", valuesOf: (layer) => (layer.phase ? [`Phase ${layer.phase}`] : []), inOrder: true },
  { id: "section", title: "Section", valuesOf: (layer) => layer.sections },
  { id: "function", title: "Function", valuesOf: (layer) => layer.path.map((frame) => frame.function) },
  { id: "line", title: "Source line", valuesOf: (layer) => (placeOf(layer) ? [placeName(placeOf(layer))] : []) },
  { id: "buffer", title: data.accesses ? "Array" : "Buffer", valuesOf: (layer) => (layer.buffer ? [layer.buffer] : []) },
  { id: "kind", title: "Kind of access", valuesOf: (layer) => [layer.kind] },
].map((filter) => ({ ...filter, chosen: new Set(), options: new Map() }));

const passes = (layer, filter) => !filter.chosen.size || filter.valuesOf(layer).some((value) => filter.chosen.has(value));

function toggle(filter, value) {
  if (!filter.chosen.delete(value)) filter.chosen.add(value);
  refresh();
}

function setUpFilters() {
  const layers = maps.flatMap((map) => map.layers);
  layers.sort((left, right) => byAmount(left.total[state.measure], right.total[state.measure]));
  for (const filter of filters) {
    const values = [...new Set(layers.flatMap(filter.valuesOf))];
    if (filter.inOrder) values.sort(new Intl.Collator("en", { numeric: true }).compare);
    for (const value of values) {
      const parts = [element("span", {}, value), element("span", { class: "amount" })];
      filter.options.set(value, element("button", { class: "row", title: value, click: () => toggle(filter, value) }, parts));
    }
    const group = { id: `filter-${filter.id}`, class: "list", role: "group", "aria-label": filter.title };
    if (values.length) byId("filters").append(element("h2", {}, filter.title), element("div", group, [...filter.options.values()]));
  }
  byId("clear").addEventListener("click", () => {
    filters.forEach((filter) => filter.chosen.clear());
    refresh();
  });
}

/** Each option tells what it would show, given the other groups' choices. */
function refreshFilters() {
  for (const filter of filters) {
    const amounts = new Map();
    for (const layer of data.layers.filter((layer) => filters.every((other) => other === filter || passes(layer, other)))) {
      new Set(filter.valuesOf(layer)).forEach((value) => amounts.set(value, (amounts.get(value) ?? 0) + layer.total[state.measure]));
    }
    const greatest = [...amounts.values()].reduce((most, amount) => Math.max(most, amount || 0), 1);
    for (const [value, option] of filter.options) {
      option.setAttribute("aria-pressed", filter.chosen.has(value));
      option.lastChild.textContent = amounts.has(value) ? short(amounts.get(value), state.measure) : "";
      option.style.setProperty("--share", (amounts.get(value) || 0) / greatest);
    }
  }
  byId("clear").disabled = filters.every((filter) => !filter.chosen.size);
}
