// The filters. Choices within a group add up, and groups narrow one another.

const labelOf = (filter, value) => (filter.prefix ?? "") + value;
const isChosen = (id, value) => Boolean(state.filters[id]?.includes(value));
const chosenFilters = () => FILTERS.flatMap((filter) => (state.filters[filter.id] ?? []).map((value) => [filter, value]));

function toggle(id, value) {
  const others = (state.filters[id] ?? []).filter((chosen) => chosen !== value);
  go({ filters: { ...state.filters, [id]: isChosen(id, value) ? others : [...others, value] } });
}

/** Any part of the page may have one of these. They all show whether their value is chosen. */
function filterButton(id, value, attributes, ...children) {
  const marks = { "data-filter": id, "data-value": value, "aria-pressed": isChosen(id, value) };
  return element("button", { ...attributes, ...marks, click: () => toggle(id, value) }, children);
}

/** The filters in words, for a picture that has left the page. */
function filterSentence() {
  const groups = FILTERS.filter(({ id }) => state.filters[id]?.length);
  return groups.length ? `Only ${groups.map(({ id, title }) => `${title.toLowerCase()} ${state.filters[id].join(" or ")}`).join("; ")}` : "No filter";
}

/** The total of the layers that have each value. */
function amountsOf(filter, layers, measure) {
  const amounts = new Map();
  for (const layer of layers) new Set(filter.valuesOf(layer)).forEach((value) => amounts.set(value, (amounts.get(value) ?? 0) + layer.total[measure]));
  return amounts;
}

function setUpFilters() {
  const group = (filter) => {
    const amounts = amountsOf(filter, allLayers, INITIAL.measure);
    const values = [...filter.values].sort((left, right) => (filter.id === "phase" ? left - right : byAmount(amounts.get(left), amounts.get(right))));
    const option = (value) => filterButton(filter.id, value, { class: "row", title: value }, element("span", {}, labelOf(filter, value)), element("span", { class: "amount" }));
    const list = element("div", { id: `filter-${filter.id}`, class: "list", role: "group", "aria-label": filter.title }, values.map(option));
    return element("details", {}, element("summary", {}, filter.title), list);
  };
  fill(byId("filters"), FILTERS.filter(({ values }) => values.size).map(group));
  // The groups are open where they have a column of their own.
  const narrow = matchMedia("(max-width: 1279px)");
  const fold = () => [...byId("filters").children].forEach((details) => (details.open = !narrow.matches));
  narrow.addEventListener("change", fold);
  fold();
}

/** Each option tells what it would show, given the other groups' choices. */
function drawAmounts(filter) {
  const amounts = amountsOf(filter, data.layers.filter((layer) => FILTERS.every((other) => other === filter || passes(layer, other))), state.measure);
  const greatest = [...amounts.values()].reduce((most, amount) => Math.max(most, amount || 0), 1);
  for (const option of byId(`filter-${filter.id}`)?.children ?? []) {
    const { value } = option.dataset;
    option.lastChild.textContent = amounts.has(value) ? short(amounts.get(value), state.measure) : "";
    option.style.setProperty("--part", (amounts.get(value) || 0) / greatest);
  }
}

const drawFilters = memo(
  () => [state.filters, state.measure],
  () => {
    FILTERS.forEach(drawAmounts);
    for (const button of document.querySelectorAll("[data-filter]")) {
      button.setAttribute("aria-pressed", isChosen(button.dataset.filter, button.dataset.value));
    }
    // These buttons go when they are pressed, so the focus needs another place.
    const removing = (act) => () => {
      act();
      byId("map").focus({ preventScroll: true });
    };
    const chip = ([filter, value]) =>
      element("button", { "aria-label": `Remove the filter ${labelOf(filter, value)}`, click: removing(() => toggle(filter.id, value)) }, `${labelOf(filter, value)} ×`);
    const chips = chosenFilters().map(chip);
    fill(byId("chosen-filters"), chips, chips.length > 0 && element("button", { id: "clear", click: removing(() => go({ filters: {} })) }, "Clear filters"));
  },
);
