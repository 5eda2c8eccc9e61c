// A step in Chrome's trace event format, which Perfetto opens.

import { causeWords } from "./words.js";

const LANES = ["compute", "network"];

/** @param {View} view */
export function chromeTrace({ plan, report }) {
  const named = (/** @type {string} */ kind, /** @type {number} */ tid, /** @type {string} */ name) => ({
    ph: "M",
    name: kind,
    pid: 1,
    tid,
    args: { name },
  });
  /** @type {object[]} */
  const traceEvents = [
    named("process_name", 0, `${report.model.name} on ${plan.cluster}: each device, predicted`),
    ...LANES.map((lane, i) => named("thread_name", i + 1, lane)),
  ];
  // In whole nanoseconds, so that no rounding makes neighbours overlap.
  const microseconds = (/** @type {number} */ seconds) => Math.round(seconds * 1e9) / 1e3;
  const lanes = new Map(LANES.map((lane) => [lane, 0]));
  let last = 0;
  for (const span of report.timeline) {
    const { lane, start, seconds, activations, exchange_buffers } = span;
    // The report rounds each start, so one that is next to the last end is that end.
    const begin = Math.max(Math.abs(start - last) <= 1e-4 * last ? last : start, lanes.get(lane) ?? 0);
    lanes.set(lane, (last = begin + seconds));
    const ts = microseconds(begin);
    const dur = Number((microseconds(last) - ts).toFixed(3));
    traceEvents.push({
      ph: "X",
      name: causeWords(report, span),
      cat: lane,
      pid: 1,
      tid: LANES.indexOf(lane) + 1,
      ts,
      dur,
    });
    traceEvents.push({ ph: "C", name: "bytes", pid: 1, ts, args: { activations, exchange_buffers } });
  }
  if (report.predicted.host_seconds) {
    const [tid, dur] = [LANES.length + 1, microseconds(report.predicted.host_seconds)];
    traceEvents.push(named("thread_name", tid, "host"));
    traceEvents.push({ ph: "X", name: "preparing the next batch", cat: "host", pid: 1, tid, ts: 0, dur });
  }
  return JSON.stringify({ traceEvents, displayTimeUnit: "ms" });
}
