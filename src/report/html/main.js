// Starts the report, and brings every part up to date after a choice.

function setUpSwitch(id, key, choices) {
  const buttons = choices.map(([label, value]) => {
    const choose = () => {
      state[key] = value;
      buttons.forEach((button) => button.setAttribute("aria-pressed", button.textContent === label));
      refresh();
    };
    return element("button", { "aria-pressed": state[key] === value, click: choose }, label);
  });
  byId(id).append(...buttons);
}

function refreshTotals() {
  const totals = maps[0].shown.map((layer) => layer.total);
  const [count, remote] = [sumOf(totals, "count"), sumOf(totals, "remote")];
  const figure = (amount, measure) => (Number.isNaN(amount) ? "unknown" : short(amount, measure));
  const figures = [
    [words.ranks, grouped(data.size)],
    [words.many, figure(count, "count")],
    ["bytes", figure(sumOf(totals, "bytes"), "bytes")],
    data.accesses && ["remote", Number.isNaN(count) ? "unknown" : `${Number(((100 * remote) / (count || 1)).toPrecision(3))}%`],
    data.plan && [data.plan.phases.length === 1 ? "phase" : "phases", grouped(data.plan.phases.length)],
  ];
  const entry = ([name, value]) => element("div", { id: `total-${name}` }, element("dt", {}, name), element("dd", {}, value));
  byId("totals").replaceChildren(...figures.filter(Boolean).map(entry));
}

function refresh() {
  showLayers((layer) => filters.every((filter) => passes(layer, filter)));
  refreshTotals();
  refreshFilters();
  refreshLines();
  refreshPhases();
}

async function start() {
  document.title = `${data.title} – mpiweave`;
  byId("title").textContent = data.title;
  byId("subtitle").textContent = data.subtitle;
  await unpack(data.packed, [...maps.flatMap((map) => map.layers), ...(data.plan?.phases ?? [])]);
  const isKnown = (measure) => data.layers.every((layer) => !Number.isNaN(layer.total[measure]));
  if (isKnown("count") && !isKnown("bytes")) state.measure = "count";
  setUpSwitch("measures", "measure", [["Bytes", "bytes"], [data.accesses ? "Accesses" : "Messages", "count"]]);
  setUpSwitch("scales", "logarithmic", [["Log", true], ["Linear", false]]);
  setUpMaps();
  setUpFilters();
  setUpPanels();
  refresh();
  drawMaps();
  byId("cell-lines").firstChild?.click();
}

/* exported started */
const started = start().catch((error) => {
  Object.assign(byId("failure"), { hidden: false, textContent: `This browser cannot show the report: ${error}` });
  throw error;
});
