// Draws cells, axes and the legend on a canvas, in the colours of the reader's light or dark mode.

const hasKeys = Boolean(data.measured) || data.causes.length > 0;
const MARGIN = { left: 30 + 7 * String(data.size - 1).length, top: data.measured ? 60 : 40, right: 12, bottom: hasKeys ? 80 : 60 };
const FONT = "Inter, system-ui, sans-serif";

function shadesOf(palette) {
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (palette.length - 1);
    const stop = Math.min(Math.floor(place), palette.length - 2);
    const channel = (index, at) => parseInt(palette[index].slice(at, at + 2), 16);
    const mixed = (at) => Math.round(channel(stop, at) + (channel(stop + 1, at) - channel(stop, at)) * (place - stop));
    return `rgb(${[1, 3, 5].map(mixed)})`;
  });
}

/** Stripes mark the unknown, so that it cannot be taken for an amount even in grey. */
function stripes(ground, ink, width) {
  const pen = element("canvas", { width: 6, height: 6 }).getContext("2d");
  pen.fillStyle = ground;
  pen.fillRect(0, 0, 6, 6);
  pen.fillStyle = ink;
  for (let y = 0; y < 6; y++) for (let x = 0; x < width; x++) pen.fillRect((6 + x - y) % 6, y, 1, 1);
  return pen.createPattern(pen.canvas, "repeat");
}

const DARK_MODE = "(prefers-color-scheme: dark)";

const theme = memo(
  () => [matchMedia(DARK_MODE).matches],
  (isDark) => {
    const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
    return {
      ...Object.fromEntries(["card", "ground", "ink", "muted", "stripe", "differs"].map((name) => [name, colour(name)])),
      // More always stands out more from the ground, so in the dark the scale runs the other way.
      shades: shadesOf(isDark ? [...data.palette.slice(0, -2).reverse(), "#ffffd9"] : data.palette),
      unknown: stripes(colour("warm-wash"), colour("stripe"), 3),
      possible: stripes(colour("warm-wash"), colour("pale-stripe"), 1),
    };
  },
);

/** One scale for all the grids, so that a prediction and a measurement can be compared by colour. */
function scaleOf(grids) {
  const scale = { least: Infinity, greatest: -Infinity, unknown: false, possible: false };
  for (const { totals, states } of grids) {
    for (let cell = 0; cell < states.length; cell++) {
      if (states[cell] === POSSIBLE) scale.possible = true;
      if (states[cell] !== FILLED) continue;
      if (Number.isNaN(totals[cell])) scale.unknown = true;
      if (totals[cell] < scale.least) scale.least = totals[cell];
      if (totals[cell] > scale.greatest) scale.greatest = totals[cell];
    }
  }
  // Amounts that hardly differ must not get the two ends of the palette.
  if (scale.least < scale.greatest) scale.least = state.scale === "log" ? Math.min(scale.least, Math.floor(scale.greatest / 10)) : 0;
  const [height, amount] = state.scale === "log" ? [Math.log1p, Math.expm1] : [Number, Number];
  const [low, range] = [height(scale.least), height(scale.greatest) - height(scale.least)];
  const { shades } = theme();
  scale.shade = (total) => shades[range > 0 ? Math.round((255 * (height(total) - low)) / range) : 190];
  scale.amountAt = (share) => Math.round(amount(low + share * range));
  return scale;
}

const density = () => Math.max(2, Math.ceil(devicePixelRatio));

