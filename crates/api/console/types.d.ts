// What the routes under /console/api answer with. Only the type checker reads this file.

type Child = Node | string | number | null | undefined | false | Child[];
type Params = Record<string, string | number | boolean | null | undefined>;
type Tone = "good" | "warn" | "bad" | "info" | "idle";

interface View {
  title: string;
  /** The entry of the menu that it is under. */
  section: string;
  /** What does the same in a shell. */
  command: string;
  subtitle?: Child;
  actions?: Child;
  body: Child;
}

interface Session {
  user: string;
  version: string;
  /** Each by the first function that needs it. */
  grants: string[];
  runs_jobs: boolean;
}

interface Master {
  address: string;
  role: "leader" | "follower" | "learner";
  drained: boolean;
  asked: boolean;
  /** Null if it does not answer. */
  minions: number | null;
  version: string | null;
}

interface Cluster {
  path: string;
  name: string;
  link: "up" | "down" | "unknown" | "refused";
  links: { from: string; to: string }[];
  up: number | null;
  total: number;
  status: {
    leader: string | null;
    term: number;
    epoch: number;
    level: number;
    revision: string;
    pending_keys: number;
    masters: Master[];
  } | null;
  silence: string | null;
}

interface Matter {
  weight: Tone;
  what: string;
  next: string;
  command: string | null;
  view: ["down" | "pending", string] | null;
}

interface LastRun {
  revision: string;
  current: boolean;
  at: string;
  highstate: boolean;
  result: boolean;
  states: number | null;
  failed: number | null;
  changed: number | null;
}

interface Minion {
  path: string;
  presence: "up" | "down" | "unknown" | null;
  last_seen: string | null;
  last_run: LastRun | null;
  grains: Record<string, unknown> | null;
}

interface Minions {
  matched: number;
  total: number;
  counts: Record<string, number | undefined>;
  revisions: { revision: string; minions: number; current: boolean }[];
  rows: Minion[];
}

interface Key {
  branch: string;
  id: string;
  state: "Pending" | "Accepted" | "Rejected" | "Denied";
  fingerprint: string;
}

interface LedgerCommand {
  index: number;
  at: string;
  who: string;
  master: string;
  events: { event: string; count: number; names: string[]; fingerprint: string | null; epoch: number | null; level: number | null }[];
}

interface Certificate {
  name: string;
  state: "requested" | "signed" | "revoked";
  fingerprint: string;
  alt_names: string[];
  ends: string | null;
  serial: string | null;
}

interface Progress {
  state: "running" | "paused" | "halted" | "cancelled" | "finished";
  ended: boolean;
  halted: string | null;
  cancelled_by: string | null;
  passed: number;
  failed: number;
  absent: number;
  at_work: number;
  waiting: number;
}

interface Counts {
  succeeded: number;
  failed: number;
  missing: number;
}

interface JobRow {
  jid: string;
  at: string;
  function: string;
  arguments: string;
  target: string;
  targets: number;
  user: string;
  kind: string | null;
  progress: Progress | null;
}

interface StateResult {
  id: string;
  function: string;
  name: string;
  result: boolean | null;
  comment: string;
  diff: string;
  changes: string;
  jid: string | null;
}

interface Content {
  text?: string;
  run?: { total: number; failed: number; changed: number; states: StateResult[] };
  left_out?: number;
}

interface Group {
  id: number;
  retcode: number | null;
  cause: string | null;
  count: number;
  minions: string[];
  content: Content | null;
}

interface Job {
  jid: string;
  at: string;
  function: string;
  arguments: string;
  target: string;
  user: string;
  metadata: string | null;
  targets: number;
  counts: Counts;
  groups: Group[];
  group_count: number;
  open: { cause: string; count: number; minions: string[] }[];
  progress: (Progress & { failures: string[][]; working: string[][]; steps: string[] | null; is_held: boolean }) | null;
  is_done: boolean;
}

interface Preview {
  targets: string[];
  unknown: string[];
  digest: string;
  command: string | null;
  fault: string | null;
}

interface Deed {
  by: string;
  at: string;
  master: string;
}

interface Revision {
  revision: string;
  current: boolean;
  inherited?: boolean;
  published?: Deed;
  activated?: Deed | null;
  commits?: string[];
}

interface Named {
  count: number;
  names: string[];
}

interface AuditEntry {
  id: string;
  time: string;
  kind: string;
  user: string;
  via: string;
  action: string;
  jid?: string;
  branch?: string;
  cause?: string;
  revision?: string;
  certname?: string;
  of?: string;
  arguments: string | null;
  minions: Named | null;
  outcomes: Record<string, Named>;
}

interface Timeline {
  now: number;
  pinged: number;
  lanes: { master: string; samples: { at: number; minions: number; leads: boolean }[]; drains: [number, number][] }[];
  pings: { start: number; end: number; missed: number }[];
}

interface Reads {
  login: string[];
  session: Session;
  overview: { attention: Matter[]; clusters: Cluster[] };
  minions: Minions;
  minion: Minion;
  keys: { total: number; rows: Key[]; troubles: string[] };
  ledger: { rows: LedgerCommand[]; next: number | null };
  tokens: Record<string, { ids: string; uses: number; expires: string; by: string; replace: boolean; branch: boolean }>;
  certificates: { has_ca: boolean; total: number; rows: Certificate[] };
  jobs: { rows: JobRow[]; next: string | null };
  outcomes: Record<string, Counts>;
  job: Job;
  unfinished: string[];
  revisions: Revision[];
  diff: { from: string; to: string; files: Record<string, string>; pillar: Record<string, string>; options_changed: boolean };
  audit: { next: { before: string; skip: number } | null; is_whole: boolean; rows: AuditEntry[] };
  drills: {
    running: { user: string; draining: string | null; is_stopping: boolean; timeline: Timeline } | null;
    failure: string | null;
    reports: string[];
  };
}

interface Writes {
  login: unknown;
  logout: unknown;
  keys: { changed: number; refused: string[] };
  tokens: { id: string; token: string };
  "revoke-token": unknown;
  certificates: unknown;
  preview: Preview;
  jobs: { jid: string };
  job: unknown;
  rollback: unknown;
  drills: unknown;
  "stop-drill": unknown;
}
