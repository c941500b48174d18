// The summary, the cards about operations, and the order of all cards.

/** @type {(state: State, curve: string) => number | undefined} */
const lastOf = (state, curve) => state.curves[curve].at(-1)?.[1];

/** @type {Card} */
function progressLine({ state, members, progress: { stage, done, total, seconds_left: left } }) {
  const extent = total > 0 ? `${compact(done)} of ${compact(total)} rows` : `${compact(done)} rows`;
  const rest = left === null ? "" : `, ${duration(Math.ceil(left))} left`;
  return state === "running" && stage && members?.[0]?.waiting_for !== "the next file"
    ? [total > 0 && bar(done / total), element("p", { id: "progress" }, `${stage}: ${extent}${rest}`)]
    : null;
}

/** @type {Card} */
function summaryCard(state) {
  const validLoss = resultOf(state, `valid_${lossName(state)}`) ?? lastOf(state, "valid_logloss");
  const eventTime = valueOf(state, "event_time_seconds");
  return [
    element("h1", {}, state.name),
    element("span", { class: `badge ${state.state}` }, state.state),
    element("span", { class: "faint" }, `muster ${state.command} ${state.release}, at ${state.time}`),
    ...(progressLine(state) ?? []),
    figures([
      ["model", new Map(state.settings).get("--model") ?? ABSENT],
      ["validation AUC", decimals(resultOf(state, "valid_auc") ?? lastOf(state, "valid_auc"))],
      ["without the partner", decimals(resultOf(state, "valid_auc_alone") ?? resultOf(state, "valid_rmse_alone"))],
      ["the partner's lift", decimals(resultOf(state, "lift"))],
      ["KS", decimals(resultOf(state, "valid_ks"))],
      ["validation RMSE", brief(resultOf(state, "valid_rmse"))],
      ["recall at 10", decimals(resultOf(state, "valid_recall") ?? lastOf(state, "valid_recall"))],
      ["NDCG at 10", decimals(resultOf(state, "valid_ndcg") ?? lastOf(state, "valid_ndcg"))],
      [`validation ${lossName(state)}`, isRetrieval(state) ? ABSENT : decimals(validLoss)],
      ["best step", isFollowing(state) ? ABSENT : whole(state.plots?.step)],
      ["files learned", whole(valueOf(state, "files_learned"))],
      ["last file", state.last_file ?? ABSENT],
      ["files waiting", whole(valueOf(state, "files_waiting"))],
      ["files set aside", whole(valueOf(state, "files_set_aside"))],
      ["step", whole(resultOf(state, "steps") ?? valueOf(state, "step"))],
      [`training ${lossName(state)}`, decimals(lastOf(state, "train_logloss"))],
      ["rows/s", compact(resultOf(state, "rows_per_second") ?? lastOf(state, "rows_per_second"))],
      ["ids", compact(resultOf(state, "ids") ?? valueOf(state, "table_ids"))],
      ["table", bytes(valueOf(state, "table_bytes"))],
      ["running time", duration(state.seconds)],
      ["event time", spelling((at) => new Date(1000 * at).toISOString().slice(0, 19))(eventTime)],
    ]),
  ];
}

/** @type {Card} */
function findingsCard(state) {
  const items = findings(state).map((text) => element("li", {}, text));
  return items.length > 0 ? [element("ul", {}, ...items)] : null;
}

/** @type {Card} */
const operationsHeading = ({ command }) => (command === "train" ? [element("h2", {}, "Operations")] : null);

/** @type {Card} */
const throughputCard = ({ curves, checkpoints, messages, seconds }) =>
  chart("Throughput", {
    lines: [{ name: "rows/s", style: "first", points: curves.rows_per_second }],
    x: { name: "running time", spell: duration, from: 0, to: seconds },
    y: { name: "", spell: compact, from: 0 },
    marks: [
      ...checkpoints.map(({ at, step }) => ({ at, style: "checkpoint", text: `saved step ${whole(step)}` })),
      ...messages
        .filter(({ level }) => level !== "note")
        .map(({ at, level, text }) => ({ at, style: level, text })),
    ],
  });

/** @type {Card} */
function timeCard(state) {
  /** @type {Record<string, string>} */
  const names = { feed: "ordering rows", dedupe: "finding distinct ids", peer: "waiting for the other party" };
  const parts = Object.entries(timeSpent(state)).filter(([, seconds]) => seconds > 0);
  const total = parts.reduce((sum, [, seconds]) => sum + seconds, 0);
  return titled("Where time goes", table(["", "", "#share", "#time"], parts.map(([purpose, seconds]) =>
    [names[purpose] ?? purpose, bar(seconds / total), percent(seconds / total), duration(seconds)])));
}

/** @type {Card} */
function membersCard(state) {
  const isOver = state.state !== "running";
  const rows = (state.members ?? []).map(({ role, name, host, pid, waiting_for: wish }) => {
    const slices = seriesOf(state, "slice_seconds", { member: name })[0];
    return [name, role, host, String(pid), whole(slices?.count), duration(slices?.p50),
      spelling((cores) => cores.toFixed(2))(valueOf(state, "busy_cores", { member: name })),
      bytes(valueOf(state, "memory_bytes", { member: name })), isOver ? ABSENT : wish];
  });
  const headings = ["name", "role", "host", "#pid", "#slices", "#a slice", "#busy cores", "#memory", "waiting for"];
  return titled("Members", table(headings, rows), seriesOf(state, "members").length > 0 && figures([
    ["restarts", whole(valueOf(state, "restarts"))],
    ["rollbacks", whole(valueOf(state, "rollbacks"))],
    ["leases reissued", whole(valueOf(state, "leases_reissued"))],
    ["wait at a step's barrier", duration(seriesOf(state, "barrier_seconds", { barrier: "step" })[0]?.p50)],
  ]));
}

