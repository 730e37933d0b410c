// A heap profile, as Valgrind's dh_view.html shows it.
"use strict";

const assert = require("node:assert/strict");
const { visit } = require("./browser.js");

/** @param {string} file @param {import("playwright-core").Browser} browser */
async function checkProfile(file, browser) {
  await visit(browser, process.env.DH_VIEW, {}, async (page) => {
    await page.locator("input[type=file]").setInputFiles(file);
    const outcome = page.locator(".error, pre:has-text('Invocation')").first();
    const text = await outcome.innerText();
    assert(/PP 1\/1\b/.test(text), `it shows no tree: ${text.slice(0, 200)}`);
    // The viewer does not check the amounts of a record, and shows a missing one like this.
    assert(!/\b(NaN|undefined) (bytes|blocks)/.test(text), "the tree lacks an amount");
  });
}

module.exports = { checkProfile };
