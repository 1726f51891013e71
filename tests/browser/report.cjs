// Reads the reports that tests/cli/report.rs has written to the working folder, and any that `$REPORTS` lists.

const assert = require("node:assert/strict");
const path = require("node:path");
const { test } = require("node:test");
const { DESKTOP, PHONE, Reader, launch } = require("./reader.cjs");

const CURRENT = "#source-text .current";

/** What must work in the report of any MPI program: zoom, a cell's lines, the source, the overview, panning and a filter. */
async function walkThrough(reader, name) {
  await reader.open(name);
  await reader.screenshot(path.parse(name).name);
  const view = () => reader.value("state.view");
  const size = (await view()).span;
  const pair = await reader.value("((it) => [it.source[it.flows >> 1], it.destination[it.flows >> 1]])(openedLayer())");
  while ((await view()).span > Math.max(4, Math.min(16, size / 2))) await reader.magnify(await reader.pointOf(...pair));
  await reader.choose(...pair);
  await reader.reads("#cell-title", `Rank ${pair[0]} → ${pair[1]}`);
  await reader.reads(CURRENT, /MPI_/);

  await reader.click("#overview");
  const centred = await view();
  assert.ok(Math.abs(centred.top + centred.span / 2 - size / 2) <= size / 30, "the overview centres the view");
  const [x, y] = await reader.middle("#maps canvas");
  await reader.drag([x, y], [x - 60, y]);
  const dragged = await view();
  assert.ok(size <= 4 || (dragged.left > centred.left && Math.abs(dragged.top - centred.top) < 0.1), "dragging pans");
  await reader.click("#zoom-all");
  assert.deepEqual(await view(), { top: 0, left: 0, span: size });

  await reader.filter("line");
  const line = await reader.text("#filter-line [aria-pressed=true] :first-child");
  assert.deepEqual(await reader.value("[...new Set(shown()[0].map((layer) => placeName(placeOf(layer))))]"), [line]);
  await reader.click("#clear");
  await reader.reads("#filters [aria-pressed=true]", "");
}

