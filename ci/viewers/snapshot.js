// A snapshot, as PyTorch's `_memory_viz` reads it.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { python } = require("./python.js");

/** @param {string} file */
function checkSnapshot(file) {
  const view = (action, ...options) =>
    python(process.env.MEMORY_VIZ, action, path.resolve(file), ...options);
  assert(/^total_reserved: /m.test(view("stats")), "`stats` gives no totals");
  assert(/^[1-9]\d* entries$/m.test(view("trace")), "`trace` lists no entries");

  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "leakgate-viewers-"));
  try {
    const plot = path.join(scratch, "plot.html");
    view("trace_plot", "--output", plot);
    assert(fs.statSync(plot).size > 0, "`trace_plot` writes an empty page");
  } finally {
    fs.rmSync(scratch, { recursive: true });
  }
}

module.exports = { checkSnapshot };
