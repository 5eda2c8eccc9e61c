// Keeping the plan that is shown in step with the edits in the address.

import { asDraft, draftIn, editsIn, settingsOf } from "./edits.js";
import { prepare } from "./plan.js";
import { askForPlan } from "./server.js";

/**
 * Only the latest call counts, and no request waits at the server behind an outdated one.
 * @param {View} first
 * @param {(view: View, refusal?: { edits: Edits, message: string }) => void} settle Told the last plan that worked.
 * @returns {(state: State) => void}
 */
export function makePlanner(first, settle) {
  let latest = 0;
  let queue = Promise.resolve();
  let shown = first;

  /**
   * @param {Edits} edits
   * @returns {Promise<View>}
   */
  async function viewFor(edits) {
    const known = [shown, first].find((view) => asDraft(view.edits ?? {}) === asDraft(edits));
    return known ?? { ...prepare(await askForPlan({ ...settingsOf(first), ...edits })), edits };
  }

  /**
   * The draft, or if that is refused, the edits that worked before it.
   * @param {State} state
   * @param {() => boolean} isOutdated
   */
  async function follow(state, isOutdated) {
    let [view, refusal] = [shown, /** @type {Parameters<typeof settle>[1]} */ (undefined)];
    for (const edits of [draftIn(state), editsIn(state)]) {
      if (!edits || isOutdated()) continue;
      try {
        view = await viewFor(edits);
        break;
      } catch (error) {
        refusal ??= { edits, message: /** @type {Error} */ (error).message };
      }
    }
    if (!isOutdated()) settle((shown = view), refusal);
  }

  return (state) => {
    const own = ++latest;
    const run = () => follow(state, () => own !== latest);
    // Going back to the first plan needs no server, and so does not wait for one.
    if (asDraft(draftIn(state) ?? editsIn(state)) === "") run();
    else queue = queue.then(run, run);
  };
}