/** These run in Firefox too. */
const MAIN_PATHS = {
  async "a cell or a filter brings its own line and formula"(reader) {
    await reader.open("syn");
    await reader.choose(32, 0);
    await reader.reads("#readout", "Rank 32 → 0: 1 message, 8 bytes");
    await reader.reads(CURRENT, /MPI_Reduce/);
    await reader.choose(0, 16);
    await reader.reads(CURRENT, /MPI_Isend/);
    await reader.reads("#cell-lines small", /^phase 2, slot \d · main:79 › exchange:52\|phase 3, slot \d · main:83/);
    await reader.reads("#formulas", /lower\[1\].*lower\[2\]/);
    await reader.filter("phase", "Phase 3");
    await reader.reads("#site .call-path", /^main:83/);
    await reader.reads("#formulas", /lower\[0\].*lower\[2\]/);
    await reader.choose(0, 4);
    await reader.reads("#cell-note", "nothing");
    assert.deepEqual(await reader.value("[byId('source-text').hidden, byId('connections').hidden]"), [true, true]);
  },

  async "the first screen names the heaviest pairs, the unknown and the next step"(reader) {
    await reader.open("syn");
    assert.ok(await reader.isInWindow("#answers"));
    await reader.reads("#where .lead", ">99.9% of the bytes come from main.c:52, in exchange");
    // Of the 384 pairs of neighbours, 42 also carry the reduction's 8 bytes: 32 along X, 8 along Y and 2 along Z.
    await reader.reads("#heaviest > *", "5,242,888 bytes|1 → 0, 3 → 2, 4 → 0 and 39 more|5,242,880 bytes|0 → 1, 0 → 3, 0 → 4 and 339 more");
    await reader.reads("#what-is-unknown .lead", "Nothing");
    await reader.reads("#next li", /plan circuits.*against 644 ms.*--ranks-per-node/);
    await reader.click("#heaviest a", "4 → 0");
    await reader.reads("#cell-title", "Rank 4 → 0");
    await reader.filter("kind", "collective");
    await reader.reads("#heaviest > *", "8 bytes|1 → 0, 2 → 0, 3 → 2 and 60 more");
  },

  async "causes, call paths and findings lead to their lines"(reader) {
    const leads = async (selector, text, title, line) => {
      await reader.click(selector, text);
      await reader.reads("#source-title", title);
      await reader.reads(CURRENT, line);
      assert.ok(await reader.isInWindow(CURRENT), `${title} is in view`);
    };
    await reader.open("unknown");
    await reader.reads("#what-is-unknown .lead", "Some peers, counts and sizes, at 2 of 3 lines");
    await leads("#what-is-unknown li a", "migrate.c:8", "migrate.c:8", /MPI_Wtime/);
    await reader.reads("#site .advice", /--assume \S*migrate.c:8:lucky=N/);
    assert.ok(await reader.value("[...document.querySelectorAll('#site, #site *')].every((it) => getComputedStyle(it).overflowY === 'visible')"), "no advice is cut off");
    await leads("#site .call-path a", "main:15", "main.c:15", /migrate\(count_leaving/);
    await leads("#site .origin a", "", "migrate.c:8", /MPI_Wtime/);
    await leads("#findings a", "main.c:8", "main.c:8", /draw_picture/);
    await reader.reads(`${CURRENT} + .warning`, /draw_picture is defined in none of the files/);
    await leads("#unknowns .origin a", "main.c:17", "main.c:17", /time\(NULL\)/);
    await leads("#source-text a.number", "20", "main.c:20", /MPI_Send/);
    await reader.reads("#site .notice", "");
  },

  async "the view survives a reload, and Back undoes a step"(reader) {
    await reader.open("syn");
    await reader.click("#measures button", "Messages");
    await reader.filter("phase", "Phase 2");
    await reader.choose(0, 16);
    await reader.click("#zoom-in");
    await reader.click("#site a", "main:79");
    const look = async () => [await reader.texts("#cell-title, #source-title, #site, [aria-pressed=true], #totals"), await reader.value("state.view")];
    const before = await look();
    await reader.reload();
    assert.deepEqual(await look(), before);
    assert.equal(await reader.value("location.hash"), "#phase=2&measure=count&view=0,0.5,32&cell=0,16&site=1&at=main.c:79&panel=source");
    await reader.value("new Promise((done) => (addEventListener('popstate', () => done()), history.back()))");
    await reader.reads("#source-title", "main.c:52");

    await reader.open("syn", "#phase=9&view=x&cell=64,0&site=-1&at=other.c:3&order=placed&from=1e9&panel=data&measure=%");
    assert.equal(await reader.value("addressOf(state)"), "#");
  },

  async "a decomposition tells local from remote, and a read has its slot"(reader) {
    await reader.open("shift");
    await reader.choose(0, 1);
    await reader.reads("#cell-lines button", /^main.c:29 remote read a\[i \+ 2\]2phase \d, slot \d from 1 to 0/);
    await reader.choose(2, 2);
    await reader.reads("#cell-note", /local$/);
    assert.doesNotMatch(await reader.text("#cell-lines"), /slot|remote/);

    await reader.open("jacobi");
    await reader.screenshot("jacobi");
    const rows = await reader.texts("#cell-lines button > :first-child");
    assert.deepEqual(rows.slice(0, 4).sort(), ["u[i + 1][j]", "u[i - 1][j]", "u[i][j + 1]", "u[i][j - 1]"].map((name) => `main.c:26 remote read ${name}`));
    assert.equal(new Set(rows).size, rows.length, "no two rows read alike");
    await reader.filter("locality", "local");
    assert.equal(await reader.pattern(6), "#..... .#.... ..#... ...#.. ....#. .....#");
    await reader.reads("#total-remote dd", "0%");
  },

  async "a run's verdict comes first, and what differs is marked and linked"(reader) {
    await reader.open("compared");
    await reader.screenshot("compared");
    assert.ok(await reader.isInWindow("#verdict"));
    await reader.reads("#verdict > *", /^The run contradicts the prediction\|In all, 12 pairs differ/);
    await reader.reads("#total-bytes-predicted dd, #total-bytes-measured dd", "6.24 MB|6.29 MB");
    const isMarked = async (row, column) => {
      const [[x, y], [left, top, side]] = [await reader.value("[MARGIN.left, MARGIN.top]"), await reader.value(`boxOf({ row: ${row}, column: ${column}, bin: 1 })`)];
      return (await reader.coloursIn([x + left + 2, y + top + 2, side / 2, 2], 1)).includes(await reader.value("theme().differs"));
    };
    assert.deepEqual([await isMarked(0, 1), await isMarked(0, 3)], [true, false]);
    await reader.click("#verdict a", "0 → 1");
    await reader.reads("#readout", "Rank 0 → 1: predicted 8 messages, 520,000 bytes; measured 8 messages, 524,288 bytes");
    await reader.click("#comparison .mismatch a", "main.c:79");
    await reader.reads(CURRENT, /exchange\(Y, Z/);
    await reader.filter("kind", "collective");
    await reader.reads("#verdict p", /no pair differs/);
    assert.equal(await isMarked(1, 0), false);

    await reader.open("agreeing");
    await reader.reads("#verdict.good h2", "The run agrees with the prediction");
  },

  "64,000 ranks can be explored": (reader) => walkThrough(reader, "large"),

  async "unknowns are striped, and text stays text"(reader) {
    await reader.open("markup");
    await reader.click("#measures button", "Bytes");
    assert.equal(await reader.pattern(3), ".#. #.. ###");
    const shades = [await reader.colours(0, 1), await reader.colours(2, 0), await reader.colours(1, 0)];
    assert.deepEqual(shades.map((colours) => colours.length > 1), [true, true, false]);
    await reader.reads("#title, #total-bytes dd", "<img src=x onerror=alert(1)>&amp;.c|unknown");
    await reader.reads(CURRENT, /<\/script><script>window.broken = 1<\/script><!-- \/\*DATA\*\/ \$& \u2028$/);
    await reader.click("#site .origin a");
    await reader.reload();
    await reader.reads("#source-title", "<img src=x onerror=alert(1)>&amp;.c:3");
    assert.deepEqual(await reader.value("[document.images.length, document.scripts.length, window.broken ?? 0]"), [0, 2, 0]);
  },
};

const OTHER_PATHS = {
  async "an error that check finds is the first step, and stands at its line"(reader) {
    await reader.open("heat");
    await reader.screenshot("heat");
    await reader.reads("#next li:first-child", /^Fix 1 error. heat.c:54: /);
    await reader.click("#next a", "heat.c:54");
    await reader.reads(`${CURRENT}, ${CURRENT} + .error`, /MPI_Gather.*\|error \[buffer-overrun\]/);
    await reader.click("#findings a", "heat.c:50");
    await reader.reads(`${CURRENT}, ${CURRENT} + .note`, /hottest\[256\].*\|2048 bytes/);
    await reader.open("syn");
    await reader.reads("#what-is-unknown .checked", "check finds no error in the whole run.");
    await reader.open("unknown");
    await reader.reads("#what-is-unknown .checked", /cannot check \d+ place/);
    await reader.open("large");
    await reader.reads("#what-is-unknown .checked, #omissions li", /^the report leaves out the search for errors/);
  },

  async "a rewrite's gain stands beside its diff"(reader) {
    await reader.open("heat");
    await reader.reads("#next li", /Apply 1 rewrite. The estimated gain is [\d.]+ us in the run/);
    await reader.reads(".hunk:has(.change) .gain", /^Estimated gain: about .* each time, .* in the run$/);
    await reader.reads(".hunk:has(.change) .added", /MPI_Irecv/);
    await reader.click(".change a");
    await reader.reads(CURRENT, /MPI_Sendrecv/);
  },

  async "delays from guesses say so, with the simulation's warning"(reader) {
    await reader.open("unknown");
    await reader.screenshot("unknown");
    await reader.reads("#delays h2", /from guesses/);
    assert.deepEqual(new Set((await reader.texts("#delays td:nth-child(n + 3)")).map((figure) => figure[0])), new Set("~"));
    await reader.reads("#delays .notice", /gave up \d+ of its waits.*an unknown size counts as 65536 bytes/);
    await reader.reads("#lanes .waiting", /^~/);
    await reader.open("syn");
    assert.doesNotMatch(await reader.text("#delays, #timeline"), /~|guess/);
  },

  async "zooming keeps the chosen cell in view, and the readout current"(reader) {
    await reader.open("large");
    await reader.choose(30000, 30000);
    const [name, cell] = [await reader.text("#cell-title"), await reader.value("state.cell")];
    const size = async () => (await reader.value("boxOf(state.cell)"))[2];
    const small = await size();
    if (reader.screen.hasTouch) for (let times = 0; times < 5; times++) await reader.click("#zoom-in");
    else await reader.press("+ + + + +");
    const [[x, y, side], pixels] = [await reader.value("boxOf(state.cell)"), await reader.value("mapPixels")];
    assert.ok(side === 32 * small && Math.min(x, y) >= 0 && Math.max(x, y) + side <= pixels, "the cell is whole, and larger");
    const inside = await reader.value(`[MARGIN.left + ${x} + 4, MARGIN.top + ${y} + 4, ${side} - 8, ${side} - 8]`);
    assert.ok((await reader.coloursIn(inside)).length > 1, "its traffic is drawn");
    await reader.reads("#readout", new RegExp(`^${name}: `));
    if (reader.screen.hasTouch) return;
    await reader.magnify(await reader.pointOf(cell.row, cell.column));
    const [first, last] = (await reader.text("#readout")).match(/\d+/g).map(Number);
    assert.equal(last - first + 1, await reader.value("grids().amounts[0].bin"));
    assert.ok(Math.abs(first - cell.row) <= cell.bin / 8);
  },

  async "a phase's circuits are all listed, or the rest counted"(reader) {
    await reader.open("syn");
    await reader.click("#phases button", "Phase 2");
    await reader.reads("#circuits-title", "All of the phase's 64 sources");
    assert.deepEqual((await reader.texts("#circuits tbody tr:nth-child(2) td")).sort(), ["", "1", "13", "17", "49", "5"]);
    await reader.open("large", "#phase=1");
    await reader.reads("#circuits-title", "64 of the phase's 64,000 sources; 63,936 are on other pages");
    await reader.click("#later-sources");
    await reader.reads("#circuits tbody tr:first-child td:first-child", "64");
  },

  async "two maps fit any width, and the numbers stand beside the pointer"(reader) {
    await reader.open("compared");
    for (const width of reader.screen.hasTouch ? [375] : [1100, 1440]) {
      await reader.page.setViewport({ ...reader.screen, width });
      await reader.value("new Promise(requestAnimationFrame)");
      await reader.fitsTheWidth();
      const [one, other] = await reader.value("canvases.map((canvas) => canvas.getBoundingClientRect().toJSON())");
      assert.equal(other.top >= one.bottom, width < 1440, `whether the maps stack at ${width}`);
      const [x, y] = await reader.pointOf(1, 3);
      await reader.clickAt([x, y]);
      await reader.reads("#tip", /^Rank 1 → 3\npredicted 8 messages.*\nmeasured 8 messages/);
      const tip = await reader.box("#tip");
      assert.ok((await reader.isInWindow("#tip")) && tip.left <= x && x <= tip.right && tip.bottom < y && y < tip.bottom + 90);
    }
  },

  async "the keyboard reaches a cell's lines, and focus shows on a pressed button"(reader) {
    await reader.open("syn");
    await reader.value("byId('map').focus()");
    await reader.press("Tab");
    const ring = `((it, style = getComputedStyle(it)) =>
      [it.textContent, it.ariaPressed, style.outlineStyle, parseInt(style.outlineOffset) > 0, style.outlineColor !== style.backgroundColor])(document.activeElement)`;
    assert.deepEqual(await reader.value(ring), ["Bytes", "true", "solid", true, true]);
    // Two measures, two scales, three zoom buttons and Save come before the map.
    await reader.press("Tab Enter Tab Tab Tab Tab Tab Tab Tab ArrowDown ArrowRight ArrowRight Enter");
    await reader.reads("#readout", "Rank 1 → 2: 80 messages, 5,242,880 bytes");
    await reader.reads("#cell-lines .amount", "40|40");
    await reader.press("Tab Tab Tab Enter");
    await reader.reads("#site .call-path", /^main:83/);
  },

  async "filters by function and section part an image's rows from its columns"(reader) {
    await reader.open("transform");
    await reader.filter("function", "transform_row");
    assert.equal(await reader.pattern(4), "#... .#.. ..#. ...#");
    await reader.click("#chosen-filters button", "transform_row");
    await reader.filter("section", "column pass");
    assert.equal(await reader.pattern(4), "#### #### #### ####");
    await reader.reads("#total-remote dd", "75%");
    await reader.filter("kind", "write");
    await reader.choose(1, 2);
    await reader.reads("#cell-note", "64 accesses, 256 bytes, remote");
    await reader.reads(CURRENT, /image\[k\]\[j\] = line\[k\]/);
  },

  async "the map by node holds what placement keeps inside the nodes"(reader) {
    await reader.open("placed");
    await reader.screenshot("placed");
    // Planes of an 8x8x8 torus cut a third of the links, and boxes of 4x4x4 a quarter.
    await reader.reads("#placement .lead", "25% fewer bytes between nodes");
    await reader.reads("#next li", /Place the ranks. 25% fewer/);
    for (const [label, inside] of [["In block order", 2 / 3], ["As placed", 3 / 4]]) {
      await reader.click("#placement a", label);
      const totals = await reader.value("[...sumCells(shown()[0].map(onAxes), 'bytes', { top: 0, left: 0, side: 8, bin: 64 }).totals]");
      const sum = (amounts) => amounts.reduce((total, amount) => total + amount);
      assert.equal(sum(totals.filter((_, cell) => cell % 9 === 0)) / sum(totals), inside);
    }
    await reader.open("placed", "#order=placed&view=0,0,16");
    await reader.choose(0, 15);
    const sixteenth = await reader.value("[...data.placement.nodes.keys()].filter((rank) => data.placement.nodes[rank] === 0)[15]");
    await reader.reads("#cell-title", `Rank 0 → ${sixteenth} (node 0 → 0)`);
  },

  async "the time line shows each phase in turn"(reader) {
    await reader.open("syn");
    const { left, width, y } = await reader.box("#lanes canvas", "", "it.scrollIntoView({ block: 'center' })");
    for (const phase of [1, 2, 3]) {
      await reader.clickAt([left + (width * (2 * phase - 1)) / 6, y + 10]);
      await reader.reads("#time-readout", new RegExp(`^Rank 0 at [\\d.]+ ms: phase ${phase}, `));
    }
    await reader.reads("#time-axis :last-child", await reader.text("#delays tbody tr:first-child td:last-child"));
    await reader.click("#lanes a");
    await reader.reads(CURRENT, /MPI_Waitall/);
    await reader.open("traced");
    await reader.reads("#timeline p", /^Measured in the run/);
    assert.equal((await reader.texts("#lanes canvas")).length, 4);
  },

  async "a saved picture names the program and the filter"(reader) {
    await reader.open("syn", "#phase=2&function=exchange");
    await reader.value(`{
      const { fillText } = CanvasRenderingContext2D.prototype;
      CanvasRenderingContext2D.prototype.fillText = function (text, ...at) { this.canvas.words = [...(this.canvas.words ?? []), text]; fillText.call(this, text, ...at); };
      HTMLCanvasElement.prototype.toDataURL = function () { window.saved = this.words.join(" "); return "data:,"; };
      HTMLAnchorElement.prototype.click = function () { window.savedAs = this.download; };
    }`);
    await reader.click("#save");
    assert.match(await reader.value("saved"), /main.c, on 64 ranks Predicted from the source.* Only phase 2; function exchange$/);
    assert.match(await reader.value("savedAs"), /main-c-traffic.png$/);
  },

  async "every kind of report fits the window and is accessible, in light and dark"(reader) {
    for (const [name, address] of [["syn", "#phase=1&cell=0,1"], ["unknown", "#at=main.c:8"], ["compared"], ["heat", "#at=heat.c:54"], ["jacobi"], ["matrix"]]) {
      await reader.open(name, address);
      await reader.fitsTheWidth();
      for (const value of ["dark", "light"]) {
        await reader.page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
        await reader.value("new Promise(requestAnimationFrame)");
        assert.deepEqual(await reader.coloursIn([0, 0, 1, 1]), [value === "dark" ? "#171c27" : "#ffffff"]);
        if (value === "light" || !reader.screen.hasTouch) await reader.isAccessible();
      }
    }
  },
};

for (const report of process.env.REPORTS?.split(path.delimiter) ?? []) {
  OTHER_PATHS[`${report} can be explored`] = (reader) => walkThrough(reader, report);
}

// One process of each browser serves all the pages, since it is slow to start.
for (const [name, screens, paths] of [["chromium", [DESKTOP, PHONE], { ...MAIN_PATHS, ...OTHER_PATHS }], ["firefox", [DESKTOP], MAIN_PATHS]]) {
  test(name, async (suite) => {
    const browser = await launch(name);
    try {
      for (const screen of screens) {
        const reader = await Reader.at(browser, screen);
        for (const [title, follow] of Object.entries(paths)) {
          await suite.test(`${name} at ${screen.width}: ${title}`, async () => {
            await follow(reader);
            assert.deepEqual(reader.errors.splice(0), []);
            assert.deepEqual(reader.requests.splice(0).filter((url) => !/^(about:blank|data:.*|file:.*\.html(#.*)?)$/.test(url)), []);
          });
        }
        await reader.page.close();
      }
    } finally {
      await browser.close();
    }
  });
}
