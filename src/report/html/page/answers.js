// The first screen: the totals, the verdict of a run, where the bytes go, what is unknown, and what to do next.

const MOST_NAMED_CAUSES = 2;
const MOST_NAMED_LINES = 3;
/** A line that sends less than this share is not named. */
const LEAST_SHARE = 0.05;
const MOST_STEPS = 4;
/** A smaller gain is no reason to change anything. */
const LEAST_GAIN = 1.05;

const totalOf = (layers, measure) => sumOf(layers.map((layer) => layer.total), measure);
const remoteOf = (layers) => layers.filter((layer) => layer.locality !== "local");

const drawTotals = memo(
  () => [shown()],
  (layersBySide) => {
    const figure = (layers, measure) => (Number.isNaN(totalOf(layers, measure)) ? "unknown" : short(totalOf(layers, measure), measure));
    const ofMeasure = (measure) => layersBySide.map((layers, side) => [`${nounOf(measure)} ${sides[side].name}`.trim(), figure(layers, measure)]);
    const [layers] = layersBySide;
    const figures = [
      [data.size === 1 ? words.ranks.slice(0, -1) : words.ranks, grouped(data.size)],
      ...ofMeasure("count"),
      ...ofMeasure("bytes"),
      data.accesses && ["remote", percent(totalOf(remoteOf(layers), "count"), totalOf(layers, "count"))],
      data.plan && [phases.length === 1 ? "phase" : "phases", grouped(phases.length)],
    ];
    const entry = ([name, value]) => element("div", { id: `total-${name.replace(" ", "-")}` }, element("dt", {}, name), element("dd", {}, value));
    fill(byId("totals"), figures.filter(Boolean).map(entry));
  },
);

const drawVerdict = memo(
  () => [differences()],
  (differing) => {
    if (!differing) return;
    const named = differing.source.slice(0, MOST_NAMED_PAIRS).map((source, flow) => pairLink([source, differing.destination[flow]]));
    const scope = chosenFilters().length ? "Under these filters, " : "In all, ";
    const pairs = differing.flows
      ? [counted(differing.flows, "pair"), differing.flows === 1 ? " differs" : " differ", " and ", differing.flows === 1 ? "is" : "are", " marked on the measured map: ", someOf(named, differing.flows)]
      : "no pair differs in a number that is known";
    const content = [element("h2", { class: "lead toned" }, data.measured.outcome), paragraph("", scope, pairs, ". ", panelLink("comparison", "See each line"), ".")];
    Object.assign(fill(byId("verdict"), content), { hidden: false, className: `notice ${data.measured.tone}` });
  },
);

/** The lines with the greatest shares, or the lines whose amounts are unknown, since those may be greater. */
function leadingLines(layers, measure) {
  const noun = `${data.accesses ? "remote " : ""}${nounOf(measure)}`;
  const lineOf = (group) => ({ layer: group[0], total: totalOf(group, measure), known: sumOf(group.map((layer) => layer.known), measure) });
  const lines = [...groupBy(layers, (layer) => placeName(placeOf(layer))).values()].map(lineOf).sort((left, right) => right.known - left.known);
  const name = ({ layer }) => placeLink(placeOf(layer), layer);
  const [open, known, [first]] = [lines.filter((line) => Number.isNaN(line.total)), sumOf(lines, "known"), lines];
  if (!placeOf(first.layer) && lines.length === 1) return paragraph("lead", `In all, ${inFull(first.total, measure)}`);
  const caller = first.layer.path.at(-1)?.function;
  const source = [name(first), caller && [", in ", code(caller)]];
  if (!open.length) {
    const others = lines.slice(1).filter((line) => line.total > 0 && line.total >= known * LEAST_SHARE);
    const shares = others.slice(0, MOST_NAMED_LINES).map((line) => [name(line), ` (${percent(line.total, known)})`]);
    return [paragraph("lead", `${percent(first.total, known)} of the ${noun} come from `, source), others.length > 0 && paragraph("", "Then ", someOf(shares, others.length), ".")];
  }
  return [
    paragraph("lead", `An unknown number of ${noun} come from `, someOf(open.slice(0, 2).map(name), open.length)),
    known > 0 && paragraph("", `Of the ${short(known, measure)} that are known, ${percent(first.known, known)} come from `, source, "."),
  ];
}

function heaviestPairs(layers, measure) {
  const { pairs, degree, unknown, ties } = rankPairs(layers, measure);
  const tie = ({ amount, count, named }) => [
    element("dt", {}, Number.isNaN(amount) ? "unknown" : inFull(amount, measure)),
    element("dd", {}, someOf(named.map(pairLink), count)),
  ];
  const reach = data.accesses ? `a processor uses at most ${exactly(degree, "other memory", "other memories")}` : `a rank sends to at most ${counted(degree, "rank")}`;
  const extent = layers.some((layer) => layer.goesAnywhere) ? `${counted(pairs, "known pair")}, and some ranks may send anywhere` : `${counted(pairs, "pair")}; ${reach}`;
  return [paragraph("muted", `${extent}.`, ties.length > 0 && " The heaviest:"), element("dl", { id: "heaviest" }, [unknown, ...ties].filter(({ count }) => count).map(tie))];
}

const drawWhere = memo(
  () => [shown()[0], state.measure],
  (layers, measure) => {
    const remote = remoteOf(layers);
    const nothing = paragraph("lead", data.accesses && layers.length ? "All accesses are local" : "Nothing is sent");
    const heading = `Where the ${nounOf(measure)} go${chosenFilters().length ? ", under these filters" : ""}`;
    fill(byId("where"), element("h2", {}, heading), remote.length ? [leadingLines(remote, measure), heaviestPairs(remote, measure)] : nothing);
  },
);

