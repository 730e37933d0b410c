// What a folder's report.json says the other files must hold.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

/** @param {string} file Any file of the folder. */
function reportBeside(file) {
  return JSON.parse(fs.readFileSync(path.join(path.dirname(file), "report.json"), "utf8"));
}

function failedRuns(report) {
  return report.runs.filter((run) => run.status === "findings");
}

module.exports = { failedRuns, reportBeside };
