// The state that the page draws, and what in it needs a look.

/**
 * @typedef {{name: string, tags: Record<string, string>, value?: number | null, count?: number,
 *            sum?: number, p50?: number, p99?: number}} Sample
 * @typedef {{role: string, name: string, host: string, pid: number, waiting_for: string}} Member
 * @typedef {{sink: string, sent: number, queued: number, dropped: number, trouble: string,
 *            failing: boolean}} Sink
 * @typedef {{name: string, kind: string, table?: string, distinct?: number, missing?: number,
 *            sampled?: number, advice?: string}} Column
 *
 * @typedef {object} State
 * @property {string} release
 * @property {string} command
 * @property {string} name
 * @property {string} state
 * @property {string} [reason]
 * @property {string} time
 * @property {number} seconds
 * @property {{stage: string, done: number, total: number, idle_seconds: number,
 *             seconds_left: number | null}} progress
 * @property {Record<string, Point[]>} curves
 * @property {{at: number, time: string, level: string, text: string}[]} messages
 * @property {{at: number, step: number}[]} checkpoints
 * @property {Record<string, number>} spent
 * @property {BestValidation} [plots]
 * @property {{rows: number, names: string[], rises: (number | null)[]}} [importance]
 * @property {[column: string, text: string][]} [column_warnings]
 * @property {Sample[]} series
 * @property {Sink[]} sinks
 * @property {Member[]} [members]
 * @property {{up: boolean, obstacle: string, waiting_seconds: number}} [link]
 * @property {[string, string][]} [settings]
 * @property {{rows: number, sampled: number, columns: Column[]}} [schema]
 * @property {string} [last_file]
 * @property {Record<string, unknown>} [result]
 */

const STUCK_SECONDS = 5;
const SLOW_WORKER = 2; // Times the others' median.
const FEWEST_SLICES = 100;
const LOW_JOIN_RATE = 0.1;

/** @type {(state: State, name: string, tags?: Record<string, string>) => Sample[]} */
const seriesOf = (state, name, tags = {}) =>
  state.series.filter((sample) =>
    sample.name === name && Object.entries(tags).every(([key, value]) => sample.tags[key] === value));

/** @type {(state: State, name: string, tags?: Record<string, string>) => number | undefined} */
const valueOf = (state, name, tags) => seriesOf(state, name, tags)[0]?.value ?? undefined;

/** @type {(state: State, key: string) => number | undefined} */
function resultOf(state, key) {
  const value = state.result?.[key];
  return typeof value === "number" ? value : undefined;
}

/**
 * The loss is logloss only for a model of one label.
 * @type {(state: State) => string}
 */
const lossName = (state) => (seriesOf(state, "loss").length > 0 ? "loss" : "logloss");

/**
 * Of a program of the user's only the checkpoints are timed, and they are not the whole.
 * @type {(state: State) => Record<string, number>}
 */
const timeSpent = ({ command, spent }) => (command === "run" ? {} : spent);

/** @type {(state: State) => boolean} */
const isFollowing = (state) => new Map(state.settings).has("--follow");

/** @typedef {(state: State) => string[]} Finder */

/** @type {Finder} */
function findStall(state) {
  const { progress, members, link } = state;
  if (state.state !== "running") {
    return [];
  }
  if (link && !link.up) {
    return [`There is no link to the other party: ${link.obstacle}.`];
  }
  if (link && link.waiting_seconds >= STUCK_SECONDS) {
    return [`The other party is connected, and has kept this one waiting for ${duration(link.waiting_seconds)}.`];
  }
  const wish = members?.[0]?.waiting_for;
  const cores = valueOf(state, "busy_cores", { member: "coordinator" }) ?? 0;
  const cause = wish && !wish.startsWith("nothing")
    ? `The coordinator is waiting for ${wish}.`
    : `The process keeps ${cores.toFixed(1)} cores busy.`;
  // A program of the user's reports no progress, and it is no fault that no file has arrived.
  const isMeasured = state.command !== "run" && wish !== "the next file";
  return isMeasured && progress.idle_seconds >= STUCK_SECONDS
    ? [`No progress for ${duration(progress.idle_seconds)}. ${cause}`]
    : [];
}

/** @type {Finder} */
function findSlowWorkers(state) {
  const present = new Set(state.members?.map((member) => member.name));
  const times = seriesOf(state, "slice_seconds")
    .filter((sample) => present.has(sample.tags.member) && (sample.count ?? 0) >= FEWEST_SLICES)
    .map(({ tags, p50 = 0, sum = 0, count = 1 }) =>
      ({ name: tags.member, usual: state.state === "running" ? p50 : sum / count }))
    .sort((one, other) => one.usual - other.usual);
  const median = times[Math.floor((times.length - 1) / 2)]?.usual;
  return times
    .filter(({ usual }) => usual > SLOW_WORKER * median)
    .map(({ name, usual }) => `${name} takes ${duration(usual)} for a slice, and others ${duration(median)}.`);
}

/** @type {Finder} */
function findOverhead(state) {
  const spent = timeSpent(state);
  const total = Object.values(spent).reduce((sum, seconds) => sum + seconds, 0);
  const advice = { checkpoints: "--checkpoint-every", validation: "--eval-every" };
  return Object.entries(isFollowing(state) ? {} : advice)
    .filter(([purpose]) => total >= 10 && spent[purpose] > total / 3)
    .map(([purpose, flag]) =>
      `${percent(spent[purpose] / total)} of the time goes on ${purpose}; raise ${flag}.`);
}

/** @type {Finder} */
function findPoorJoin(state) {
  const own = valueOf(state, "join_rate", { side: "own" }) ?? 1;
  const peer = valueOf(state, "join_rate", { side: "peer" }) ?? 1;
  const barren = seriesOf(state, "join_rows_by", { fate: "joined" })
    .filter((sample) => sample.value === 0)
    .map(({ tags }) => `${tags.column} = ${tags.value}`);
  const more = barren.length > 5 ? `, and ${barren.length - 5} more` : "";
  if (Math.max(own, peer) < LOW_JOIN_RATE) {
    return [`Only ${percent(own)} of the rows here and ${percent(peer)} of the other party's ids are joined.`];
  }
  return barren.length > 0 ? [`No row is joined where ${barren.slice(0, 5).join(", ")}${more}.`] : [];
}

/** @type {Finder} */
const findLostMetrics = ({ sinks }) =>
  sinks
    .filter((sink) => sink.failing || sink.dropped > 0)
    .map((sink) => `Metrics for ${sink.sink}: ${sink.trouble}; ${whole(sink.dropped)} dropped.`);

/**
 * Those about a column have a card of their own.
 * @type {Finder}
 */
const findEarlyWarnings = (state) =>
  (valueOf(state, "early_warnings") ?? 0) > (state.column_warnings?.length ?? 0)
    ? ["There were warnings before the work began; see standard error."]
    : [];

/** @type {Finder} */
const findEnding = ({ state, reason }) => {
  if (state === "unreachable") {
    return ["The run does not answer. If it has ended, the report in its directory says how."];
  }
  return reason ? [reason] : [];
};

/** @type {Finder} */
const findings = (state) =>
  [findEnding, findStall, findSlowWorkers, findOverhead, findPoorJoin, findLostMetrics, findEarlyWarnings]
    .flatMap((find) => find(state));
