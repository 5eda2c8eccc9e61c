// Asking the server for another plan.

/**
 * Only the answer to the latest request is passed on, and no request waits at the server behind an outdated one.
 * @param {(answer: Plan | string) => void} receive A plan, or why there is none.
 * @returns {(settings: Record<string, string> | null) => void} Null only drops what is on its way.
 */
export function makePlanner(receive) {
  let latest = 0;
  let queue = Promise.resolve();

  /**
   * @param {Record<string, string>} settings
   * @returns {Promise<Plan | string>}
   */
  async function ask(settings) {
    try {
      const response = await fetch("/plan", {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(settings),
      });
      const answer = await response.json();
      return answer.error ? [answer.error.place, answer.error.message].filter(Boolean).join(": ") : answer;
    } catch {
      return "The server did not answer. Start it again with: shardwright view MODEL --serve";
    }
  }

  return (settings) => {
    const own = ++latest;
    queue = queue.then(async () => {
      const answer = settings && own === latest && (await ask(settings));
      if (answer && own === latest) receive(answer);
    });
  };
}
