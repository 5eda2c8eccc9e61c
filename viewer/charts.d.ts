// The pages that show charts instead of a plan: what driver/pages/ puts into them, and what they draw.

interface TriedSlice {
  cluster: string;
  chips: number;
  devices: number;
}

interface FitSlice extends TriedSlice {
  step_seconds: number;
  memory_bytes: number;
  capacity_bytes: number;
  remarks: string;
  hit_rate?: number;
}

interface FitSizing {
  reason: string | null;
  smallest_in_bfloat16: string | null;
  slices: FitSlice[];
  slices_with_host: FitSlice[];
  unfit: (TriedSlice & { reason: string })[];
}

interface FitReport {
  model: string;
  mode: string;
  batch: number;
  warnings: string[];
  chips: Record<string, FitSizing>;
}

/** The steps from `from` to `step`. The samples and seconds are the run's, at the end of them. */
interface RunStretch {
  from: number;
  step: number;
  samples: number;
  seconds: number;
  /** Its share in a mean over several stretches. */
  weight: number;
  mean: number | null;
  low: number | null;
  high: number | null;
  /** How many of its values were not numbers. */
  broken: number;
}

interface RunReading {
  step: number;
  value: number | null;
}

interface TrainingRun {
  name: string;
  model: string;
  batches: number[];
  ran_on: string[];
  resumed_after: number[];
  replaced_steps: number;
  torn_lines: number[];
  /** Null until it has taken a step. */
  totals: {
    first_step: number;
    steps: number;
    samples: number;
    seconds: number;
    median_seconds: number;
    longest: { step: number; value: number };
    last_loss: RunReading;
    highest_loss: RunReading | null;
    first_broken: number | null;
  } | null;
  loss: RunStretch[];
  speed: RunStretch[];
  metrics: { name: string; last: RunReading; points: RunStretch[] }[];
}

interface ChartContext {
  state: Record<string, string | undefined>;
  set(changes: Record<string, string | undefined>): void;
}

interface ChartPage {
  brand: string;
  title: string;
  facts: string[];
  draw(context: ChartContext): Child;
}

interface ChartDot {
  x: number;
  /** Null where there is no value. The line is broken there. */
  y: number | null;
  /** The extremes of the values that it stands for. */
  range?: [number, number];
  /** It gets a cross under the axis. */
  missing?: boolean;
  hollow?: boolean;
  ringed?: boolean;
  /** What the cursor says of it. */
  describe(): string;
}

interface ChartLine {
  name: string;
  /** It chooses the colour and the shape, which stay when other lines are hidden. */
  look: number;
  /** In the order of x. */
  dots: ChartDot[];
}

interface ChartAxis {
  title: string;
  /** "whole" is linear with whole ticks, "from zero" is linear too, and "doubling" has a tick at each power of two. */
  kind: "linear" | "whole" | "from zero" | "log" | "doubling";
  format?: (value: number) => string;
}

interface LineChart {
  name: string;
  x: ChartAxis;
  y: ChartAxis;
  lines: ChartLine[];
  /** What a cross means. */
  missing: string;
}
