// The cards under the picture: phases, delays, the comparison with a run, the diff, and what the numbers rest on.

const MOST_LISTED_SOURCES = 64;
const MOST_DIFF_LINES = 20000;

function addPanel(id, title, ...content) {
  byId("panels").append(element("section", { id, class: "card" }, element("h2", {}, title), ...content));
}

const bullets = (sentences) => element("ul", { class: "muted" }, sentences.map((sentence) => element("li", {}, sentence)));

function addPhases({ network, phases, reasons }) {
  const row = (phase) => [
    (phase.button = element("button", { click: () => toggle(filters[0], `Phase ${phase.number}`) }, `Phase ${phase.number}`)),
    phase.place ? element("button", { click: () => openPlace(phase.place) }, placeName(phase.place)) : "",
    ...[phase.degree, phase.flows].map(grouped),
    ...[phase.circuits, phase.slots].map((count) => phase.mark + grouped(count)),
  ];
  const listed = table(["", "Starts at", "Degree", "Connections", "Circuits", "Slots"], phases.map(row));
  const circuits = element("div", { id: "circuits", class: "scroll", tabindex: 0 });
  addPanel("phases", "Phases", element("p", { class: "muted mono" }, network), listed, bullets(reasons), circuits);
}

/** With one phase chosen, lists each source's destination by slot, from the selected cell's source on. */
function refreshPhases() {
  const phases = data.plan?.phases ?? [];
  const chosen = phases.filter((phase) => filters[0].chosen.has(`Phase ${phase.number}`));
  phases.forEach((phase) => phase.button.setAttribute("aria-pressed", chosen.includes(phase)));
  byId("circuits")?.replaceChildren();
  if (chosen.length !== 1) return;
  const [phase] = chosen;
  const slots = phase.count.reduce((most, slot) => Math.max(most, slot), 0);
  const rows = new Map();
  for (let flow = firstFrom(phase, state.selected?.row ?? 0); flow < phase.flows; flow++) {
    const source = phase.source[flow];
    if (!rows.has(source) && rows.size === MOST_LISTED_SOURCES) break;
    if (!rows.has(source)) rows.set(source, Array.from({ length: slots + 1 }, () => []));
    rows.get(source).at(phase.count[flow] - 1).push(phase.destination[flow]);
  }
  const listed = (ranks) => ranks.slice(0, 8).join(", ") + (ranks.length > 8 ? ` and ${ranks.length - 8} more` : "");
  const headings = ["Source", ...Array.from({ length: slots }, (_, slot) => `Slot ${slot}`), "No circuit"];
  byId("circuits").append(table(headings, [...rows].map(([source, lists]) => [String(source), ...lists.map(listed)])));
}

function addDelays(delays) {
  const longest = Math.max(...delays.map((delay) => delay.seconds)) || 1;
  const bar = (delay) => element("div", { class: `bar ${delay.policy}`, style: `--share: ${delay.seconds / longest}` });
  const rows = delays.map((delay) => [delay.policy, bar(delay), delay.mean, delay.slowest, delay.finish]);
  addPanel("delays", "Simulated message delay", table(["Policy", "", "Mean", "99th percentile", "Run ends"], rows), bullets(data.delay_notes));
}

function addComparison({ outcome, comparison }) {
  addPanel("comparison", outcome, element("div", { class: "code scroll", tabindex: 0 }, comparison));
}

function addDiff(diff) {
  const lines = diff.trimEnd().split("\n");
  const kindOf = (line) => (/^(\+\+\+|---|@@) /.test(line) ? "hunk" : ({ "+": "added", "-": "removed" }[line[0]] ?? ""));
  const shown = lines.slice(0, MOST_DIFF_LINES).map((line) => element("div", { class: kindOf(line) }, line));
  const rest = lines.length > MOST_DIFF_LINES ? [`${lines.length - MOST_DIFF_LINES} more lines are left to \`mpiweave rewrite\`.`] : [];
  const body = diff ? element("div", { class: "code", tabindex: 0 }, shown) : element("p", { class: "muted" }, "No pass would change the source.");
  addPanel("diff", "Proposed rewrite", body, bullets(rest));
}

function setUpPanels() {
  if (data.plan) addPhases(data.plan);
  if (data.delays.length) addDelays(data.delays);
  if (data.measured) addComparison(data.measured);
  if (data.diff !== null) addDiff(data.diff);
  if (data.findings.length) addPanel("findings", "Findings", bullets(data.findings));
  if (data.assumptions.length) addPanel("assumptions", "What the numbers rest on", bullets(data.assumptions));
}
