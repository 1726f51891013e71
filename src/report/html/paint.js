// Draws cells, axes and the legend on a canvas.

const MARGIN = { left: 62, top: 48, right: 8, bottom: 64 };
const [INK, MUTED, GROUND, ALERT] = ["#1d2433", "#5b6577", "#f4f5f8", "#d55e00"];
const FONT = "Inter, system-ui, sans-serif";

const SHADES = Array.from({ length: 256 }, (_, level) => {
  const place = (level / 255) * (data.palette.length - 1);
  const stop = Math.min(Math.floor(place), data.palette.length - 2);
  const channel = (index, at) => parseInt(data.palette[index].slice(at, at + 2), 16);
  const mixed = (at) => Math.round(channel(stop, at) + (channel(stop + 1, at) - channel(stop, at)) * (place - stop));
  return `rgb(${[1, 3, 5].map(mixed)})`;
});

/** Stripes mark the unknown, so that it cannot be taken for an amount even in grey. */
function stripes(ground, ink, width) {
  const pen = element("canvas", { width: 6, height: 6 }).getContext("2d");
  pen.fillStyle = ground;
  pen.fillRect(0, 0, 6, 6);
  pen.fillStyle = ink;
  for (let y = 0; y < 6; y++) for (let x = 0; x < width; x++) pen.fillRect((6 + x - y) % 6, y, 1, 1);
  return pen.createPattern(pen.canvas, "repeat");
}
const [UNKNOWN_FILL, POSSIBLE_FILL] = [stripes("#fbd9b5", ALERT, 3), stripes("#fdf1e4", "#eab284", 1)];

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
  if (scale.least < scale.greatest) scale.least = state.logarithmic ? Math.min(scale.least, Math.floor(scale.greatest / 10)) : 0;
  const [height, amount] = state.logarithmic ? [Math.log1p, Math.expm1] : [Number, Number];
  const [low, range] = [height(scale.least), height(scale.greatest) - height(scale.least)];
  scale.shade = (total) => SHADES[range > 0 ? Math.round((255 * (height(total) - low)) / range) : 190];
  scale.amountAt = (share) => Math.round(amount(low + share * range));
  return scale;
}

function penFor(canvas, width, height) {
  const density = Math.max(2, Math.ceil(devicePixelRatio));
  if (canvas.width !== width * density || canvas.height !== height * density) {
    Object.assign(canvas, { width: width * density, height: height * density });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(density, 0, 0, density, 0, 0);
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, width, height);
  return pen;
}

/** Fills a square of `pixels` at the pen's origin with the part of `grid` that is in `view`. */
function paintCells(pen, grid, scale, view, pixels) {
  const edge = (cell, corner) => Math.round(((Math.min(cell * grid.bin, data.size) - corner) * pixels * 2) / view.span) / 2;
  const gap = (grid.bin * pixels) / view.span >= 8 ? 1 : 0;
  pen.fillStyle = GROUND;
  pen.fillRect(0, 0, pixels, pixels);
  for (let row = 0; row < grid.side; row++) {
    const [y, bottom] = [edge(grid.top + row, view.top), edge(grid.top + row + 1, view.top)];
    const fillOf = (column) => {
      const [kind, total] = [grid.states[row * grid.side + column], grid.totals[row * grid.side + column]];
      if (kind !== FILLED) return kind === POSSIBLE && POSSIBLE_FILL;
      return Number.isNaN(total) ? UNKNOWN_FILL : scale.shade(total);
    };
    for (let column = 0, end; column < grid.side; column = end) {
      const fill = fillOf(column);
      for (end = column + 1; !gap && end < grid.side && fillOf(end) === fill; ) end++;
      if (!fill) continue;
      const x = edge(grid.left + column, view.left);
      pen.fillStyle = fill;
      pen.fillRect(x, y, edge(grid.left + end, view.left) - x - gap, bottom - y - gap);
    }
  }
}

function outline(pen, x, y, side, colour) {
  for (const [style, width] of [["#fff", 4], [colour, 2]]) {
    Object.assign(pen, { strokeStyle: style, lineWidth: width });
    pen.strokeRect(x, y, side, side);
  }
}

function write(pen, text, x, y, align, colour = MUTED, weight = 400) {
  Object.assign(pen, { font: `${weight} 11.5px ${FONT}`, textAlign: align, textBaseline: "middle", fillStyle: colour });
  pen.fillText(text, x, y);
}

function paintAxes(pen, view, pixels, heading) {
  const perRank = pixels / view.span;
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((20 + 7 * String(data.size).length) / perRank)));
  const ticks = (corner, draw) => {
    for (let rank = Math.floor(corner / step) * step; rank < corner + view.span; rank += step) {
      const at = (rank + 0.5 - corner) * perRank;
      if (at >= 0 && at <= pixels) draw(String(rank), at);
    }
  };
  ticks(view.left, (rank, x) => write(pen, rank, x, -10, "center"));
  ticks(view.top, (rank, y) => write(pen, rank, -7, y, "right"));
  write(pen, words.columns, pixels / 2, -30, "center", INK, 500);
  write(pen, heading, 0, -30, "left", INK, 700);
  pen.save();
  pen.rotate(-Math.PI / 2);
  write(pen, words.rows, -pixels / 2, 8 - MARGIN.left, "center", INK, 500);
  pen.restore();
}

function caption(bin) {
  const cell = bin === 1 ? "pair" : `block of ${bin} × ${bin}`;
  return `${state.measure === "bytes" ? "bytes" : words.many} per ${cell}, ${state.logarithmic ? "log" : "linear"} scale`;
}

function paintLegend(pen, scale, bin, pixels) {
  const top = pixels + 30;
  const keys = [scale.unknown && [UNKNOWN_FILL, "unknown"], scale.possible && [POSSIBLE_FILL, "may go anywhere"]].filter(Boolean);
  const width = Math.min(340, pixels - (keys.length ? 130 : 0));
  write(pen, caption(bin), 0, top - 12, "left", INK, 500);
  if (scale.least === scale.greatest) {
    pen.fillStyle = scale.shade(scale.least);
    pen.fillRect(0, top, 24, 12);
    write(pen, short(scale.least, state.measure), 30, top + 6, "left");
  } else if (scale.least < scale.greatest) {
    SHADES.forEach((shade, level) => {
      pen.fillStyle = shade;
      pen.fillRect((level * width) / 256, top, width / 256 + 0.5, 12);
    });
    for (const [share, align] of [[0, "left"], [0.5, "center"], [1, "right"]]) {
      write(pen, short(scale.amountAt(share), state.measure), share * width, top + 23, align);
    }
  }
  keys.forEach(([fill, meaning], index) => {
    pen.fillStyle = fill;
    pen.fillRect(width + 14, top + 17 * index, 12, 12);
    write(pen, meaning, width + 31, top + 17 * index + 6, "left");
  });
}
