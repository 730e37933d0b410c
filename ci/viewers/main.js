// Gives each file of each folder to its check. `run` sets up the tools and starts this.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { chromium } = require("playwright-core");
const { checkProfile } = require("./dhat.js");
const { checkJunit } = require("./junit.js");
const { checkPage } = require("./page.js");
const { checkSchema } = require("./schema.js");
const { checkSnapshot } = require("./snapshot.js");

/** Every folder has these. */
const BY_NAME = { "index.html": checkPage, "report.json": checkSchema, "junit.xml": checkJunit };
/** Some folder has these. */
const BY_ENDING = { ".snapshot.pickle": checkSnapshot, ".dhat.json": checkProfile };

/** @param {string[]} folders */
async function main(folders) {
  const failures = [];
  const files = folders.flatMap((folder) =>
    fs.readdirSync(folder).map((name) => path.join(folder, name)),
  );
  const jobs = folders.flatMap((folder) =>
    Object.entries(BY_NAME).map(([name, check]) => ({ file: path.join(folder, name), check })),
  );
  for (const [ending, check] of Object.entries(BY_ENDING)) {
    const found = files.filter((file) => file.endsWith(ending));
    if (found.length === 0) failures.push(`no folder has a *${ending}`);
    jobs.push(...found.map((file) => ({ file, check })));
  }

  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
  for (const { file, check } of jobs) {
    try {
      await check(file, browser);
      console.log(`ok ${file}`);
    } catch (error) {
      failures.push(`${file}: ${error.message}`);
    }
  }
  await browser.close();

  console.log(failures.length > 0 ? ["failed:", ...failures].join("\n  ") : "passed");
  process.exitCode = failures.length > 0 ? 1 : 0;
}

main(process.argv.slice(2));
