// Asking the server that served this page.

let token = new URLSearchParams(location.search).get("token") ?? "";
let restart = "";

/**
 * As a shell takes it.
 * @param {string[]} words
 */
export function commandLine(words) {
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

/**
 * A server that is started again has a new token. Its page hands that to the older pages of the same first plan.
 * @param {Served} served
 */
export function connect(served) {
  restart = served.restart.length > 0 ? ` with:\n${commandLine(served.restart)}` : ` on port ${location.port}.`;
  const pages = new BroadcastChannel(served.identity);
  pages.postMessage(token);
  pages.onmessage = ({ data }) => {
    token = data;
    history.replaceState(history.state, "", `?${new URLSearchParams({ token })}${location.hash}`);
  };
}

/**
 * The answer's text. What is thrown has a message for the user.
 * @param {string} path
 * @param {Edits} settings
 */
async function post(path, settings) {
  const body = JSON.stringify({ ...settings, lent: undefined });
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  let response, text;
  try {
    response = await fetch(`${path}?${new URLSearchParams({ token })}`, request);
    text = await response.text();
  } catch (cause) {
    throw new Error(`The server did not answer. Start it again${restart}`, { cause });
  }
  if (response.status === 403)
    throw new Error(
      "The server has been started again. Open the address that it printed, and then try this once more.",
    );
  if (text.startsWith('{"error"')) {
    const { place, message } = JSON.parse(text).error;
    throw new Error([place, message].filter(Boolean).join(": "));
  }
  if (!response.ok) throw new Error(`The server refused this: ${response.status} ${response.statusText}.`);
  return text;
}

/**
 * @param {Settings} settings
 * @returns {Promise<Plan>}
 */
export async function askForPlan(settings) {
  return JSON.parse(await post("/plan", settings));
}

/** @param {Settings} settings */
export function askForModel(settings) {
  return post("/model", settings);
}

/**
 * @param {Edits} settings Without any, it is about the first plan.
 * @param {boolean} patiently Whether the changes are planned however large the model is.
 * @returns {Promise<PlanReport["advice"]>}
 */
export async function askForAdvice(settings, patiently) {
  return JSON.parse(await post(patiently ? "/all-advice" : "/advice", settings));
}
