// Reads what is in the page, and shows it: plans, runs, or what `fit` found.

import { start } from "./app.js";
import { h } from "./dom.js";
import { followFocus } from "./keyboard.js";
import { fitPage } from "./pages/fit.js";
import { showCharts } from "./pages/frame.js";
import { runsPage } from "./pages/runs.js";
import { changes } from "./sections/changes.js";
import { graph } from "./sections/graph.js";
import { keep } from "./sections/keep.js";
import { memory } from "./sections/memory.js";
import { summary } from "./sections/summary.js";
import { tables } from "./sections/tables.js";
import { time } from "./sections/time.js";
import { traffic } from "./sections/traffic.js";
import { whatIf } from "./sections/what_if.js";
import { why } from "./sections/why.js";

try {
  /** @type {{ plans: Plan[], served: Served | null, fit?: FitReport, runs?: TrainingRun[] }} */
  const { plans, served, fit, runs } = JSON.parse(document.getElementById("data")?.textContent ?? "");
  followFocus();
  if (fit) showCharts(fitPage(fit));
  else if (runs) showCharts(runsPage(runs));
  else
    start(plans, served, [
      summary,
      memory,
      tables,
      graph,
      traffic,
      time,
      why,
      ...(served ? [whatIf, keep] : []),
      changes,
    ]);
} catch (error) {
  const advice = "Write the page anew with shardwright view, from the compiled folder or the files that it shows.";
  document.body.replaceChildren(
    h("main", {}, h("p", { class: "status failed", role: "alert" }, `This page cannot be shown: ${error}\n${advice}`)),
  );
}
