// For `scripts/bench report`: prints, for each report named, the least seconds until it is drawn.

const { DESKTOP, Reader, launch } = require("./reader.cjs");

const TRIALS = 5;

(async () => {
  const browser = await launch("chromium");
  try {
    const reader = await Reader.at(browser, DESKTOP);
    for (const report of process.argv.slice(2)) {
      const trials = [];
      while (trials.length < TRIALS) trials.push(await reader.open(report).then(() => reader.value("performance.now()")));
      console.log(Math.min(...trials) / 1000);
    }
  } finally {
    await browser.close();
  }
})();
