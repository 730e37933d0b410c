// Runs the tools that are written in Python.
"use strict";

const { spawnSync } = require("node:child_process");

/** Gives the standard output, or throws the last line of the errors. @param {...string} args */
function python(...args) {
  const options = { encoding: "utf8", maxBuffer: 2 ** 30, timeout: 300_000 };
  const { error, status, stdout, stderr } = spawnSync("python3", args, options);
  if (error) throw error;
  if (status !== 0) throw new Error(stderr.trim().split("\n").at(-1));
  return stdout;
}

module.exports = { python };
