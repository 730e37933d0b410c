// A local file in a browser tab that must stay free of errors.
"use strict";

const assert = require("node:assert/strict");
const { pathToFileURL } = require("node:url");

/**
 * @param {import("playwright-core").Browser} browser
 * @param {string} file
 * @param {import("playwright-core").BrowserContextOptions} options
 * @param {(page: import("playwright-core").Page, requests: string[]) => Promise<void>} examine
 *   `requests` grows with each address that is asked for, other than the file's own.
 */
async function visit(browser, file, options, examine) {
  const address = pathToFileURL(file).href;
  const page = await browser.newPage({ ...options, offline: true });
  const errors = [];
  const requests = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("dialog", (dialog) => {
    errors.push(`a dialog says \`${dialog.message()}\``);
    dialog.dismiss().catch(() => {});
  });
  page.on("request", (request) => request.url() !== address && requests.push(request.url()));
  try {
    await page.goto(address);
    await examine(page, requests);
  } finally {
    await page.close();
    // This replaces what `examine` threw, as it is likely to be the cause.
    assert(errors.length === 0, `the browser reports: ${errors[0]}`);
  }
}

module.exports = { visit };
