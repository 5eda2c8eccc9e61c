// Why this choice?

import { h } from "../dom.js";
import { change, seconds } from "../format.js";
import { withHint } from "../hints.js";
import { pin, pinButtons } from "../pinning.js";
import { largestTable, parameterTensor } from "../plan.js";
import { whyNotTaken } from "../reasons.js";
import { card, copier, grid, tag, withCode } from "../widgets.js";
import { chosenWords, notation, placementWords, shardingWords } from "../words.js";

/**
 * A table or a dense parameter, as it is and as it might be.
 * @typedef {object} Subject
 * @property {"tables" | "tensors"} section
 * @property {string} name
 * @property {string} chosenBy
 * @property {(RunnerUp<unknown> & { words: Child })[]} choices The first is the plan's.
 * @property {boolean} priced Whether runners-up were looked for.
 */

/**
 * @param {Context} context
 * @returns {Subject | null}
 */
function findSubject({ view, state, table: chosen }) {
  const { plan, report } = view;
  const step = report.predicted.step_seconds;
  const named = report.parameters.find((parameter) => parameter.name === state.tensor);
  const table = named ? null : (chosen ?? largestTable(view));
  if (table) {
    const choices = [{ sharding: table.placement, step_seconds: step }, ...table.runners_up];
    return {
      section: "tables",
      name: table.name,
      chosenBy: table.chosen_by,
      priced: true,
      choices: choices.map((each) => ({ ...each, words: placementWords(each.sharding) })),
    };
  }
  const parameter = named ?? report.parameters.find((each) => each.runners_up) ?? report.parameters[0];
  if (!parameter) return null;
  const choices = [
    { sharding: parameterTensor(plan, parameter).sharding, step_seconds: step },
    ...(parameter.runners_up ?? []),
  ];
  const words = (/** @type {Dims} */ sharding) => [
    shardingWords({ shape: parameter.shape, sharding }, plan.mesh),
    " ",
    h("code", {}, notation(sharding)),
  ];
  return {
    section: "tensors",
    name: parameter.name,
    chosenBy: parameter.chosen_by,
    priced: !!parameter.runners_up,
    choices: choices.map((each) => ({ ...each, words: words(each.sharding) })),
  };
}

/**
 * @param {Context} context
 * @param {Subject} subject
 */
function chooser({ view, set }, subject) {
  const names = new Set(view.report.parameters.map((parameter) => parameter.name));
  const onchange = (/** @type {Event & { target: HTMLInputElement }} */ { target }) => {
    // Later, so that Tab has moved the focus by then.
    const choose = (/** @type {State} */ changes) => setTimeout(() => set(changes));
    if (view.tableNamed.has(target.value)) choose({ table: target.value, tensor: undefined, page: undefined });
    else if (names.has(target.value)) choose({ tensor: target.value });
    else if (target.value) target.setCustomValidity("No table or dense parameter has this name.");
    target.reportValidity();
  };
  const choices = h("datalist", { id: "subjects" });
  const onfocus = () => {
    if (!choices.firstChild)
      for (const value of [...view.tableNamed.keys(), ...names]) choices.append(h("option", { value }));
  };
  const oninput = (/** @type {Event & { target: HTMLInputElement }} */ { target }) => target.setCustomValidity("");
  const input = h("input", {
    list: "subjects",
    placeholder: "Another table or parameter",
    "aria-label": "Table or parameter",
    "data-key": "subject",
    onchange,
    onfocus,
    oninput,
  });
  return h(
    "div",
    { class: "controls" },
    h("h3", { class: "name" }, subject.name),
    h("span", { class: "push" }, input, choices),
  );
}

/** @type {Section} */
export const why = {
  id: "why",
  label: "Why",
  question: "Why this choice?",
  keys: ["table", "tensor"],
  draw(context) {
    const subject = findSubject(context);
    if (!subject) return h("p", { class: "card empty" }, "This model has no tables and no parameters.");
    const step = context.view.report.predicted.step_seconds;
    const hint = (/** @type {unknown} */ sharding) =>
      withHint("", context.view.plan, subject.section, subject.name, sharding);
    const reason = (/** @type {RunnerUp<unknown>} */ choice) => {
      const text = whyNotTaken(context.view.report, subject.section, choice);
      return text && h("div", { class: "note reason" }, withCode(text));
    };
    const rows = subject.choices.map((choice, i) => ({
      cells: [
        [
          choice.words,
          " ",
          i === 0 && tag("this plan", "strong"),
          choice.fits === false && tag("does not fit"),
          choice.ruled_out && tag("ruled out by a pin"),
          reason(choice),
        ],
        seconds(choice.step_seconds),
        i > 0 && change(step, choice.step_seconds, seconds),
        i > 0 &&
          (context.served
            ? h("button", { "data-key": `try ${i}`, onclick: () => pin(context, subject, choice.sharding) }, "Try it")
            : copier("Copy hint", hint(choice.sharding))),
      ],
      chosen: i === 0,
    }));
    const remark = !subject.priced
      ? "Runners-up are listed for the largest parameters only. "
      : rows.length === 1
        ? "There is no other choice. "
        : "Each runner-up is priced with the rest of the plan as it is. ";
    const own = hint(subject.choices[0].sharding);
    return h(
      "div",
      { class: "two" },
      h(
        "div",
        { class: "card" },
        chooser(context, subject),
        h("p", { class: "note" }, chosenWords(subject.chosenBy)),
        grid("Runners-up", ["Choice", ">Step, predicted", ">~Change", ">"], rows),
        h(
          "p",
          { class: "note" },
          remark,
          h("code", {}, "shardwright explain DIR NAME"),
          " has more, with their memory and what is not possible.",
        ),
        context.served && pinButtons(context, subject),
      ),
      card(
        "To keep it so",
        ["Give ", h("code", {}, "--hints"), " a file with this."],
        h("pre", { "data-figure": "hint", tabindex: 0 }, own),
        copier("Copy", own),
      ),
    );
  },
};
