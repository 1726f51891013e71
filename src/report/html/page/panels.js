// The cards under the map: findings, unknowns, the comparison with a run, placement, and what the numbers rest on.

const MOST_DIFFERENCES = 200;

function addPanel(id, title, kind, ...content) {
  byId("panels").append(element("section", { id, class: `card ${kind}`, tabindex: -1 }, element("h2", {}, title), content));
}

const bar = (part, isOurs, isGuessed) => element("div", { class: `bar${isOurs ? " ours" : ""}${isGuessed ? " guessed" : ""}`, style: `--part: ${part}` });

/** The sentence that explains the mark of a guess, above its causes. */
function guessNotice([sentence, ...causes]) {
  const folded = element("details", {}, element("summary", { class: "muted" }, "Causes and advice"), bullets("", causes.map((cause) => prose(cause))));
  return sentence && notice("warning", paragraph("", prose(sentence)), causes.length > 0 && folded);
}

function findingText({ severity, rule, notes }, message) {
  return [paragraph("", element("b", { class: "toned" }, severity, rule && ` [${rule}]`), " ", message), notes.map((note) => paragraph("muted", prose(note)))];
}

const findingNotice = (finding) => notice(finding.severity, findingText(finding, located(finding)), finding.related.map((note) => paragraph("muted", located(note))));

/** What `check` has found, in a sentence that never calls a run clean that it could not follow. */
function checkSummary() {
  const found = data.findings.filter((finding) => finding.rule).length;
  const extent = data.unchecked.length ? `, and cannot check ${counted(data.unchecked.length, "place")}` : found ? "" : " in the whole run";
  return `${found ? `has ${counted(found, "finding")}` : "finds no error"}${extent}`;
}

function addFindings() {
  const summary = data.unchecked && paragraph("muted", "With ", counted(data.size, "rank"), ", ", code("mpiweave check"), ` ${checkSummary()}. It takes a list of other rank counts too.`);
  const unchecked = data.unchecked?.length > 0 && element("details", { id: "unchecked" }, element("summary", {}, "What is not checked"), data.unchecked.map(findingNotice));
  addPanel("findings", "Findings", "wide", summary, data.findings.map(findingNotice), unchecked);
}

function addUnknowns() {
  const entry = ({ cause, layers }) => {
    const lines = [...groupBy(layers, (layer) => placeName(placeOf(layer))).values()].map(([layer]) => placeLink(placeOf(layer), layer));
    return explanation(cause, layers[0], paragraph("muted", "It reaches ", someOf(lines.slice(0, 12), lines.length)));
  };
  addPanel("unknowns", "Causes of what is unknown", "wide", originsIn(allLayers).map(entry));
}

function addComparison({ comparison }) {
  const line = (pieces) => element("div", { class: String(pieces[0]).startsWith("MISMATCH") ? "mismatch" : "" }, prose(pieces));
  const parts = element("div", {}, scrolling("code", "Comparison by line", comparison.map(line)), element("div", { id: "differences" }));
  addPanel("comparison", "The run beside the prediction", "wide", parts);
}

/** The pairs that differ by the most bytes. */
const drawDifferences = memo(
  () => [differences()],
  (differing) => {
    if (!differing) return;
    const size = (flow) => Math.abs(differing.bytes[flow] || 0);
    const listed = [...differing.source.keys()].sort((left, right) => size(right) - size(left)).slice(0, MOST_DIFFERENCES);
    const row = (flow) => {
      const cell = { row: differing.source[flow], column: differing.destination[flow], bin: 1 };
      const figures = (measure) => shown().map((layers) => sumOf(sharesOfCell(layers, cell), measure)).map((sum) => (Number.isNaN(sum) ? "?" : grouped(sum)));
      return [pairLink([cell.row, cell.column]), ...figures("count"), ...figures("bytes")];
    };
    const title = listed.length < differing.flows ? `The ${listed.length} of ${counted(differing.flows, "pair")} that differ most` : "Pairs that differ";
    const headings = ["Pair", "Messages predicted", "measured", "Bytes predicted", "measured"];
    fill(byId("differences"), listed.length > 0 && [element("h3", {}, title), table(title, headings, listed.map(row))]);
  },
);

function addPlacement({ headline, between, mark, rows, guesses }) {
  const orders = [["block", "In block order"], ["placed", "As placed"]];
  const share = ([order, label], index) => [link({ order, cell: null, view: INITIAL.view, panel: "map" }, label), bar(between[index] / (Math.max(...between) || 1), index > 0, mark), element("span", {}, rows[0][index + 1])];
  const fewer = between[1] < between[0] ? `${mark}${percent(between[0] - between[1], between[0])} fewer bytes between nodes` : "No fewer bytes between nodes than in block order";
  addPanel(
    "placement",
    "Placement",
    "",
    paragraph("lead", fewer),
    paragraph("muted", headline, " Each link shows the map grouped by node."),
    element("div", { class: "bars" }, orders.map(share)),
    table("Placement", ["Traffic", "Block", "Placed", "Gain"], rows),
    guessNotice(guesses),
    paragraph("muted", code("mpiweave place"), " with the same options writes the launcher's file."),
  );
}

function setUpPanels() {
  if (data.findings.length || data.unchecked?.length) addFindings();
  if (data.measured) addComparison(data.measured);
  if (data.causes.length) addUnknowns();
  if (data.timeline) addTimeline(data.timeline);
  if (data.placement) addPlacement(data.placement);
  if (data.plan) addPhases(data.plan);
  if (data.delays) addDelays(data.delays);
  if (data.rewrites) addRewrites(data.rewrites);
  for (const [id, title] of [["omissions", "Left out"], ["assumptions", "What the numbers rest on"]]) {
    if (data[id].length) addPanel(id, title, "", bullets("muted", data[id].map((sentence) => prose(sentence))));
  }
}
