// A person in front of a report, with a mouse and a keyboard or with fingers. Expressions run in the page's own scope.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const axe = require("axe-core");
const puppeteer = require("puppeteer-core");

const DESKTOP = { width: 1440, height: 900 };
const PHONE = { width: 375, height: 740, deviceScaleFactor: 2, isMobile: true, hasTouch: true };

const onPath = (program) => execFileSync("sh", ["-c", 'command -v "$0"', program], { encoding: "utf8" }).trim();

function launch(browser) {
  if (browser === "firefox") return puppeteer.launch({ browser, executablePath: onPath(process.env.FIREFOX ?? "firefox-esr"), timeout: 120000 });
  const args = ["--disable-gpu", "--disable-quic", "--disable-component-update", ...(process.getuid() ? [] : ["--no-sandbox"])];
  return puppeteer.launch({ executablePath: onPath(process.env.CHROMIUM ?? "chromium"), pipe: true, args, timeout: 120000 });
}

class Reader {
  static async at(browser, screen) {
    const reader = Object.assign(new Reader(), { page: await browser.newPage(), screen, errors: [], requests: [] });
    reader.page.setDefaultTimeout(120000);
    reader.page.on("pageerror", (error) => reader.errors.push(String(error)));
    reader.page.on("console", (message) => message.type() === "error" && reader.errors.push(message.text()));
    reader.page.on("request", (request) => reader.requests.push(request.url()));
    await reader.page.setViewport(screen);
    return reader;
  }

  /** A name without an extension is one of the test's own reports, in the working folder. */
  async open(name, address = "") {
    await this.page.goto("about:blank");
    await this.page.goto(pathToFileURL(path.extname(name) ? name : `${name}.html`).href + address);
    await this.value("started");
  }

  async reload() {
    await this.page.waitForFunction("addressOf(state) === (location.hash || '#')");
    await this.page.reload();
    await this.value("started");
  }

  /** The value of an expression, once the page has drawn what is due. */
  value(expression) {
    return this.page.evaluate(`new Promise(requestAnimationFrame).then(() => ${expression})`);
  }

  texts(selector) {
    return this.value(`[...document.querySelectorAll(${JSON.stringify(selector)})].map((it) => it.textContent)`);
  }

  async text(selector) {
    return (await this.texts(selector)).join("|");
  }

  async reads(selector, expected) {
    (expected instanceof RegExp ? assert.match : assert.equal)(await this.text(selector), expected);
  }

  /** Where the first element that matches, and whose text holds `text`, is in the window. */
  box(selector, text = "", first = "") {
    const found = `[...document.querySelectorAll(${JSON.stringify(selector)})].find((it) => it.textContent.includes(${JSON.stringify(text)}))`;
    return this.value(`((it) => { if (!it) throw Error(${JSON.stringify(`no ${selector} with ${text}`)}); ${first}; return it.getClientRects()[0].toJSON(); })(${found})`);
  }

  async isInWindow(selector) {
    const { top, bottom, left, right } = await this.box(selector);
    return top >= 0 && left >= 0 && bottom <= this.page.viewport().height && right <= this.page.viewport().width;
  }

  async middle(selector, text) {
    const { x, y, width, height } = await this.box(selector, text, "it.scrollIntoView({ block: 'center' })");
    return [x + width / 2, y + height / 2];
  }

  clickAt(point) {
    return this.screen.hasTouch ? this.page.touchscreen.tap(...point) : this.page.mouse.click(...point);
  }

  async click(selector, text) {
    await this.clickAt(await this.middle(selector, text));
  }

  async filter(id, text) {
    if (!(await this.value(`byId("filter-${id}").parentNode.open`))) await this.click(`summary:has(+ #filter-${id})`);
    await this.click(`#filter-${id} button`, text);
  }

  /** The middle of a pair's cell, from the corner of a map. */
  inMap(row, column) {
    return this.value(`((x, y, side) => [MARGIN.left + x + side / 2, MARGIN.top + y + side / 2])(...boxOf({ row: ${row}, column: ${column}, bin: 1 }))`);
  }

  async pointOf(row, column) {
    const [{ left, top }, [x, y]] = [await this.box("#maps canvas", "", "it.scrollIntoView({ block: 'center' })"), await this.inMap(row, column)];
    return [left + x, top + y];
  }

  async choose(row, column) {
    await this.clickAt(await this.pointOf(row, column));
  }

  async press(keys) {
    for (const key of keys.split(" ")) await this.page.keyboard.press(key);
  }

  async drag([x, y], [toX, toY]) {
    const { mouse, touchscreen } = this.page;
    if (this.screen.hasTouch) {
      const finger = await touchscreen.touchStart(x, y);
      await finger.move(toX, toY);
      return finger.end();
    }
    await mouse.move(x, y);
    await mouse.down();
    await mouse.move(toX, toY);
    return mouse.up();
  }

  /** Zooms in about a point, by the wheel or by spreading two fingers. */
  async magnify([x, y]) {
    const before = await this.value("state.view.span");
    if (this.screen.hasTouch) {
      const fingers = [await this.page.touchscreen.touchStart(x - 12, y), await this.page.touchscreen.touchStart(x + 12, y)];
      for (const [index, finger] of fingers.entries()) await finger.move(index ? x + 48 : x - 48, y);
      for (const finger of fingers) await finger.end();
    } else {
      await this.page.mouse.move(x, y);
      await this.page.mouse.wheel({ deltaY: -400 });
    }
    await this.page.waitForFunction(`state.view.span < ${before}`);
  }

  /** The colours in a rectangle of a map, as `#rrggbb`. */
  coloursIn([x, y, width, height], side = 0) {
    const pixels = `canvases[${side}].getContext("2d").getImageData(...[${[x, y, width, height]}].map((at) => at * density())).data`;
    const hex = `(bytes) => "#" + [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("")`;
    return this.value(`((all) => [...new Set(Array.from({ length: all.length / 4 }, (_, at) => (${hex})(all.slice(4 * at, 4 * at + 3))))])(${pixels})`);
  }

  /** Those of a few pixels in the middle of a pair's cell. */
  async colours(row, column) {
    return this.coloursIn([...(await this.inMap(row, column)), 6, 1]);
  }

  /** Which cells of a small matrix are painted, row by row. */
  async pattern(size) {
    const [ground, rows] = [await this.value("theme().ground"), Array(size).fill("")];
    for (let cell = 0; cell < size * size; cell++) {
      const row = Math.floor(cell / size);
      rows[row] += String(await this.colours(row, cell % size)) === ground ? "." : "#";
    }
    return rows.join(" ");
  }

  async fitsTheWidth() {
    const widest = await this.value("Math.max(document.documentElement.scrollWidth, ...[...document.querySelectorAll('.card, canvas')].map((it) => it.getBoundingClientRect().right))");
    assert.ok(widest <= this.page.viewport().width, `the page is ${widest} pixels wide`);
  }

  async isAccessible() {
    await this.page.evaluate(axe.source);
    const violations = await this.value("axe.run({ resultTypes: ['violations'] }).then((result) => result.violations)");
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    assert.deepEqual(serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
  }

  /** Saves the page, if `$SCREENSHOTS` names a folder. */
  async screenshot(name) {
    if (process.env.SCREENSHOTS) await this.page.screenshot({ path: path.join(process.env.SCREENSHOTS, `${name}-${this.screen.width}.png`), fullPage: true });
  }
}

module.exports = { DESKTOP, PHONE, Reader, launch };
