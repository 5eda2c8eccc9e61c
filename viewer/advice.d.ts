// `report.advice` of plan.json, which docs/files.md describes.

interface AdvisedChange {
  kind: "bfloat16" | "optimizer" | "statistics" | "pins" | "slice" | "search";
  title: string;
  gain: string;
  step_seconds: number;
  memory_bytes: number;
  host_memory_bytes: number;
  chips: number;
  caveat: string;
  how: string;
  /** Another cluster, a whole hints file, and a merge patch (RFC 7386) of the model. */
  try: { cluster?: string; hints?: Record<string, unknown>; model?: Record<string, unknown> };
}

interface PlanReport {
  advice?: { limit: string; planned: boolean; note: string; changes: AdvisedChange[] };
}
