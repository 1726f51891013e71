// Starts the report, and draws every part from the state.

const SWITCHES = [
  ["measures", "measure", { bytes: "Bytes", count: data.accesses ? "Accesses" : "Messages" }],
  ["scales", "scale", { log: "Log", linear: "Linear" }],
  ["orders", "order", data.placement ? { rank: "Ranks", block: "Block nodes", placed: "Placed nodes" } : {}],
];

function setUpSwitches() {
  for (const [id, key, labels] of SWITCHES) {
    // A cell is a place on the axes, which means other ranks in another order.
    const button = ([value, label]) => element("button", { value, click: () => go({ [key]: value, ...(key === "order" && { cell: null }) }) }, label);
    fill(byId(id), Object.entries(labels).map(button)).hidden = !Object.keys(labels).length;
  }
  byId("all-lines").addEventListener("click", () => {
    go({ cell: null });
    byId("cell-lines").firstChild?.focus();
  });
}

function drawSwitches() {
  for (const [id, key] of SWITCHES) {
    for (const button of byId(id).children) button.setAttribute("aria-pressed", button.value === state[key]);
  }
}

/** Only the width counts, since a phone's height changes as it scrolls. */
const fitToWidth = memo(
  () => [byId("maps").clientWidth],
  () => {
    byId("answers").style.minHeight = "";
    measureMaps();
  },
);

/** Each of these does nothing unless what it shows has changed. */
const PARTS = [
  fitToWidth, drawTotals, drawVerdict, drawWhere, drawWhatIsUnknown, holdAnswers, drawSwitches, drawFilters, drawMaps, drawOverview,
  drawReadout, drawLines, markOpenedLine, drawSite, drawFormulas, drawSource, drawDifferences, drawTimeline, drawCircuits,
];

let dueFrame = 0;

function draw() {
  cancelAnimationFrame(dueFrame);
  dueFrame = 0;
  PARTS.forEach((part) => part());
}

/** Many events may come between two frames, and only the last state is worth drawing. */
function drawSoon() {
  dueFrame ||= requestAnimationFrame(draw);
}

async function start() {
  document.title = `${data.title} – mpiweave`;
  byId("title").textContent = data.title;
  byId("subtitle").textContent = data.subtitle;
  await unpack(data.packed, [...allLayers, ...phases]);
  const isKnown = (measure) => !Number.isNaN(totalOf(data.layers, measure));
  if (isKnown("count") && !isKnown("bytes")) INITIAL.measure = "count";
  setUpSwitches();
  setUpMaps();
  setUpFilters();
  setUpPanels();
  setUpNextSteps();
  followAddress();
  addEventListener("popstate", followAddress);
  matchMedia(DARK_MODE).addEventListener("change", drawSoon);
  addEventListener("resize", draw);
}

/* exported started */
const started = start().catch((error) => {
  Object.assign(byId("failure"), { hidden: false, textContent: `This browser cannot show the report: ${error}` });
  throw error;
});
