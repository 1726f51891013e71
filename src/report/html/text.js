// Elements and numbers. Whatever comes from the user's files enters the page as a text node, never as markup.

const byId = (id) => document.getElementById(id);

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else made.setAttribute(name, value);
  }
  made.append(...children.flat());
  return made;
}

function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, line("th", headings), rows.map((cells) => line("td", cells)));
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
