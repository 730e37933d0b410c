// report.json against its published schema.
"use strict";

const assert = require("node:assert/strict");
const Ajv = require("ajv/dist/2020");
const schema = require("../../docs/report.schema.json");
const { reportBeside } = require("./report.js");

/** @param {string} file */
function checkSchema(file) {
  const ajv = new Ajv({ strict: true, allowUnionTypes: true });
  const isValid = ajv.validate(schema, reportBeside(file));
  assert(isValid, ajv.errorsText(ajv.errors, { dataVar: "report" }));
}

module.exports = { checkSchema };
