"use strict";

module.exports = [
  require("@eslint/js").configs.recommended,
  // tsc finds undefined names, and knows Node's globals.
  { languageOptions: { sourceType: "commonjs" }, rules: { "no-undef": "off" } },
];