function penFor(canvas, width, height) {
  if (canvas.width !== width * density() || canvas.height !== height * density()) {
    Object.assign(canvas, { width: width * density(), height: height * density() });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(density(), 0, 0, density(), 0, 0);
  pen.fillStyle = theme().card;
  pen.fillRect(0, 0, width, height);
  return pen;
}

/** Where a cell of `grid` starts, in half pixels, along an axis whose view starts at `corner`. */
const edgesOf = (grid, view, pixels) => (cell, corner) => Math.round(((Math.min(cell * grid.bin, data.size) - corner) * pixels * 2) / view.span) / 2;

/** Fills a square of `pixels` at the pen's origin with the part of `grid` that is in `view`. */
function paintCells(pen, grid, scale, view, pixels) {
  const [edge, { ground, unknown, possible }] = [edgesOf(grid, view, pixels), theme()];
  const gap = (grid.bin * pixels) / view.span >= 7 ? 1 : 0;
  pen.fillStyle = ground;
  pen.fillRect(0, 0, pixels, pixels);
  for (let row = 0; row < grid.side; row++) {
    const [y, bottom] = [edge(grid.top + row, view.top), edge(grid.top + row + 1, view.top)];
    const fillOf = (column) => {
      const [kind, total] = [grid.states[row * grid.side + column], grid.totals[row * grid.side + column]];
      if (kind !== FILLED) return kind === POSSIBLE && possible;
      return Number.isNaN(total) ? unknown : scale.shade(total);
    };
    for (let column = 0, end; column < grid.side; column = end) {
      const colour = fillOf(column);
      for (end = column + 1; !gap && end < grid.side && fillOf(end) === colour; ) end++;
      if (!colour) continue;
      const x = edge(grid.left + column, view.left);
      pen.fillStyle = colour;
      pen.fillRect(x, y, edge(grid.left + end, view.left) - x - gap, bottom - y - gap);
    }
  }
}

/** A cell that differs loses its upper corner to another colour, or all of itself if it is too small for that. */
function paintDifference(pen, x, y, side) {
  pen.fillStyle = theme().differs;
  if (side < 5) return pen.fillRect(x, y, side, side);
  const reach = Math.min(side, 24);
  pen.beginPath();
  [[x, y], [x + reach, y], [x, y + reach]].forEach((corner) => pen.lineTo(...corner));
  pen.fill();
}

function paintDifferences(pen, grid, view, pixels) {
  const edge = edgesOf(grid, view, pixels);
  grid.states.forEach((kind, cell) => {
    const [row, column] = [grid.top + Math.floor(cell / grid.side), grid.left + (cell % grid.side)];
    if (kind) paintDifference(pen, edge(column, view.left), edge(row, view.top), (grid.bin * pixels) / view.span);
  });
}

/** What lies inside a square stays within one node. */
function paintNodes(pen, view, pixels) {
  const [perRank, { per_node }] = [pixels / view.span, data.placement];
  if (per_node * perRank < 4) return;
  Object.assign(pen, { strokeStyle: theme().stripe, lineWidth: 1 });
  for (let first = Math.floor(view.top / per_node) * per_node; first < view.top + view.span; first += per_node) {
    const side = Math.min(per_node, data.size - first) * perRank;
    pen.strokeRect((first - view.left) * perRank, (first - view.top) * perRank, side, side);
  }
}

/** A frame around a square, which stays large enough to be found. */
function outline(pen, x, y, side, colour) {
  const grown = Math.max(1, (7 - side) / 2);
  for (const [strokeStyle, lineWidth] of [[theme().card, 4], [colour, 2]]) {
    Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(x - grown, y - grown, side + 2 * grown, side + 2 * grown);
  }
}

/** Gives the width of the text. */
function write(pen, text, x, y, { align = "left", colour = theme().muted, weight = 400, size = 11.5 } = {}) {
  Object.assign(pen, { font: `${weight} ${size}px ${FONT}`, textAlign: align, textBaseline: "middle", fillStyle: colour });
  pen.fillText(text, x, y);
  return pen.measureText(text).width;
}

function paintAxes(pen, view, pixels) {
  const isByNode = state.order !== "rank";
  const unit = isByNode ? data.placement.per_node : 1;
  const perUnit = (pixels * unit) / view.span;
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((18 + 7 * String(data.size).length) / perUnit)));
  const ticks = (corner, draw) => {
    for (let number = Math.floor(corner / unit / step) * step; number * unit < corner + view.span; number += step) {
      const at = (number + 0.5 - corner / unit) * perUnit;
      if (at >= 0 && at <= pixels) draw(String(number), at);
    }
  };
  ticks(view.left, (number, x) => write(pen, number, x, -9, { align: "center" }));
  ticks(view.top, (number, y) => write(pen, number, -7, y, { align: "right" }));
  const [rows, columns] = [words.rows, words.columns].map((name) => (isByNode ? `${name}, by node` : name));
  const style = { align: "center", colour: theme().ink, weight: 500 };
  write(pen, columns, pixels / 2, -28, style);
  pen.save();
  pen.rotate(-Math.PI / 2);
  write(pen, rows, -pixels / 2, 9 - MARGIN.left, style);
  pen.restore();
}

function paintLegend(pen, scale, bin, pixels, marksDifferences) {
  const [top, width, { shades, ink, unknown, possible }] = [pixels + 28, Math.min(320, pixels), theme()];
  write(pen, `${nounOf(state.measure)} per ${bin === 1 ? "pair" : `${bin} × ${bin} pairs`}, ${state.scale} scale`, 0, top - 11, { colour: ink, weight: 500 });
  const swatch = (colour, x, y, across = 11) => Object.assign(pen, { fillStyle: colour }).fillRect(x, y, across, 11);
  const hasAmounts = scale.least <= scale.greatest;
  if (scale.least === scale.greatest) {
    swatch(scale.shade(scale.least), 0, top, 24);
    write(pen, short(scale.least, state.measure), 30, top + 6);
  } else if (hasAmounts) {
    shades.forEach((shade, level) => swatch(shade, (level * width) / 256, top, width / 256 + 0.5));
    for (const [share, align] of [[0, "left"], [0.5, "center"], [1, "right"]]) {
      write(pen, short(scale.amountAt(share), state.measure), share * width, top + 21, { align });
    }
  }
  const keys = [
    scale.unknown && ["unknown", (x, y) => swatch(unknown, x, y)],
    scale.possible && ["possible", (x, y) => swatch(possible, x, y)],
    marksDifferences && ["differs", (x, y) => paintDifference(pen, x, y, 11)],
  ];
  let x = 0;
  for (const [meaning, paint] of keys.filter(Boolean)) {
    const y = hasAmounts ? top + 35 : top;
    paint(x, y);
    x += 28 + write(pen, meaning, x + 16, y + 6);
  }
}
