// Links to a place in the source, a pair on the map or a card, and sentences that hold such links.

/** A click adds `change` to the state. Opened in another tab, the link shows that change alone. */
function link(change, ...children) {
  const click = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(change);
  };
  return element("a", { href: addressOf({ ...INITIAL, ...change }), click }, children);
}

/** With `layer`, that site's explanation stays in view, so that the reader can go on along its path or its causes. */
function placeLink(at, layer = null, label = placeName(at)) {
  return at ? link({ at, site: layer && allLayers.indexOf(layer), panel: "source" }, label) : label;
}

const panelLink = (panel, ...label) => link({ panel }, label);

/** Up to this many ranks across, a single pair is large enough to be seen. */
const PAIR_SPAN = 64;

function pairLink([row, column]) {
  const view = viewAt(row - PAIR_SPAN / 2, column - PAIR_SPAN / 2, PAIR_SPAN);
  const made = link({ order: "rank", view, cell: { row, column, bin: 1 }, panel: "map" }, data.accesses ? `${row} in ${column}` : `${row} → ${column}`);
  return Object.assign(made, { className: "pair" });
}

/** A sentence that sources.rs has cut into text and places. Text between backquotes is code. */
function prose(pieces, layer = null) {
  const marked = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));
  return pieces.map((piece) => (typeof piece === "string" ? marked(piece) : placeLink(piece, layer)));
}

/** A sentence after the place that it is about, if it has one. */
const located = ({ place, message }, layer = null) => [place && [placeLink(place, layer), ": "], prose(message, layer)];

const frameName = (frame) => frame.function + (frame.place ? `:${frame.place.line}` : "");
