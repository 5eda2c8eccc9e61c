// plan.json, as far as the page reads it, and what the page's modules pass to each other.

type Form = { row_parts: number; column_parts: number; exchange: string; storage?: string; cache_rows?: number };
type Placement = "replicated" | (Form & { devices: number[] });
type Dims = (string | string[] | null)[];
type Reshard = { op: string; axes: string[] };
type Tensor = { shape: (number | string)[]; sharding: Dims; pending?: string[]; at_owners?: boolean };
type RunnerUp<T> = {
  sharding: T;
  step_seconds: number;
  fits?: boolean;
  ruled_out?: boolean;
  /** What its programs show, where they were built. */
  built?: { step_seconds: number; memory_bytes: number };
};
type RowCache = { cache_rows: number; hit_rate: number; misses: number; host_memory_bytes: number };
/** A node that scores all the rows of a table. */
type Scan = { node: string; op: string; in_step: boolean };
type Part =
  | "tables"
  | "optimizer_state"
  | "dense_weights"
  | "activations"
  | "exchange_buffers"
  | "inputs_and_outputs"
  | "padding"
  | "margin";

interface Scope extends Tensor {
  name: string;
  op: string;
  table?: number;
  parameters?: string[];
  passed_on_by?: string[];
  micro_batched?: boolean;
  recomputed?: boolean;
  inputs?: { from: number; reshards?: Reshard[] }[];
  inside?: (Tensor & { op: string; reshards?: Reshard[] })[];
}

interface StoredTable {
  name: string;
  /** On the devices. */
  rows: number;
  host_rows?: number;
  capacity?: number;
  min_count?: number;
  expire_after?: number;
  /** On each host. */
  host_bytes?: number;
  scans?: Scan[];
  swept?: boolean;
  dim: number;
  element_bytes: number;
  state_bytes: number;
  group: number;
  chosen_by: string;
  runners_up: RunnerUp<"replicated" | Form>[];
}

interface Parameter {
  name: string;
  shape: number[];
  chosen_by: string;
  runners_up?: RunnerUp<Dims>[];
}

type Collective = {
  op: string;
  axes: string[];
  bytes: number;
  predicted_times: number;
  sent_bytes: number;
  cause: string;
  backward: boolean;
  dtype: string;
  shape: number[];
};
type Span = {
  cause: string;
  /** Plans of an earlier release lack it. */
  label?: string;
  backward: boolean;
  lane: string;
  start: number;
  seconds: number;
  activations: number;
  exchange_buffers: number;
};

interface PlanReport {
  fits: boolean;
  /** The one that was asked whether the plan fits. */
  compiler?: string | null;
  programs: Record<string, { memory_bytes: number; memory: { temporaries: number }; compiler_bytes?: number }>;
  warnings: string[];
  origin: string;
  sparsecore?: string;
  model: { name: string; batch: number };
  hints?: Record<string, unknown>;
  predicted: {
    step_seconds: number;
    lower_bound_seconds: number | null;
    table_seconds: number;
    hidden_seconds?: number;
    host_seconds?: number;
    memory_bytes: number;
    capacity_bytes: number;
    host_memory_bytes?: number;
    host_capacity_bytes?: number;
    cache?: Record<string, RowCache>;
  };
  measured?: {
    ran_on: string;
    step_seconds: number;
    parts: { name: string; seconds: number; predicted_seconds: number }[];
  };
  baselines: Record<string, { step_seconds: number | null }>;
  work: { cause: string; resource: string; amount: number; seconds: number }[];
  collectives: Collective[];
  memory: {
    program: string;
    hosts?: number;
    devices: Record<Part, number>[];
    live_at_peak: { cause: string; part: Part; bytes: number }[];
  };
  timeline: Span[];
  owners: { busy_seconds: number; bytes_from_each: number; bytes_to_each: number }[];
  links: {
    network: string;
    shape: number[];
    /** Their numbers, in the row-major order of their places. */
    chips: number[];
    devices_per_chip: number;
    bandwidth: number;
    host_bandwidth: number;
    along: number[][];
    local: number;
    between_hosts: number;
  };
  groups: { cause: string; exchange: string }[];
  tables: StoredTable[];
  parameters: Parameter[];
  graph: Scope[];
}

interface Plan {
  cluster: string;
  memory_bytes?: number;
  mode: string;
  mesh: [string, number][];
  micro_batches?: number;
  recompute?: string[];
  sparsecore?: boolean;
  tensors: Record<string, Dims>;
  ops: Record<string, string | string[]>;
  tables: Record<string, { sharding: Placement }>;
  report: PlanReport;
}

interface Table extends StoredTable {
  /** Its rows wherever they are, or its most keys. */
  length: number;
  placement: Placement;
  bytes: number;
  kind: string;
  cache: RowCache | undefined;
}

/** A plan, with what is derived from it once. */
interface View {
  plan: Plan;
  report: PlanReport;
  devices: number;
  tables: Table[];
  tableNamed: Map<string, Table>;
  /** Null where all devices are alike. */
  fullest: number | null;
  slowest: number | null;
}

/** What the address keeps. An absent key has its default. */
type StateKey =
  | "at"
  | "side"
  | "device"
  | "to"
  | "table"
  | "tensor"
  | "node"
  | "find"
  | "kind"
  | "sort"
  | "page"
  | "traffic"
  | "more"
  | "theme"
  | "draft"
  | Setting;
type State = Partial<Record<StateKey, string>>;

interface Context {
  view: View;
  /** The two plans that are compared, if there are two. */
  pair: [View, View] | null;
  served: Served | null;
  state: State;
  device: number | null;
  table: Table | null;
  /** The cause under which the chosen table's work is listed. */
  cause: string | null;
  /** An undefined value takes the key away. Back undoes the change by itself, unless `isStep` is false. */
  set(changes: State, isStep?: boolean): void;
}

interface Section {
  id: string;
  label: string;
  question: string;
  /** It is drawn again when one of these changes. */
  keys: StateKey[];
  draw(context: Context): Child;
}

type Child = Node | string | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => void)>;

interface Box {
  members: Scope[];
  inputs: Map<Box, Reshard[]>;
}
