// Draws the heat maps, their overview and the numbers of the cell under the cursor, and saves them as a picture.

const LEAST_CELL_PIXELS = 2.2;
const OVERVIEW_PIXELS = 76;
/** Two maps that would be smaller than this side by side are stacked. */
const LEAST_MAP_PIXELS = 280;

const canvases = sides.map(({ name }) =>
  element("canvas", { tabindex: 0, role: "application", "aria-label": `${name} heat map`.trim(), "aria-describedby": "keys" }),
);

/** The point under the pointer or the arrow keys, as `row`, `column` and `canvas`. It is no part of the shared view. */
let cursor = null;

/** The side of a map's square of cells. */
let mapPixels = 0;

function measureMaps() {
  const across = (count) => Math.floor(byId("maps").clientWidth / count - MARGIN.left - MARGIN.right - 1);
  const fitting = across(sides.length) < LEAST_MAP_PIXELS ? across(1) : across(sides.length);
  mapPixels = clamp(fitting, 120, Math.max(420, innerHeight - 280));
}

const binFor = (span, pixels) => 2 ** Math.max(0, Math.ceil(Math.log2((span * LEAST_CELL_PIXELS) / pixels)));

/** The cell that is drawn at a point, at the present zoom. */
function cellAt({ row, column }) {
  const bin = binFor(state.view.span, mapPixels);
  const first = (position) => Math.floor(clamp(position, 0, data.size - 1) / bin) * bin;
  return { row: first(row), column: first(column), bin };
}

/** A cell's corner and side in pixels, from the corner of the map's square. */
function boxOf({ row, column, bin }) {
  const perRank = mapPixels / state.view.span;
  return [(column - state.view.left) * perRank, (row - state.view.top) * perRank, bin * perRank];
}

function cellsIn(layers, { top, left, span }, pixels) {
  const bin = binFor(span, pixels);
  const part = { top: Math.floor(top / bin), left: Math.floor(left / bin), side: Math.ceil(span / bin) + 1, bin };
  return sumCells(layers.map(onAxes), state.measure, part);
}

const grids = memo(
  () => [shown(), state.view, mapPixels, state.measure, axis()],
  (layersBySide, view, pixels) => ({
    amounts: layersBySide.map((layers) => cellsIn(layers, view, pixels)),
    differing: differences()?.flows ? cellsIn([differences()], view, pixels) : null,
  }),
);

/** `marks` are cells to frame, each with its colour. */
function paintMap(canvas, side, marks) {
  const [{ view }, { amounts, differing }, pixels] = [state, grids(), mapPixels];
  const [scale, marksDifferences] = [scaleOf(amounts), differing && sides[side].name === "measured"];
  const pen = penFor(canvas, MARGIN.left + pixels + MARGIN.right, MARGIN.top + pixels + MARGIN.bottom);
  pen.translate(MARGIN.left, MARGIN.top);
  write(pen, sides[side].name.replace(/^./, (first) => first.toUpperCase()), pixels / 2, -48, { align: "center", colour: theme().ink, weight: 700, size: 13 });
  paintAxes(pen, view, pixels);
  paintLegend(pen, scale, amounts[side].bin, pixels, marksDifferences);
  const within = (border, paint) => {
    pen.save();
    pen.beginPath();
    pen.rect(-border, -border, pixels + 2 * border, pixels + 2 * border);
    pen.clip();
    paint();
    pen.restore();
  };
  within(0, () => {
    paintCells(pen, amounts[side], scale, view, pixels);
    if (marksDifferences) paintDifferences(pen, differing, view, pixels);
    if (state.order !== "rank") paintNodes(pen, view, pixels);
  });
  within(3, () => marks.forEach(([cell, colour]) => cell && outline(pen, ...boxOf(cell), colour)));
}

const drawMaps = memo(
  () => [grids(), state.scale, state.order, state.cell, cursor, theme()],
  () => canvases.forEach((canvas, side) => paintMap(canvas, side, [[cursor && cellAt(cursor), theme().muted], [state.cell, theme().stripe]])),
);

const overviewGrid = memo(() => [shown()[0], state.measure, axis()], (layers) => cellsIn(layers, INITIAL.view, 2 * OVERVIEW_PIXELS));

