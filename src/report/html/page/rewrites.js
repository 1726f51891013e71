// The diff that `rewrite` would propose, with each transformation beside the lines that it changes.

const MOST_DIFF_LINES = 20000;

/** The hunks of one file's diff, each with the `first` and `last` line that it covers of the original. */
function hunksOf(diff) {
  const hunk = (text) => {
    const [head, ...lines] = text.replace(/\n$/, "").split("\n");
    const [first, count] = head.match(/\d+/g).map(Number);
    return { first, last: first + count - 1, lines, changes: [] };
  };
  return diff.split(/(?<=\n)(?=@@ -)/).slice(1).map(hunk);
}

/** Each line that the original has too is numbered, and the first number is a link. */
function hunkText({ first, lines }, file, name) {
  let next = first;
  const row = (text, index) => {
    const number = /^[ -]/.test(text) ? String(next++) : "";
    const label = index === 0 && number ? placeLink({ file, line: first }, null, number) : element("span", {}, number);
    return element("div", { class: { "+": "added", "-": "removed" }[text[0]] ?? "" }, Object.assign(label, { className: "number" }), text);
  };
  return scrolling("code", `A change to ${name}`, lines.map(row));
}

function changeText({ pass, title, places, gain }) {
  const calls = paragraph("", badge("note", pass), " ", someOf(places.slice(0, 4).map((place) => placeLink(place)), places.length));
  return element("div", { class: "change" }, calls, paragraph("", prose(title)), gain && paragraph("gain", `Estimated gain: ${gain.text}`));
}

function fileDiff({ name, file, diff }, changes) {
  const hunks = hunksOf(diff);
  if (file === null) return element("details", {}, element("summary", {}, "A new file, ", code(name)), hunks.map((hunk) => hunkText(hunk, file, name)));
  for (const change of changes.filter(({ places }) => places[0].file === file)) {
    const { line } = change.places[0];
    const distance = ({ first, last }) => Math.max(first - line, line - last, 0);
    hunks.reduce((nearest, hunk) => (distance(hunk) < distance(nearest) ? hunk : nearest)).changes.push(change);
  }
  const beside = (hunk) => (hunk.changes.length ? hunk.changes.map(changeText) : paragraph("muted", placeLink({ file, line: Math.max(1, hunk.first) }), " goes with the other changes."));
  return hunks.map((hunk) => element("div", { class: "hunk" }, element("div", {}, beside(hunk)), hunkText(hunk, file, name)));
}

function addRewrites({ files, changes }) {
  let room = MOST_DIFF_LINES;
  const fitting = files.filter(({ diff }) => (room -= diff.split("\n").length) >= 0);
  const rest = fitting.length < files.length && paragraph("muted", `The diffs of ${counted(files.length - fitting.length, "more file")} are too long for this page.`);
  const advice = files.length
    ? [code("mpiweave rewrite --in-place"), " makes these changes, and ", code("--explain"), " says why other calls stay."]
    : ["No pass would change the source. ", code("mpiweave rewrite --explain"), " gives the reason for each call."];
  addPanel("rewrites", "Proposed rewrites", files.length ? "wide" : "", paragraph("muted", advice), fitting.map((file) => fileDiff(file, changes)), rest);
}

/** Blocks that announce circuits have no gain of their own, and are part of the step about circuits. */
function stepForRewrites() {
  const gains = data.rewrites?.changes.filter(({ pass }) => pass !== "reconfig").map(({ gain }) => gain?.seconds ?? NaN) ?? [];
  const seconds = gains.reduce((sum, gain) => sum + gain, 0);
  const worth = seconds > 0 ? `The estimated gain is ${duration(seconds)} in the run.` : "No result changes.";
  return gains.length > 0 && step(["Apply ", panelLink("rewrites", counted(gains.length, "rewrite")), "."], worth);
}
