// Zooming, panning and choosing a cell, by mouse, touch and keyboard.

/** A pointer that has moved no further than this has tapped. */
const TAP_PIXELS = { mouse: 3, touch: 10, pen: 6 };

function pointAt(point, canvas) {
  cursor = point && { row: point.row, column: point.column, canvas };
  drawSoon();
}

const holds = ({ row, column, bin }, point) => point.row >= row && point.row < row + bin && point.column >= column && point.column < column + bin;
const middleOf = ({ row, column, bin }) => ({ row: row + bin / 2, column: column + bin / 2 });

/** The middle of the pair with traffic that is nearest to the middle of a square, or else that middle itself. */
function trafficIn(square) {
  const middle = middleOf(square);
  let [nearest, least] = [middle, Infinity];
  for (const layer of shown().flat().map(onAxes)) {
    for (let flow = firstFrom(layer, square.row), end = firstFrom(layer, square.row + square.bin); flow < end; flow++) {
      const [row, column] = [layer.source[flow] + 0.5, layer.destination[flow] + 0.5];
      const distance = Math.max(Math.abs(row - middle.row), Math.abs(column - middle.column));
      if (distance < least && distance < square.bin / 2 && column < ANYWHERE) [nearest, least] = [{ row, column }, distance];
    }
  }
  return nearest;
}

/** Centres on the cell under the cursor, or the chosen one, and once that fills the view on the traffic in it. */
function zoomBy(factor) {
  const { top, left, span } = state.view;
  const isChosenInView = state.cell && state.cell.row + state.cell.bin > top && state.cell.row < top + span && state.cell.column + state.cell.bin > left && state.cell.column < left + span;
  const pointed = cursor && !(state.cell && holds(state.cell, cursor)) && cellAt(cursor);
  const cell = pointed || (isChosenInView && state.cell);
  const [next, inView] = [clamp(span / factor, LEAST_SPAN, data.size), { row: top, column: left, bin: span }];
  const centre = cell ? (cell.bin <= next && !pointed ? middleOf(cell) : trafficIn(cell)) : factor > 1 ? trafficIn(inView) : middleOf(inView);
  showView(viewAt(centre.row - next / 2, centre.column - next / 2, next));
  pointAt(pointed ? centre : null, cursor?.canvas);
}

/** Where a point of the window is on a map's square, from 0 to 1 down and across. */
function shareOf(canvas, { clientX, clientY }) {
  const box = canvas.getBoundingClientRect();
  return { down: (clientY - box.top - MARGIN.top) / mapPixels, across: (clientX - box.left - MARGIN.left) / mapPixels };
}

const isOnCells = ({ down, across }) => down >= 0 && down < 1 && across >= 0 && across < 1;
const positionOf = ({ down, across }) => ({ row: state.view.top + down * state.view.span, column: state.view.left + across * state.view.span });

/** Shows `span` positions, with `point` at that share of the square. */
function pin(point, { down, across }, wanted) {
  const span = clamp(wanted, LEAST_SPAN, data.size);
  showView(viewAt(point.row - down * span, point.column - across * span, span));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const { top, left, span } = state.view;
  const [down, across] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const here = cellAt(cursor ?? state.cell ?? { row: top, column: left });
  if (down !== undefined && event.shiftKey) {
    showView(viewAt(top + (down * span) / 4, left + (across * span) / 4, span));
    pointAt(cellAt({ row: here.row + state.view.top - top, column: here.column + state.view.left - left }), event.target);
  } else if (down !== undefined) {
    pointAt(cellAt({ row: here.row + down * here.bin, column: here.column + across * here.bin }), event.target);
    const follow = (corner, position) => clamp(corner, position + here.bin - span, position);
    showView(viewAt(follow(top, cursor.row), follow(left, cursor.column), span));
  } else if (["+", "=", "-", "0"].includes(event.key)) {
    zoomBy({ "-": 0.5, 0: 1 / data.size }[event.key] ?? 2);
  } else if (["Enter", " "].includes(event.key)) {
    go({ cell: here });
  } else if (event.key === "Escape") {
    pointAt(null);
    go({ cell: null });
  } else {
    return;
  }
  event.preventDefault();
}

/** One pointer drags and two pinch: either way, the point that was between them stays between them. */
function listenToPointers(canvas) {
  const pointers = new Map();
  let gesture = null;
  const grip = () => {
    const [one, other = one] = pointers.values();
    const between = { clientX: (one.clientX + other.clientX) / 2, clientY: (one.clientY + other.clientY) / 2 };
    return { between, spread: Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1 };
  };
  const takeHold = (isTap) => {
    gesture = pointers.size ? { ...grip(), span: state.view.span, point: positionOf(shareOf(canvas, grip().between)), isTap } : null;
  };
  const release = (event) => pointers.delete(event.pointerId) && takeHold(false);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
    takeHold(pointers.size === 1);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return pointAt(isOnCells(shareOf(canvas, event)) ? positionOf(shareOf(canvas, event)) : null, canvas);
    pointers.set(event.pointerId, event);
    const { between, spread } = grip();
    gesture.isTap &&= Math.hypot(between.clientX - gesture.between.clientX, between.clientY - gesture.between.clientY) <= (TAP_PIXELS[event.pointerType] ?? 3);
    if (gesture.isTap) return;
    pointAt(null);
    pin(gesture.point, shareOf(canvas, between), (gesture.span * gesture.spread) / spread);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (gesture?.isTap) {
      pointAt(isOnCells(shareOf(canvas, gesture.between)) ? gesture.point : null, canvas);
      go({ cell: cursor && cellAt(cursor) });
    }
    release(event);
  });
  canvas.addEventListener("pointercancel", release);
  // A finger leaves as soon as it has tapped, and the numbers are to stay.
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || pointAt(null));
}

function onWheel(event) {
  const share = shareOf(event.target, event);
  // Scrolling down over a map that is fully zoomed out scrolls the page.
  if (!isOnCells(share) || (event.deltaY > 0 && state.view.span === data.size)) return;
  event.preventDefault();
  pin(positionOf(share), share, state.view.span * 2 ** (event.deltaY / (event.deltaMode ? 6 : 200)));
  pointAt(positionOf(share), event.target);
}

function setUpMaps() {
  byId("maps").append(...canvases);
  byId("explorer").classList.toggle("compared", sides.length > 1);
  for (const canvas of canvases) {
    listenToPointers(canvas);
    canvas.addEventListener("keydown", onKey);
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.addEventListener("blur", () => cursor?.canvas === canvas && pointAt(null));
  }
  for (const name of ["pointerdown", "pointermove"]) {
    byId("overview").addEventListener(name, ({ buttons, offsetX, offsetY }) => {
      const corner = (offset) => (offset / OVERVIEW_PIXELS) * data.size - state.view.span / 2;
      if (buttons) showView(viewAt(corner(offsetY), corner(offsetX), state.view.span));
    });
  }
  for (const [id, factor] of [["zoom-in", 2], ["zoom-out", 0.5], ["zoom-all", 1 / data.size]]) {
    byId(id).addEventListener("click", () => zoomBy(factor));
  }
  byId("save").addEventListener("click", savePicture);
}
