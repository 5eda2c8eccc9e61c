import js from "@eslint/js";
import globals from "globals";

const forBundle = (selector) => ({ selector, message: "bundle.cmake does not understand this form." });
const asMarkup = (property) => ({ property, message: "Names must stay text: make elements with dom.js." });

export default [
  js.configs.recommended,
  {
    files: ["page/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map(asMarkup)],
      "no-restricted-syntax": [
        "error",
        ...[
          "ImportDefaultSpecifier",
          "ImportNamespaceSpecifier",
          "ImportExpression",
          "ExportDefaultDeclaration",
          "ExportAllDeclaration",
          "ExportSpecifier",
          "ExportNamedDeclaration > ClassDeclaration",
        ].map(forBundle),
      ],
      "no-restricted-globals": ["error", "name", "status", "event", "length", "open", "top"],
    },
  },
];
