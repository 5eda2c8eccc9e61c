# Joins the page's modules, styles and markup into two C++ string literals, so that building needs no Node.
#
# A module becomes a function that returns its exports. Only these forms are understood, and eslint allows no others:
#   import { a, b } from "./relative.js";        export function a        export const b

file(GLOB_RECURSE modules RELATIVE "${PAGE}" "${PAGE}/*.js")
set(script "const modules = new Map();
const made = new Map();
function load(from, path) {
  const name = new URL(path, `file:///\${from}`).pathname.slice(1);
  if (!made.has(name)) made.set(name, modules.get(name)());
  return made.get(name);
}
")
foreach(module IN LISTS modules)
  file(READ "${PAGE}/${module}" text)
  string(REGEX MATCHALL "\nexport (async function|function|const) [A-Za-z0-9_]+" exports "${text}")
  list(TRANSFORM exports REPLACE ".* " "")
  list(JOIN exports ", " exports)
  string(REPLACE "\nexport " "\n" text "${text}")
  string(REGEX REPLACE "\nimport ({[^}]*}) from (\"[^\"]*\")" "\nconst \\1 = load(\"${module}\", \\2)" text "${text}")
  string(APPEND script "modules.set(\"${module}\", () => {\n${text}return { ${exports} };\n});\n")
endforeach()
string(APPEND script "load(\"\", \"main.js\");\n")

file(GLOB sheets "${PAGE}/styles/*.css")
set(style "")
foreach(sheet IN LISTS sheets)
  file(READ "${sheet}" text)
  string(APPEND style "${text}")
endforeach()

file(READ "${PAGE}/index.html" page)
string(REPLACE "/* style */" "${style}" page "${page}")
string(FIND "${page}" "\"the plans\"" data)
string(SUBSTRING "${page}" 0 ${data} head)
math(EXPR data "${data} + 11")
string(SUBSTRING "${page}" ${data} -1 tail)
string(REPLACE "/* script */" "${script}" tail "${tail}")
file(WRITE "${OUT}/head.inc" "R\"page(${head})page\"\n")
file(WRITE "${OUT}/tail.inc" "R\"page(${tail})page\"\n")
