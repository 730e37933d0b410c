// index.html in a real browser.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { visit } = require("./browser.js");
const { bare, checkMarkup } = require("./markup.js");
const { failedRuns, reportBeside } = require("./report.js");

/** @typedef {import("playwright-core").Page} Page */

const BYTES_MAX = 5_000_000;
const WIDTHS = [390, 1280];

/** The roots and hops that the holder graphs must show. @returns {string[]} */
function graphLabels(failing) {
  // A fault is explained once, by the first of its findings that has holders.
  const explained = new Map();
  for (const { fingerprint, holders } of failing) {
    if (!explained.get(fingerprint)?.length) explained.set(fingerprint, holders);
  }
  const holders = [...explained.values()].flat();
  const hops = holders.flatMap((holder) => holder.hops);
  return [
    ...holders.map((holder) => holder.root.description),
    ...hops.map((hop) => hop.what),
    ...hops.flatMap((hop) => {
      const frame = hop.frames.find(({ code }) => code === "user");
      return frame?.file && frame.line ? [`${path.basename(frame.file)}:${frame.line}`] : [];
    }),
  ];
}

/** @param {Page} page */
async function checkFailures(page, report) {
  for (const [index, run] of failedRuns(report).entries()) {
    const view = page.locator(".urgent > .run").nth(index);
    assert(await view.isVisible(), `the failed run ${run.path} is not shown`);
    const content = view.locator("> .content");
    // After a few failures the rest start folded, and the keyboard must open them.
    if (index > 0 && !(await content.isVisible())) {
      await view.locator("> summary").press("Enter");
      await content.waitFor();
    }
    assert(await content.isVisible(), `the failed run ${run.path} is folded`);
    const expectIn = async (selector, texts) => {
      const shown = bare((await content.locator(`${selector}:visible`).allInnerTexts()).join(""));
      const missing = texts.find((text) => !shown.includes(bare(text)));
      assert(!missing, `${run.path} does not show: ${missing}`);
    };
    const failing = run.gave.filter(({ known, kind }) => !known && !run.must_give.includes(kind));
    await expectIn(".headline", failing.map((finding) => finding.message));
    await expectIn(".graph", graphLabels(failing));
    // Only a run with a loop has anything to draw.
    if (run.series?.some((series) => series.lows.length > 0)) {
      const chart = content.locator(".chart svg:has(.level)").first();
      assert(await chart.isVisible(), `${run.path} has no chart`);
    }
  }
}

/** @param {Page} page @param {string} name */
async function checkWidths(page, name) {
  for (const width of WIDTHS) {
    await page.setViewportSize({ width, height: 800 });
    if (process.env.SCREENSHOTS) {
      const picture = path.join(process.env.SCREENSHOTS, `${name}-${width}.png`);
      await page.screenshot({ path: picture, fullPage: true });
    }
    const needed = await page.evaluate(() => document.documentElement.scrollWidth);
    assert(needed <= width, `it is ${needed} pixels wide in a window of ${width}`);
  }
}

/** Runs in the page. A fold is filled once it opens, and may then hold further ones. */
async function unfoldAll() {
  for (let folds; (folds = [...document.querySelectorAll("details:not([open])")]).length > 0; ) {
    const open = (fold) =>
      new Promise((resolve) => {
        fold.addEventListener("toggle", resolve, { once: true });
        fold.open = true;
      });
    await Promise.all(folds.map(open));
  }
}

/** @param {string} file @param {import("playwright-core").Browser} browser */
async function checkPage(file, browser) {
  const { size } = fs.statSync(file);
  assert(size < BYTES_MAX, `it has ${size} bytes, and must stay under ${BYTES_MAX}`);
  const backgrounds = new Set();
  for (const colorScheme of ["light", "dark"]) {
    await visit(browser, file, { colorScheme }, async (page, requests) => {
      const data = JSON.parse(await page.locator("#report").textContent());
      const report = data.abridged ? data : reportBeside(file);
      assert(await page.locator("h1").isVisible(), "it shows no verdict");
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      await checkWidths(page, `${path.basename(path.resolve(file, ".."))}-${colorScheme}`);
      await checkFailures(page, report);
      await page.evaluate(unfoldAll);
      await checkMarkup(page, report.runs);
      assert(requests.length === 0, `it asks for ${requests[0]}`);
    });
  }
  assert(backgrounds.size === 2, "it looks the same in light and dark");
}

module.exports = { checkPage };
