// The heat maps and their overview: zooming, panning and choosing a cell, by pointer and by keyboard.

const LEAST_CELL_PIXELS = 2.2;
const OVERVIEW_PIXELS = 180;

const maps = (data.measured ? [["Predicted", data.layers], ["Measured", data.measured.layers]] : [["", data.layers]]).map(
  ([heading, layers]) => {
    const label = { role: "application", "aria-label": `${heading} heat map`.trim(), "aria-describedby": "keys" };
    return { heading, layers, shown: layers, canvas: element("canvas", { tabindex: 0, ...label }) };
  },
);
let overview = null;
let frameIsDue = false;

function mapPixels() {
  const across = byId("maps").clientWidth / maps.length - MARGIN.left - MARGIN.right;
  return Math.floor(Math.max(120, Math.min(across, Math.max(420, innerHeight - 310))));
}

const binFor = (span, pixels) => 2 ** Math.max(0, Math.ceil(Math.log2((span * LEAST_CELL_PIXELS) / pixels)));

function cellsIn(layers, { top, left, span }, pixels) {
  const bin = binFor(span, pixels);
  const part = { top: Math.floor(top / bin), left: Math.floor(left / bin), side: Math.ceil(span / bin) + 1, bin };
  return sumCells(layers, state.measure, part);
}

/** Marks the frame's cursor and selection, unless the picture is for saving. */
function drawMaps(withMarks = true) {
  const { view } = state;
  const pixels = mapPixels();
  const wanted = JSON.stringify([view, pixels]);
  for (const map of maps.filter((map) => map.summed !== wanted)) {
    Object.assign(map, { grid: cellsIn(map.shown, view, pixels), summed: wanted });
  }
  const scale = scaleOf(maps.map((map) => map.grid));
  for (const { canvas, grid, heading } of maps) {
    const pen = penFor(canvas, MARGIN.left + pixels + MARGIN.right, MARGIN.top + pixels + MARGIN.bottom);
    pen.translate(MARGIN.left, MARGIN.top);
    paintAxes(pen, view, pixels, heading);
    paintLegend(pen, scale, grid.bin, pixels);
    pen.save();
    pen.beginPath();
    pen.rect(0, 0, pixels, pixels);
    pen.clip();
    paintCells(pen, grid, scale, view, pixels);
    for (const [cell, colour] of [[state.cursor, MUTED], [state.selected, ALERT]].filter(([cell]) => cell && withMarks)) {
      const perRank = pixels / view.span;
      outline(pen, (cell.column - view.left) * perRank - 1, (cell.row - view.top) * perRank - 1, cell.bin * perRank + 1, colour);
    }
    pen.restore();
  }
  drawOverview();
}

function drawOverview() {
  const whole = { top: 0, left: 0, span: data.size };
  overview ??= cellsIn(maps[0].shown, whole, OVERVIEW_PIXELS);
  const pen = penFor(byId("overview"), OVERVIEW_PIXELS, OVERVIEW_PIXELS);
  paintCells(pen, overview, scaleOf([overview]), whole, OVERVIEW_PIXELS);
  const [{ top, left, span }, perRank] = [state.view, OVERVIEW_PIXELS / data.size];
  if (span < data.size) outline(pen, left * perRank, top * perRank, Math.max(3, span * perRank), ALERT);
}

/** Many events may come between two frames, and only the last state is worth drawing. */
function drawSoon() {
  if (frameIsDue) return;
  frameIsDue = true;
  requestAnimationFrame(() => {
    frameIsDue = false;
    drawMaps();
    byId("readout").textContent = state.cursor ? `${cellName(state.cursor)}: ${cellSummary(state.cursor)}` : "";
  });
}

function showLayers(isShown) {
  for (const map of maps) Object.assign(map, { shown: map.layers.filter(isShown), summed: null });
  overview = null;
  drawSoon();
}

function setView(top, left, span) {
  const inside = (corner) => Math.max(0, Math.min(data.size - span, corner));
  state.view = { top: inside(top), left: inside(left), span };
  drawSoon();
}

/** Keeps `fixed`, a point in ranks, where it is on the screen. */
function zoom(factor, fixed = state.cursor ?? state.selected) {
  const { top, left, span } = state.view;
  const next = Math.min(data.size, Math.max(4, span / factor));
  const keep = (corner, at) => (at >= corner && at <= corner + span ? at - ((at - corner) * next) / span : corner + (span - next) / 2);
  setView(keep(top, fixed?.row), keep(left, fixed?.column), next);
}

