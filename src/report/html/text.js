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
