// junit.xml, as junitparser reads it.
"use strict";

const assert = require("node:assert/strict");
const { python } = require("./python.js");
const { failedRuns, reportBeside } = require("./report.js");

const COUNT_FAILURES = `
import sys
from junitparser import Failure, JUnitXml
suites = list(JUnitXml.fromfile(sys.argv[1]))
print(sum(suite.failures for suite in suites))
print(sum(any(isinstance(r, Failure) for r in case.result) for suite in suites for case in suite))
`;

/** @param {string} file */
function checkJunit(file) {
  const [declared, listed] = python("-c", COUNT_FAILURES, file).split("\n").map(Number);
  const expected = failedRuns(reportBeside(file)).length;
  assert(
    declared === expected && listed === expected,
    `it declares ${declared} failures and lists ${listed}, and report.json has ${expected}`,
  );
}

module.exports = { checkJunit };
