// The files and the command that compile the plan that is shown, on a page that is served.

import { download, h } from "../dom.js";
import { exactSize, shownSettings } from "../edits.js";
import { NO_HINTS } from "../hints.js";
import { askForModel, commandLine } from "../server.js";
import { card, copier } from "../widgets.js";

/**
 * The words of the command, and the files that it needs, each with its button's label and its text.
 * @param {Context} context
 * @param {Served} served
 */
function recipe(context, served) {
  const { plan, report } = context.view;
  const settings = shownSettings(context);
  /** @type {{ name: string, label: string, text: () => Promise<string> | string }[]} */
  const files = [];
  const file = (
    /** @type {string} */ what,
    /** @type {() => Promise<string> | string} */ text,
    name = `${what}.json`,
  ) => {
    files.push({ name, label: `Save ${what}`, text });
    return name;
  };
  const words = [
    "shardwright",
    "compile",
    ...(settings.model || served.model.length === 0
      ? [file("model", () => askForModel(settings), "changed-model.json")]
      : served.model),
    ...["--batch", String(report.model.batch)],
  ];
  if (report.origin === "plan") {
    const text = () => JSON.stringify({ ...plan, report: undefined });
    words.push("--plan", file("plan", text, "given-plan.json"));
  } else {
    const chip = plan.chip && file("chip", () => JSON.stringify(plan.chip, null, 2));
    words.push("--cluster", chip ? chip + plan.cluster.slice(plan.cluster.lastIndexOf(":")) : plan.cluster);
    if (plan.memory_bytes) words.push("--memory", exactSize(plan.memory_bytes));
    if (plan.host_memory_bytes !== undefined) words.push("--host-memory", exactSize(plan.host_memory_bytes));
    if (plan.mode !== "train") words.push("--mode", plan.mode);
    if (plan.sparsecore) words.push("--sparsecore");
    if (report.origin !== "search") words.push("--strategy", report.origin);
    words.push(
      "--hints",
      file("hints", () => `${settings.hints || NO_HINTS}\n`),
    );
  }
  if (!served.judges) words.push("--trust-estimate");
  return { command: commandLine([...words, "-o", "what-if"]), files };
}

/** @type {Section} */
export const keep = {
  id: "keep",
  label: "Keep",
  question: "How do I keep this plan?",
  keys: [],
  draw(context) {
    if (!context.served) return null;
    const { command, files } = recipe(context, context.served);
    const failure = h("p", { class: "status failed", "aria-live": "polite" });
    const buttons = files.map(({ name, label, text }) => {
      const onclick = async () => {
        try {
          download(name, await text());
          failure.textContent = "";
        } catch (error) {
          failure.textContent = /** @type {Error} */ (error).message;
        }
      };
      return h("button", { "data-key": label, onclick }, label);
    });
    return card(
      "To compile the plan that is shown",
      `Save ${files.map(({ name }) => name).join(" and ")} into the folder in which you started the viewer, and run this there.`,
      h("pre", { class: "command", "data-figure": "command" }, command),
      h("div", { class: "controls" }, buttons, copier("Copy the command", command)),
      shownSettings(context).model.includes('"stats"') &&
        h("p", { class: "note" }, "The changed model has statistics that were assumed or typed, and not measured."),
      failure,
    );
  },
};