/** @type {Card} */
function linkCard(state) {
  /** @type {(name: string) => string} */
  const count = (name) => whole(valueOf(state, name));
  /** @type {(name: string) => string} */
  const total = (name) => duration(seriesOf(state, name)[0]?.sum);
  const standing = state.link?.up ? "up" : "down";
  return titled("Link to the other party", state.link && figures([
    ["link", state.state === "running" ? standing : ABSENT],
    ["sent", count("bridge_sent")],
    ["received", count("bridge_received")],
    ["resent", count("bridge_resent")],
    ["unacknowledged", count("bridge_queue_depth")],
    ["reconnections", count("bridge_reconnections")],
    ["connecting", total("bridge_connect_seconds")],
    ["waiting", total("bridge_wait_seconds")],
    ["draining", total("bridge_drain_seconds")],
    ["durable here", whole(valueOf(state, "durable_index", { side: "own" }))],
    ["durable there", whole(valueOf(state, "durable_index", { side: "peer" }))],
  ]));
}

/** @type {Card} */
const joinCard = (state) =>
  titled("Join", seriesOf(state, "join_read_index").length > 0 && figures([
    ["joined", whole(valueOf(state, "join_rows", { fate: "joined" }))],
    ["unjoined", whole(valueOf(state, "join_rows", { fate: "unjoined" }))],
    ["negatives", whole(valueOf(state, "join_rows", { fate: "negative" }))],
    ["join rate here", percent(valueOf(state, "join_rate", { side: "own" }))],
    ["join rate there", percent(valueOf(state, "join_rate", { side: "peer" }))],
    ["ids compared here", whole(valueOf(state, "join_read_index", { side: "own" }))],
    ["ids compared there", whole(valueOf(state, "join_read_index", { side: "peer" }))],
    ["blocks", whole(valueOf(state, "join_block_index"))],
    ["to write one", duration(seriesOf(state, "join_block_seconds")[0]?.p50)],
  ]));

/** @type {Card} */
function joinByCard(state) {
  /** @type {Map<string, Record<string, number>>} */
  const groups = new Map();
  for (const { tags, value } of seriesOf(state, "join_rows_by")) {
    const key = JSON.stringify([tags.column, tags.value]);
    groups.set(key, { ...groups.get(key), [tags.fate]: value ?? 0 });
  }
  const rows = [...groups]
    .map(([key, counts]) => ({ key, counts, rate: counts.joined / (counts.joined + counts.unjoined) }))
    .sort((one, other) => one.rate - other.rate)
    .map(({ key, counts, rate }) =>
      [...JSON.parse(key), whole(counts.joined), whole(counts.unjoined), whole(counts.negative),
        percent(rate), bar(rate)]);
  return titled("Join by column, worst first",
    table(["column", "value", "#joined", "#unjoined", "#negatives", "#join rate", ""], rows));
}

/** @type {Card} */
const stagesCard = (state) =>
  titled("Input", table(["stage", "#rows", "#a chunk", "#slowest 1%"],
    seriesOf(state, "input_seconds").map(({ tags, p50, p99 }) =>
      [tags.stage, whole(valueOf(state, "input_index", tags)), duration(p50), duration(p99)])));

/** @type {Card} */
const seriesCard = ({ command, series }) =>
  titled("Latest figures", command === "run" && table(["name", "tags", "#value", "#timings", "#median"],
    series.map(({ name, tags, value, count, p50 }) => [
      name,
      Object.entries(tags).map(([key, text]) => `${key}=${text}`).join(" "),
      Number.isInteger(value) ? whole(value) : brief(value),
      whole(count),
      duration(p50),
    ])));

/** @type {Card} */
const sinksCard = ({ sinks }) =>
  titled("Metrics", table(["sink", "#sent", "#queued", "#dropped"], sinks.map((sink) =>
    [sink.sink, whole(sink.sent), whole(sink.queued), whole(sink.dropped)])));

/** @type {Card} */
const messagesCard = ({ messages }) =>
  titled("Messages, newest first", table(["UTC", ""], [...messages].reverse().map(({ time, level, text }) =>
    [element("time", {}, time.slice(0, 19).replace("T", " ")), element("span", { class: level }, text)])));

/** @type {Card} */
const settingsCard = ({ settings }) => titled("Settings", table(["", ""], settings ?? []));

/** @type {Card} */
const resultCard = ({ result }) =>
  titled("Result", table(["", "#"], Object.entries(result ?? {}).flatMap(([key, value]) =>
    typeof value === "number"
      ? [[key, Number.isInteger(value) || value >= 1000 ? whole(value) : decimals(value)]]
      : [])));

/** @type {[id: string, card: Card, isWide?: boolean][]} */
const CARDS = [
  ["summary", summaryCard, true],
  ["findings", findingsCard, true],
  ["quality", qualityCard, true],
  ["column-warnings", columnWarningsCard, true],
  ["importance", importanceCard],
  ["information", informationCard],
  ["ranking", rankingCard],
  ["schema", schemaCard],
  ["loss", lossCard],
  ["auc", aucCard],
  ["operations", operationsHeading, true],
  ["throughput", throughputCard],
  ["time", timeCard],
  ["join", joinCard],
  ["members", membersCard, true],
  ["series", seriesCard, true],
  ["link", linkCard, true],
  ["join-by", joinByCard, true],
  ["messages", messagesCard, true],
  ["settings", settingsCard],
  ["result", resultCard],
  ["input", stagesCard],
  ["sinks", sinksCard],
];
