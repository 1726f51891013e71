// Elements and numbers. Whatever comes from the user's files enters the page as a text node, never as markup.

const byId = (id) => document.getElementById(id);

const isPresent = (part) => part !== null && part !== undefined && part !== false;

/** Children may be nested in arrays, and any that is null, undefined or false is left out. */
function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  children.flat(Infinity).filter(isPresent).forEach((child) => fragment.append(child));
  parent.replaceChildren(fragment);
  return parent;
}

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else made.setAttribute(name, value);
  }
  return fill(made, children);
}

const paragraph = (kind, ...children) => element("p", { class: kind }, children);
const code = (text) => element("code", {}, text);
const badge = (tone, text) => element("span", { class: `badge ${tone}` }, text);
const notice = (tone, ...children) => element("div", { class: `notice ${tone}` }, children);
const bullets = (kind, items) => element("ul", { class: kind }, items.map((item) => element("li", {}, item)));
const joined = (parts, separator) => parts.flatMap((part, index) => (index ? [separator, part] : [part]));

/** A box whose content may scroll, which the keyboard must then be able to reach. */
const scrolling = (kind, label, ...children) => element("div", { class: `scroll ${kind}`, tabindex: 0, role: "group", "aria-label": label }, children);

function table(label, headings, rows) {
  const heads = headings.map((heading) => element(heading ? "th" : "td", {}, heading));
  const line = (cells) => element("tr", {}, cells.map((cell) => element("td", {}, cell)));
  return scrolling("", label, element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, rows.map(line))));
}

const SYNTAX = {
  comment: /\/\/.*|\/\*[^]*?(?:\*\/|$)/,
  literal: /"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|\b\d[\w.]*/,
  mpi: /\bMPI_\w+(?=\s*\()/,
  keyword: /#[ \t]*\w+|\b(?:break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|int|long|return|short|sizeof|static|struct|switch|typedef|union|unsigned|void|while)\b/,
};

/** Each line of C as pieces of text, with the key of `SYNTAX` that a piece matches, if any. */
function piecesByLine(source) {
  const kinds = [null, ...Object.keys(SYNTAX)];
  const lines = [[]];
  source.split(new RegExp(Object.values(SYNTAX).map((pattern) => `(${pattern.source})`).join("|"))).forEach((piece, index) => {
    piece?.split("\n").forEach((text, part) => {
      if (part) lines.push([]);
      if (text) lines.at(-1).push([text, kinds[index % kinds.length]]);
    });
  });
  return lines;
}

const grouped = (number) => number.toLocaleString("en-US");

/** To three figures. An unknown amount is NaN, so that any sum with it is unknown too. */
function short(amount, measure) {
  if (Number.isNaN(amount)) return "?";
  const units = measure === "bytes" ? [" B", " kB", " MB", " GB", " TB", " PB", " EB"] : ["", "k", "M", "G", "T", "P", "E"];
  let unit = 0;
  for (; amount >= 999.5 && unit + 1 < units.length; unit++) amount /= 1000;
  return Number(amount.toPrecision(3)) + units[unit];
}

function exactly(amount, one, many) {
  if (Number.isNaN(amount)) return `an unknown number of ${many}`;
  return `${amount > Number.MAX_SAFE_INTEGER ? "about " : ""}${grouped(amount)} ${amount === 1 ? one : many}`;
}

const counted = (count, noun) => exactly(count, noun, `${noun}s`);

/** The first items, and how many of `count` are left out. */
const someOf = (items, count) => [joined(items, ", "), count > items.length && ` and ${grouped(count - items.length)} more`];

/** A part never reads as nothing, or as the whole. */
function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  if (Number.isNaN(part + whole)) return "unknown";
  if (share > 0 && share < 0.1) return "<0.1%";
  return share > 99.9 && share < 100 ? ">99.9%" : `${Number(share.toFixed(1))}%`;
}

function duration(seconds) {
  const [scale, unit] = [[1, "s"], [1e3, "ms"], [1e6, "us"]].find(([scale]) => seconds * scale >= 1) ?? [1e9, "ns"];
  return seconds ? `${Number((seconds * scale).toPrecision(3))} ${unit}` : "0";
}

const clamp = (number, least, most) => Math.max(least, Math.min(most, number));

/** The items under each key, in the order in which the keys first come. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}
