// The source around one line, with the call path, the causes and the formulas of the opened site.

/** The source shows this many lines on each side of the one opened. */
const SOURCE_REACH = 1000;
/** Five lines stand above it. */
const PIXELS_ABOVE = 90;

const originOf = (cause) => cause.steps.at(-1);
const remediesOf = (cause) => joined(cause.remedies.map((remedy) => element("code", { class: "remedy" }, remedy)), " or ");

/** The origin of an unknown and the advice, above the steps that lead from the site to that origin. */
function explanation(cause, layer, ...more) {
  const steps = element("ol", {}, cause.steps.map((step) => element("li", {}, located(step, layer))));
  return notice(
    "warning",
    paragraph("origin", element("b", { class: "toned" }, "Unknown:"), " ", located(originOf(cause), layer)),
    cause.remedies.length > 0 && paragraph("advice", "To settle it, give ", remediesOf(cause)),
    more,
    cause.steps.length > 1 && element("details", {}, element("summary", { class: "muted" }, `The ${cause.steps.length} steps back to there`), steps),
  );
}

const drawSite = memo(
  () => [openedLayer()],
  (layer) => {
    const path = layer?.path.map((frame) => placeLink(frame.place, layer, frameName(frame)));
    fill(byId("site"), layer && [paragraph("call-path muted", joined([...path, deedOf(layer)], " › ")), layer.causes.map((cause) => explanation(data.causes[cause], layer))]);
  },
);

const drawFormulas = memo(
  () => [openedLayer()],
  (layer) => {
    if ((byId("connections").hidden = !layer?.connections.length)) return;
    const formula = (line) => paragraph(/^(where|for) /.test(line[0]) ? "where" : "", prose(line, layer));
    const formulas = Object.assign(scrolling("mono", "Formulas", layer.connections.map(formula)), { id: "formulas" });
    const title = data.accesses ? "The transfers for " : "Who sends how much to whom at ";
    fill(byId("connections"), element("h2", {}, title, placeName(placeOf(layer)), layer.phase && `, in phase ${layer.phase}`), formulas);
  },
);

/** The findings about a file, and their notes about other lines, as `place`, `tone` and `content`. */
function remarksIn(file) {
  const remarks = [...data.findings, ...(data.unchecked ?? [])].flatMap((finding) => [
    { place: finding.place, tone: finding.severity, content: findingText(finding, prose(finding.message)) },
    ...finding.related.map(({ place, message }) => ({ place, tone: "note", content: [prose(message), " (see ", placeLink(finding.place), ")"] })),
  ]);
  return groupBy(remarks.filter(({ place }) => place?.file === file), ({ place }) => place.line);
}

function sourceRows({ file, line }, lines) {
  const senders = new Set(allLayers.map(placeOf).filter((place) => place?.file === file).map((place) => place.line));
  const [first, last, remarks] = [Math.max(1, line - SOURCE_REACH), Math.min(lines.length, line + SOURCE_REACH), remarksIn(file)];
  const row = (pieces, index) => {
    const number = first + index;
    const label = senders.has(number) ? placeLink({ file, line: number }, null, String(number)) : element("span", {}, String(number));
    const kinds = [senders.has(number) && "sends", number === line && "current"].filter(Boolean).join(" ");
    const coloured = pieces.map(([text, kind]) => (kind ? element("span", { class: kind }, text) : text));
    return [element("div", { class: kinds }, Object.assign(label, { className: "number" }), coloured), remarks.get(number)?.map(({ tone, content }) => notice(tone, content))];
  };
  const further = (to, label) => to >= 1 && to <= lines.length && element("div", {}, placeLink({ file, line: to }, null, label));
  return [further(first - 1, "Earlier lines"), lines.slice(first - 1, last).map(row), further(last + 1, "Later lines")];
}

const drawSource = memo(
  () => [state.at ?? (openedLayer() && placeOf(openedLayer()))],
  (place) => {
    const [box, file] = [byId("source-text"), data.files[place?.file]];
    const lines = file?.text && (file.lines ??= piecesByLine(file.text));
    byId("source-title").textContent = place ? placeName(place) + (lines ? "" : ", whose text is not in this report") : "No source line";
    box.hidden = !lines;
    const current = fill(box, lines && sourceRows(place, lines)).querySelector(".current");
    box.scrollTo(0, current ? current.offsetTop - PIXELS_ABOVE : 0);
  },
);