const drawOverview = memo(
  () => [grids(), state.scale, theme()],
  () => {
    const [{ top, left, span }, perRank] = [state.view, OVERVIEW_PIXELS / data.size];
    const pen = penFor(byId("overview"), OVERVIEW_PIXELS, OVERVIEW_PIXELS);
    if (!byId("map").classList.toggle("zoomed", span < data.size)) return;
    paintCells(pen, overviewGrid(), scaleOf([overviewGrid()]), INITIAL.view, OVERVIEW_PIXELS);
    outline(pen, left * perRank, top * perRank, span * perRank, theme().stripe);
  },
);

function cellName(cell) {
  const range = (first, unit) => {
    const ends = [first, Math.min(first + cell.bin, data.size) - 1].map((position) => Math.floor(position / unit));
    return [...new Set(ends)].join("–");
  };
  const nodes = state.order !== "rank" && [cell.row, cell.column].map((first) => range(first, data.placement.per_node)).join(" → ");
  if (cell.bin > 1 && axis()) return `${cell.bin} × ${cell.bin} pairs of node ${nodes}`;
  const [row, column] = pairOf(cell) ?? [range(cell.row, 1), range(cell.column, 1)];
  return (data.accesses ? `Processor ${row}, memory ${column}` : `Rank ${row} → ${column}`) + (nodes ? ` (node ${nodes})` : "");
}

/** A phrase for each side. */
function cellTotals(cell) {
  const phrase = (layers, side) => {
    const parts = sharesOfCell(layers.map(onAxes), cell);
    const totals = ["count", "bytes"].map((measure) => inFull(sumOf(parts, measure), measure)).join(", ");
    const localities = [...new Set(parts.map(({ layer }) => layer.locality))].filter(Boolean).join(" and ");
    return `${sides[side].name} ${parts.length ? totals : "nothing"}${localities && `, ${localities}`}`.trim();
  };
  return shown().map(phrase);
}

/** Stands above the cursor's cell, where neither a pointer nor a finger hides it. */
function placeTip(tip) {
  const [x, y, side] = boxOf(cellAt(cursor));
  const [left, top] = [cursor.canvas.offsetLeft + MARGIN.left, cursor.canvas.offsetTop + MARGIN.top];
  const middle = left + clamp(x + side / 2, 0, mapPixels);
  tip.style.left = `${clamp(middle - tip.offsetWidth / 2, 0, byId("maps").clientWidth - tip.offsetWidth)}px`;
  tip.style.top = `${top + clamp(y, 0, mapPixels) - tip.offsetHeight - 12}px`;
}

const drawReadout = memo(
  () => [grids(), state.order, state.cell, cursor],
  () => {
    const [cell, tip] = [cursor ? cellAt(cursor) : state.cell, byId("tip")];
    const [name, ...totals] = cell ? [cellName(cell), ...cellTotals(cell)] : [];
    byId("readout").textContent = cell ? `${name}: ${totals.join("; ")}` : "";
    Object.assign(tip, { hidden: !cursor, textContent: [name, ...totals].join("\n") });
    if (cursor) placeTip(tip);
  },
);

/** The text in lines that are at most `width` long, if its words are. */
function wrapped(pen, text, width) {
  const lines = [];
  for (const word of text.split(" ")) {
    if (lines.length && pen.measureText(`${lines.at(-1)} ${word}`).width <= width) lines.push(`${lines.pop()} ${word}`);
    else lines.push(word);
  }
  return lines;
}

/** The picture leaves the page, so it says itself what it shows. */
function savePicture() {
  const maps = sides.map(() => element("canvas"));
  maps.forEach((canvas, side) => paintMap(canvas, side, []));
  const [width, height] = [maps[0].width / density(), maps[0].height / density()];
  const [sheet, border, lineHeight] = [element("canvas"), 12, 18];
  const ruler = Object.assign(sheet.getContext("2d"), { font: `700 13px ${FONT}` });
  const grouping = { block: ", by node in block order", placed: ", by node as placed" }[state.order] ?? "";
  const caption = [`${data.title}, on ${grouped(data.size)} ${words.ranks}${grouping}`, data.subtitle, filterSentence()];
  const lines = caption.flatMap((text, index) => wrapped(ruler, text, width * maps.length - 2 * border).map((line) => [line, index === 0]));
  const top = 2 * border + lines.length * lineHeight;
  const pen = penFor(sheet, width * maps.length, top + height);
  lines.forEach(([line, isTitle], index) => write(pen, line, border, border + (index + 0.5) * lineHeight, isTitle ? { colour: theme().ink, weight: 700, size: 13 } : {}));
  maps.forEach((canvas, side) => pen.drawImage(canvas, side * width, top, width, height));
  element("a", { href: sheet.toDataURL(), download: `${data.title.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80)}-traffic.png` }).click();
}