/** Each origin of an unknown with the layers that it reaches, and first the origin that reaches most. */
function originsIn(layers) {
  const reached = layers.flatMap((layer) => layer.causes.map((index) => ({ cause: data.causes[index], layer })));
  const groups = [...groupBy(reached, ({ cause }) => JSON.stringify(originOf(cause))).values()];
  return groups.map((group) => ({ cause: group[0].cause, layers: group.map(({ layer }) => layer) })).sort((left, right) => right.layers.length - left.layers.length);
}

const drawWhatIsUnknown = memo(
  () => [shown()],
  (layersBySide) => {
    const layers = layersBySide.flat();
    const [origins, open] = [originsIn(layers), layers.filter((layer) => layer.causes.length)];
    const kinds = [["peers", (layer) => layer.goesAnywhere], ["counts", (layer) => Number.isNaN(layer.total.count)], ["sizes", (layer) => Number.isNaN(layer.total.bytes)]];
    const what = new Intl.ListFormat("en-GB").format(kinds.filter(([, isOpen]) => open.some(isOpen)).map(([kind]) => kind));
    const lines = (among) => new Set(among.map((layer) => placeName(placeOf(layer)))).size;
    const content = origins.length
      ? [
          paragraph("lead toned warning", `Some ${what}, at ${lines(open)} of ${counted(lines(layers), "line")}`),
          bullets("", origins.slice(0, MOST_NAMED_CAUSES).map(({ cause, layers }) => located(originOf(cause), layers[0]))),
          paragraph("", panelLink("unknowns", origins.length > MOST_NAMED_CAUSES ? `All ${origins.length} causes` : "The way back to each cause")),
        ]
      : [paragraph("lead toned good", chosenFilters().length ? "Nothing, under these filters" : "Nothing"), paragraph("", data.accesses ? "Every access is counted." : "Every peer, count and size is known.")];
    const rests = data.assumptions.length > 0 && ["The numbers rest on ", panelLink("assumptions", counted(data.assumptions.length, "assumption")), ". "];
    const omitted = data.omissions.length > 0 && ["The report ", panelLink("omissions", `leaves out ${counted(data.omissions.length, "part")}`), "."];
    const checked = data.unchecked && paragraph("checked", code("check"), " ", byId("findings") ? panelLink("findings", checkSummary()) : checkSummary(), ".");
    fill(byId("what-is-unknown"), element("h2", {}, "What is unknown"), content, checked, paragraph("muted", rests, omitted));
  },
);

const step = (deed, ...reason) => [element("b", {}, deed), " ", reason];

function stepForFindings(severity) {
  const [first, ...others] = data.findings.filter((finding) => finding.severity === severity);
  const all = panelLink("findings", counted(others.length + 1, severity));
  const deed = element("span", { class: `toned ${severity}` }, severity === "error" ? "Fix " : "Read ", all, ".");
  return first && step(deed, others.length > 0 && "The first: ", located(first));
}

function stepForUnknowns() {
  const origins = originsIn(data.layers);
  const settled = origins.find(({ cause }) => cause.remedies.length);
  if (settled) return step("Settle an unknown.", "Give ", remediesOf(settled.cause));
  if (!origins.length || data.measured || !data.has_program || data.accesses) return null;
  return step("Measure what is unknown.", "Record a run with ", code("mpiweave trace"), ", and give it as ", code("--trace"), ".");
}

function stepForPlacement() {
  if (!data.placement) return null;
  const { between, mark } = data.placement;
  const fewer = `${mark}${percent(between[0] - between[1], between[0])} fewer bytes`;
  return between[0] > LEAST_GAIN * between[1] && step([panelLink("placement", "Place the ranks"), "."], `${fewer} would pass between nodes.`);
}

function stepForCircuits() {
  const [planned, packet] = ["planned", "packet"].map((policy) => data.delays?.policies.find((delay) => delay.policy === policy));
  if (!planned || !packet || packet.finish_seconds <= LEAST_GAIN * planned.finish_seconds) return null;
  return step(["On an optical network, ", panelLink("phases", "plan circuits"), "."], `The simulated run ends after ${planned.finish}, against ${packet.finish} on packets alone.`);
}

/** The most pressing first. These are about the whole run, whatever is filtered. */
function nextSteps() {
  const isSpread = remoteOf(data.layers).length > 0;
  const steps = [
    stepForFindings("error"),
    data.measured?.tone === "error" && step([panelLink("comparison", "Find what differs"), "."], "The run and the prediction need the same source, flags, arguments and input."),
    stepForUnknowns(),
    stepForFindings("warning"),
    data.accesses && isSpread && step("Try other layouts.", code("mpiweave decompose --suggest"), " ranks the usual ones."),
    stepForRewrites(),
    stepForPlacement(),
    stepForCircuits(),
    data.lacks_node_size && isSpread && !data.accesses && step("On a cluster, place the ranks.", "With ", code("--ranks-per-node K"), " this report shows the gain."),
  ].filter(Boolean);
  return steps.slice(0, MOST_STEPS);
}

function setUpNextSteps() {
  const steps = nextSteps().map((content) => element("li", {}, content));
  fill(byId("next"), element("h2", {}, "What to do next"), steps.length ? element("ol", {}, steps) : paragraph("lead", "Nothing here calls for a change"));
}

/** The cards never shrink with a filter, so that the controls below them stay under the pointer. */
const holdAnswers = memo(
  () => [shown(), state.measure],
  () => (byId("answers").style.minHeight = `${byId("answers").offsetHeight}px`),
);
