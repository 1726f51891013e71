// The phases, each source's circuits in the chosen one, and the simulated delays.

const SOURCES_ON_A_PAGE = 64;
const MOST_PEERS_IN_A_SLOT = 8;

function addPhases({ network, reasons, warnings, guesses }) {
  const row = (phase) => [
    filterButton("phase", String(phase.number), {}, `Phase ${phase.number}`),
    phase.place && placeLink(phase.place),
    ...[phase.degree, phase.flows].map(grouped),
    ...[phase.circuits, phase.slots].map((count) => phase.mark + grouped(count)),
  ];
  const listed = table("Phases", ["Phase", "Starts at", "Degree", "Connections", "Circuits", "Slots"], phases.map(row));
  const turn = (id, label) => element("button", { id, click: (event) => go({ from: Number(event.target.value) }) }, label);
  const pager = element("div", { class: "toolbar" }, element("h3", { id: "circuits-title" }), turn("earlier-sources", "Earlier"), turn("later-sources", "Later"));
  const circuits = element("div", { id: "circuits" }, pager, element("div", { id: "circuits-table" }));
  const remarks = [bullets("muted", reasons.map((reason) => prose(reason))), warnings.map(findingNotice), guessNotice(guesses)];
  addPanel("phases", "Phases", "", paragraph("muted mono", network), listed, circuits, remarks);
}

/** With one phase chosen, lists each source's destinations by slot: a page of them, from the chosen cell's source on. */
const drawCircuits = memo(
  () => [state.filters.phase?.length === 1 && phases[state.filters.phase[0] - 1], state.from ?? (state.cell && (axis()?.ranks[state.cell.row] ?? state.cell.row)) ?? 0],
  (phase, from) => {
    if (!data.plan || (byId("circuits").hidden = !phase)) return;
    const sources = (phase.sources ??= phase.source.filter((source, flow) => source !== phase.source[flow - 1]));
    const start = Math.max(0, Math.min(sources.filter((source) => source < from).length, sources.length - SOURCES_ON_A_PAGE));
    const page = [...sources.subarray(start, start + SOURCES_ON_A_PAGE)];
    const slots = phase.count.reduce((most, slot) => Math.max(most, slot), 0);
    const row = (source) => {
      const peers = Array.from({ length: slots + 1 }, () => []);
      for (let flow = firstFrom(phase, source); phase.source[flow] === source; flow++) peers.at(phase.count[flow] - 1).push(String(phase.destination[flow]));
      return [String(source), ...peers.map((ranks) => someOf(ranks.slice(0, MOST_PEERS_IN_A_SLOT), ranks.length))];
    };
    const hidden = sources.length - page.length;
    byId("circuits-title").textContent = hidden
      ? `${page.length} of the phase's ${grouped(sources.length)} sources; ${grouped(hidden)} are on other pages`
      : `All of the phase's ${counted(sources.length, "source")}`;
    Object.assign(byId("earlier-sources"), { hidden: !hidden, disabled: start === 0, value: sources[Math.max(0, start - SOURCES_ON_A_PAGE)] });
    Object.assign(byId("later-sources"), { hidden: !hidden, disabled: start === hidden, value: sources[start + SOURCES_ON_A_PAGE] });
    fill(byId("circuits-table"), table("Circuits", ["Source", ...Array.from({ length: slots }, (_, slot) => `Slot ${slot}`), "No circuit"], page.map(row)));
  },
);

function addDelays({ policies, warning, guesses, notes }) {
  const longest = Math.max(...policies.map((delay) => delay.mean_seconds)) || 1;
  const row = (delay) => [
    delay.policy,
    policies.length > 1 && bar(delay.mean_seconds / longest, delay.policy === "planned", guesses.length > 0),
    delay.mean,
    delay.slowest,
    delay.finish,
  ];
  addPanel(
    "delays",
    guesses.length ? "Simulated message delay, from guesses" : "Simulated message delay",
    "",
    warning && findingNotice(warning),
    table("Delays", ["Policy", "", "Mean", "99% within", "Run ends"], policies.map(row)),
    guessNotice(guesses),
    bullets("muted", notes.map((note) => prose(note))),
  );
}
