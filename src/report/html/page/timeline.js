// The time line: for a few ranks, the phase that each is in, and how much of its time it spends in MPI.

const LANE_PIXELS = 30;
/** From Okabe and Ito's set, whose colours differ under any colour blindness. */
const STAGE_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const OTHER_COLOUR = "#8892a6";

/** Without a plan, the calls that take up most of the lanes stand in for phases, in the order in which they come. */
function leadingCalls() {
  const slices = data.timeline.lanes.flatMap((lane) => lane.sites).filter(isPresent);
  const calls = [...groupBy(slices, (site) => site)].map(([site, own]) => ({ site, share: own.length / slices.length }));
  const leading = calls.filter(({ share }) => share >= 0.01).sort((left, right) => right.share - left.share).slice(0, STAGE_COLOURS.length);
  return calls.filter((call) => leading.includes(call)).map(({ site }) => site);
}
const stageCalls = data.timeline && !data.plan ? leadingCalls() : [];

/** From 1. */
const stageOf = ({ phase, site }) => phase ?? stageCalls.indexOf(site) + 1;
const stageColour = (stage) => (stage ? STAGE_COLOURS[(stage - 1) % STAGE_COLOURS.length] : OTHER_COLOUR);

function callName(site) {
  const { operation, path } = data.timeline.sites[site];
  return [operation, path.length > 0 && [" at ", joined(path.slice(-2).map((frame) => placeLink(frame.place, null, frameName(frame))), " › ")]];
}

const sliceAt = (lane, index) => ({ site: lane.sites[index], phase: lane.phases[index], waiting: lane.waiting[index] });

function paintLane(canvas, lane, width) {
  const [pen, perSlice] = [penFor(canvas, width, LANE_PIXELS), width / data.timeline.slices];
  const edge = (index) => Math.round(index * perSlice * density()) / density();
  let runStart = 0;
  lane.sites.forEach((_, index) => {
    const slice = sliceAt(lane, index);
    const strength = !state.filters.phase?.length || isChosen("phase", String(slice.phase)) ? 1 : 0.25;
    pen.fillStyle = stageColour(stageOf(slice));
    for (const [alpha, height] of [[0.22, LANE_PIXELS], [1, (LANE_PIXELS * slice.waiting) / 100]]) {
      pen.globalAlpha = alpha * strength;
      pen.fillRect(edge(index), LANE_PIXELS - height, edge(index + 1) - edge(index), height);
    }
    pen.globalAlpha = 1;
    if (lane.phases[index + 1] === slice.phase) return;
    if (slice.phase && (index - runStart) * perSlice > 24) {
      Object.assign(pen, { fillStyle: theme().card }).fillRect(edge(runStart) + 3, 3, 8 + 6 * String(slice.phase).length, 14);
      write(pen, String(slice.phase), edge(runStart) + 7, 10.5, { colour: theme().ink, weight: 600, size: 10 });
    }
    runStart = index + 1;
  });
}

function laneRow(lane) {
  const { seconds, slices, mark, sites } = data.timeline;
  const indexAt = (event) => clamp(Math.floor((event.offsetX / event.target.clientWidth) * slices), 0, slices - 1);
  const describe = (event) => {
    const index = indexAt(event);
    const { site, phase, waiting } = sliceAt(lane, index);
    const doing = index < lane.sites.length ? [phase && `phase ${phase}, `, `${mark}${waiting}% in MPI`, waiting > 0 && [", most in ", callName(site)]] : "it has ended";
    fill(byId("time-readout"), `Rank ${lane.rank} at ${mark}${duration(((index + 0.5) * seconds) / slices)}: `, doing);
  };
  const share = `${mark}${percent(lane.seconds_in_mpi, lane.seconds)} in MPI`;
  const canvas = element("canvas", { role: "img", "aria-label": `Rank ${lane.rank} spends ${share}`, pointermove: describe, pointerdown: describe });
  const longest = lane.longest !== null && placeOf(sites[lane.longest]);
  return [element("span", {}, `Rank ${lane.rank}`), canvas, element("span", { class: "waiting muted" }, share, longest && [", most at ", placeLink(longest)])];
}

function addTimeline({ lanes, seconds, mark, origin }) {
  const key = (stage) => element("span", { class: "key", style: `background: ${stageColour(stage)}` });
  const keys = data.plan
    ? phases.map(({ number }) => filterButton("phase", String(number), {}, key(number), `Phase ${number}`))
    : stageCalls.map((site, index) => element("span", {}, key(index + 1), callName(site)));
  const ticks = [0, 1, 2, 3, 4].map((quarter) => element("span", {}, (quarter ? mark : "") + duration((quarter * seconds) / 4)));
  addPanel(
    "timeline",
    "Time line",
    "wide",
    paragraph("muted", `${origin} The solid part of a lane is the share of the time that is spent in MPI.`),
    element("div", { class: "toolbar" }, keys),
    element("div", { id: "lanes" }, lanes.map(laneRow), element("div", { id: "time-axis", class: "muted" }, ticks)),
    paragraph("", element("span", { id: "time-readout" }, "Point at a lane to read it.")),
  );
}

const drawTimeline = memo(
  () => [byId("time-axis")?.clientWidth, state.filters, theme()],
  (width) => width && byId("lanes").querySelectorAll("canvas").forEach((canvas, lane) => paintLane(canvas, data.timeline.lanes[lane], width)),
);
