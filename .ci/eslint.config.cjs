const { configs } = require("@eslint/js");
const { browser, node } = require("globals");

module.exports = [
  configs.recommended,
  { languageOptions: { sourceType: "script", globals: browser } },
  { files: ["**/*.cjs"], languageOptions: { sourceType: "commonjs", globals: node } },
];
