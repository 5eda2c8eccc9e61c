// Reads the plans that are in the page, and shows them.

import { start } from "./app.js";
import { h } from "./dom.js";
import { changes } from "./sections/changes.js";
import { graph } from "./sections/graph.js";
import { memory } from "./sections/memory.js";
import { summary } from "./sections/summary.js";
import { tables } from "./sections/tables.js";
import { time } from "./sections/time.js";
import { traffic } from "./sections/traffic.js";
import { whatIf } from "./sections/what_if.js";
import { why } from "./sections/why.js";

try {
  /** @type {{ plans: Plan[], served: boolean }} */
  const { plans, served } = JSON.parse(document.getElementById("data")?.textContent ?? "");
  start(plans, served, [summary, memory, tables, graph, traffic, time, why, ...(served ? [whatIf] : []), changes]);
} catch (error) {
  const advice = "Write the page anew from the compiled folder, with: shardwright view DIR";
  document.body.replaceChildren(
    h("main", {}, h("p", { class: "status failed", role: "alert" }, `This plan cannot be shown: ${error}\n${advice}`)),
  );
}