function cellAt({ row, column }) {
  const bin = binFor(state.view.span, mapPixels());
  const first = (rank) => Math.floor(Math.max(0, Math.min(data.size - 1, rank)) / bin) * bin;
  return { row: first(row), column: first(column), bin };
}

/** The point under the pointer, in ranks. Null over the axes and the legend. */
function pointOf(event) {
  const [x, y] = [(event.offsetX - MARGIN.left) / mapPixels(), (event.offsetY - MARGIN.top) / mapPixels()];
  const { top, left, span } = state.view;
  return x >= 0 && x < 1 && y >= 0 && y < 1 ? { row: top + y * span, column: left + x * span } : null;
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const { top, left, span } = state.view;
  const [down, across] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const cursor = cellAt(state.cursor ?? { row: top, column: left });
  if (down !== undefined && event.shiftKey) {
    setView(top + (down * span) / 4, left + (across * span) / 4, span);
    state.cursor = cellAt({ row: cursor.row + state.view.top - top, column: cursor.column + state.view.left - left });
  } else if (down !== undefined) {
    state.cursor = cellAt({ row: cursor.row + down * cursor.bin, column: cursor.column + across * cursor.bin });
    const follow = (corner, rank) => Math.min(rank, Math.max(corner, rank + cursor.bin - span));
    setView(follow(top, state.cursor.row), follow(left, state.cursor.column), span);
  } else if (["+", "=", "-", "0"].includes(event.key)) {
    zoom({ "-": 0.5, 0: 1 / data.size }[event.key] ?? 2, cursor);
    state.cursor = cellAt(cursor);
  } else if (["Enter", " ", "Escape"].includes(event.key)) {
    select(event.key === "Escape" ? null : cursor);
  } else {
    return;
  }
  event.preventDefault();
}

function listenTo(canvas) {
  let drag = null;
  canvas.addEventListener("keydown", onKey);
  canvas.addEventListener("pointerdown", (event) => {
    drag = { x: event.clientX, y: event.clientY, view: state.view, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (drag && (drag.moved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > 3)) {
      const { top, left, span } = drag.view;
      const ranksPerPixel = span / mapPixels();
      setView(top - (event.clientY - drag.y) * ranksPerPixel, left - (event.clientX - drag.x) * ranksPerPixel, span);
    } else if (pointOf(event)) {
      state.cursor = cellAt(pointOf(event));
      drawSoon();
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) select(pointOf(event) && cellAt(pointOf(event)));
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("wheel", (event) => {
    // Scrolling down over a map that is fully zoomed out scrolls the page.
    if (!pointOf(event) || (event.deltaY > 0 && state.view.span === data.size)) return;
    event.preventDefault();
    zoom(2 ** (-event.deltaY / (event.deltaMode ? 6 : 200)), pointOf(event));
  }, { passive: false });
}

function savePicture() {
  drawMaps(false);
  const { width, height } = maps[0].canvas;
  const sheet = element("canvas", { width: width * maps.length, height });
  maps.forEach(({ canvas }, index) => sheet.getContext("2d").drawImage(canvas, index * width, 0));
  element("a", { href: sheet.toDataURL(), download: "traffic.png" }).click();
  drawSoon();
}

function setUpMaps() {
  byId("maps").append(...maps.map((map) => map.canvas));
  document.querySelector("main").classList.toggle("compared", maps.length > 1);
  maps.forEach((map) => listenTo(map.canvas));
  for (const name of ["pointerdown", "pointermove"]) {
    byId("overview").addEventListener(name, ({ buttons, offsetX, offsetY }) => {
      const corner = (offset) => (offset / OVERVIEW_PIXELS) * data.size - state.view.span / 2;
      if (buttons) setView(corner(offsetY), corner(offsetX), state.view.span);
    });
  }
  byId("zoom-in").addEventListener("click", () => zoom(2));
  byId("zoom-out").addEventListener("click", () => zoom(0.5));
  byId("zoom-all").addEventListener("click", () => setView(0, 0, data.size));
  byId("save").addEventListener("click", savePicture);
  addEventListener("resize", drawSoon);
}
