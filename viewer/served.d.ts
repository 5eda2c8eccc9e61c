// What a page that is served knows beyond its plans.

interface Served {
  /** How `compile` is given the model. Empty if that is in no file. */
  model: string[];
  /** The command that starts this server again, if one does. */
  restart: string[];
  /** Whether the target's compiler is asked about a plan that is nearly full. */
  judges: boolean;
  /** Equal for servers of the same model and first plan. */
  identity: string;
}

/** `model` is a JSON merge patch. `lent` is a mesh that a pin brought into the hints, and that goes with the last such pin. */
type Setting = "cluster" | "batch" | "memory" | "hints" | "model" | "lent";
type Settings = Record<Setting, string>;
/** The settings that differ from the first plan's. */
type Edits = Partial<Settings>;
type Trial = { cluster?: string; hints?: Record<string, unknown>; model?: Record<string, unknown> };

interface Plan {
  chip?: object;
  host_memory_bytes?: number;
  sparsecore?: boolean;
}

interface StoredTable {
  pinned_by_model?: boolean;
}

interface View {
  edits?: Edits;
}

interface Context {
  tryOut(trial: Trial): void;
}
