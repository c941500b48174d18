// The cards that say how good the model is, and what it rests on.

/**
 * One head in the best validation. A run that release 0.1 began has only `auc` and the points.
 * @typedef {object} Head
 * @property {string} [head] The name of its column.
 * @property {number} [rows]
 * @property {number} [mean] Of the labels or targets.
 * @property {number} [deviation] Of the targets.
 * @property {number} [auc]
 * @property {number} [pr_auc]
 * @property {number} [logloss]
 * @property {number} [rmse]
 * @property {number} [mae]
 * @property {number} [calibration]
 * @property {number[]} predicted
 * @property {number[]} observed
 * @property {number[]} [false_positives]
 * @property {number[]} [true_positives]
 *
 * @typedef {{valid_recall: number, valid_ndcg: number, popularity_recall: number,
 *            popularity_ndcg: number}} Retrieval
 * @typedef {Head & {step: number, other_heads?: Head[], retrieval?: Retrieval}} BestValidation
 */

const LEAKING_AUC = 0.999;
const MISCALIBRATION = 0.2; // How far the mean prediction may be from the mean, as a share of it.
const FEWEST_POSITIVES = 100; // With fewer, chance alone moves the figures a lot.

/** @type {(xs: number[], ys: number[]) => Point[]} */
const paired = (xs, ys) => xs.map((x, i) => [x, ys[i]]);

/** @type {(head: Head) => boolean} */
const isLabel = (head) => head.true_positives !== undefined;

/**
 * The logloss of predicting `rate` for every row, if that is the mean of the labels.
 * @type {(rate: number) => number}
 */
const baseLogloss = (rate) => -rate * Math.log(rate) - (1 - rate) * Math.log(1 - rate);

/**
 * How much lower the head's error is than that of always predicting the mean, as a share of it.
 * @type {(head: Head) => number}
 */
const gainOf = (head) =>
  isLabel(head)
    ? 1 - (head.logloss ?? NaN) / baseLogloss(head.mean ?? NaN)
    : 1 - (head.rmse ?? NaN) / (head.deviation ?? NaN);

/** @type {(head: Head) => string | null} */
function verdict(head) {
  const gain = gainOf(head);
  const [measure, guess] = isLabel(head)
    ? ["Logloss", `the base rate of ${rate(head.mean)}`]
    : ["RMSE", `the mean of ${brief(head.mean)}`];
  return Number.isFinite(gain)
    ? `${measure} is ${percent(Math.abs(gain))} ${gain >= 0 ? "lower" : "higher"} than for always predicting ${guess}.`
    : null;
}

/** @type {(head: Head) => string[]} */
function doubts(head) {
  const { rows = NaN, mean = NaN } = head;
  const calibration = head.calibration ?? NaN;
  const rarer = Math.round(rows * Math.min(mean, 1 - mean));
  const isThin = isLabel(head) && rarer < FEWEST_POSITIVES;
  /** @type {[boolean, string][]} */
  const checks = [
    [gainOf(head) <= 0, "The model is no better than that guess on these rows."],
    [(head.auc ?? 0) >= LEAKING_AUC, "An AUC this near to 1 often means that a column gives the label away."],
    [isThin, `Only about ${whole(rarer)} rows are of the rarer class, so these figures are rough.`],
    [isLabel(head) && !isThin && Math.abs(calibration - 1) > MISCALIBRATION,
      `The mean probability is ${brief(calibration)} times the base rate.`],
  ];
  return checks.filter(([applies]) => applies).map(([, text]) => text);
}

/** @type {(head: Head) => HTMLElement | null} */
function measuresTable(head) {
  const { mean = NaN, rmse = NaN, deviation = NaN } = head;
  const rows = isLabel(head)
    ? [
      ["AUC", decimals(head.auc), decimals(0.5)],
      ["logloss", decimals(head.logloss), decimals(baseLogloss(mean))],
      ["average precision", decimals(head.pr_auc), decimals(mean)],
      ["predicted / observed", decimals(head.calibration), decimals(1)],
    ]
    : [
      ["RMSE", brief(rmse), brief(deviation)],
      ["R²", decimals(1 - (rmse / deviation) ** 2), decimals(0)],
      ["MAE", brief(head.mae), ABSENT],
      ["predicted / observed", decimals(head.calibration), decimals(1)],
    ];
  return table(["", "#model", isLabel(head) ? "#base rate" : "#mean"], rows.filter(([, own]) => own !== ABSENT));
}

/** @type {(name: string) => Axis} */
const shareAxis = (name) => ({ name, spell: brief, from: 0, to: 1 });

/** @type {(head: Head) => Child[] | null} */
const rocChart = (head) =>
  chart("ROC", {
    lines: [{ name: "validation", style: "second", points: paired(head.false_positives ?? [], head.true_positives ?? []) }],
    x: shareAxis("false positive rate"),
    y: shareAxis("true positive rate"),
    guide: [[0, 0], [1, 1]],
    width: NARROW,
  });

/**
 * The points of the ROC curve and the base rate are enough to give it.
 * @type {(head: Head) => Child[] | null}
 */
function precisionChart({ false_positives: falsely = [], true_positives: truly = [], mean = NaN }) {
  /** @type {Point[]} */
  const points = truly.map((recall, i) => [recall, (recall * mean) / (recall * mean + falsely[i] * (1 - mean))]);
  return chart("Precision and recall", {
    lines: [{ name: "validation", style: "second", points: points.filter(([, y]) => Number.isFinite(y)) }],
    x: shareAxis("recall"),
    y: { name: "precision", spell: brief, from: 0 },
    guide: [[0, mean], [1, mean]],
    width: NARROW,
  });
}

/** @type {(head: Head) => Child[] | null} */
function calibrationChart(head) {
  const values = [...head.predicted, ...head.observed];
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = (most - least) / 20 || 1;
  const [from, to] = isLabel(head) ? [0, Math.min(1, 1.05 * most)] : [least - margin, most + margin];
  const spell = Math.max(-from, to) >= 10000 ? compact : brief;
  return chart("Calibration", {
    lines: [{ name: "validation", style: "second", points: paired(head.predicted, head.observed) }],
    x: { name: "predicted", spell, from, to },
    y: { name: "observed", spell, from, to },
    guide: [[from, from], [to, to]],
    width: isLabel(head) ? NARROW : 3 * NARROW,
  });
}

/** @type {(texts: string[]) => HTMLElement[]} */
const cautions = (texts) => texts.map((text) => element("p", { class: "caution" }, text));

/** @type {(head: Head) => HTMLElement} */
function headPanel(head) {
  const charts = { roc: rocChart(head), precision: precisionChart(head), calibration: calibrationChart(head) };
  const extent = head.rows ? `, in ${whole(head.rows)} rows` : "";
  return element("div", { class: `head ${isLabel(head) ? "label" : "target"}` },
    element("div", { class: "measures" },
      element("h3", {}, head.head),
      element("span", { class: "faint" }, isLabel(head) ? "a label" : "a target", extent),
      element("p", { class: "verdict" }, verdict(head)),
      measuresTable(head),
      ...cautions(doubts(head))),
    ...Object.entries(charts).map(([name, content]) => content && element("div", { class: name }, ...content)));
}

/** @type {(found: Retrieval, rows?: number) => HTMLElement} */
function retrievalPanel(found, rows) {
  const most = Math.max(found.valid_recall, found.valid_ndcg, found.popularity_recall, found.popularity_ndcg) || 1;
  /** @type {(measure: string, of: string, value: number) => Child[]} */
  const row = (measure, of, value) =>
    [measure, of, bar(value / most, of === "model" ? "first" : "faint"), decimals(value)];
  const lift = found.valid_ndcg / found.popularity_ndcg;
  return element("div", { class: "head retrieval" },
    element("div", { class: "measures" },
      element("h3", {}, "The top 10"),
      element("span", { class: "faint" }, `for ${whole(rows)} events`),
      element("p", { class: "verdict" },
        `${rate(found.valid_recall)} of the held-out items are in their user's top 10.`,
        Number.isFinite(lift) && ` NDCG is ${Number(lift.toPrecision(3))} times that of the most popular items.`),
      ...cautions(found.valid_ndcg > found.popularity_ndcg ? [] : ["The model adds nothing to popularity on these events."])),
    element("div", { class: "comparison" }, table(["", "", "", "#"], [
      row("recall", "model", found.valid_recall),
      row("", "popularity", found.popularity_recall),
      row("NDCG", "model", found.valid_ndcg),
      row("", "popularity", found.popularity_ndcg),
    ])));
}

/**
 * Why a finished run has no figures of its quality. Null if that is not known.
 * @type {(state: State) => string | null}
 */
function whyUnmeasured(state) {
  if (resultOf(state, "valid_rows") === 0) {
    return "No rows were held out, so this run did not measure it. muster eval does, on other rows.";
  }
  const isPartner = state.link && state.result && !seriesOf(state, lossName(state)).length;
  return isPartner ? "Only the party that has the labels can measure it. See that party's report." : null;
}

/** @type {Card} */
function qualityCard(state) {
  const { plots: best, command } = state;
  if (!best) {
    const cause = command === "train" && whyUnmeasured(state);
    return titled("Quality", cause && element("p", { class: "faint" }, cause));
  }
  const which = state.state === "finished" ? "the best" : "the best so far";
  const title = isFollowing(state)
    ? "Quality on the last file, whose rows were scored just before they were learned"
    : `Quality on the validation rows at step ${whole(best.step)}, ${which}`;
  const heads = best.retrieval ? [] : [best, ...(best.other_heads ?? [])];
  const isLearned = (resultOf(state, "last_pass_rows") ?? 0) > 0;
  return [
    element("h2", {}, title),
    best.retrieval && retrievalPanel(best.retrieval, best.rows),
    ...heads.map(headPanel),
    element("p", { class: "faint" },
      heads.some(isLabel) && "Guessing follows the dashed lines of ROC and precision. ",
      heads.length > 0 && "Perfect calibration follows the dashed diagonal. ",
      state.link && "The figures are of both parties' columns together. ",
      !isFollowing(state) && best.step === resultOf(state, "steps") && "The best step is the last, so longer training may do better. ",
      isLearned && "The model has since learned these rows too, in its last pass."),
  ];
}

/** @type {Card} */
function columnWarningsCard({ schema, column_warnings: warnings = [] }) {
  const advised = (schema?.columns ?? []).flatMap(({ name, advice }) => (advice ? [[name, advice]] : []));
  const rows = [...warnings, ...advised];
  return titled("Columns that need a look", table(["column", ""], rows),
    rows.some(([, text]) => text.includes("…")) &&
      element("p", { class: "faint" }, "This page holds no cells. Standard error has what … stands for."));
}

/**
 * A title gives it, since a table may show only the first few.
 * @type {(columns: unknown[]) => string}
 */
const columnCount = ({ length }) => `${whole(length)} column${length === 1 ? "" : "s"}`;

/** @type {Card} */
function importanceCard(state) {
  if (!state.importance) {
    return null;
  }
  const { names, rises, rows } = state.importance;
  const most = Math.max(...rises.map((rise) => rise ?? 0)) || 1;
  return titled(`Importance of ${columnCount(names)}`,
    table(["column", "", `#rise in ${lossName(state)}`], names.map((name, i) =>
      [name, bar(Math.max(rises[i] ?? 0, 0) / most), decimals(rises[i])])),
    element("p", { class: "faint" },
      `The rise when a column is shuffled, in a sample of ${whole(rows)} validation rows. `,
      element("code", {}, "muster eval --importance"), " takes more rows."));
}

/** @type {Card} */
function informationCard({ result }) {
  const own = /** @type {Record<string, number>} */ (result?.information_values ?? {});
  const theirs = /** @type {number[]} */ (result?.partner_information_values ?? []);
  const all = [
    ...Object.entries(own).map(([name, value]) => ({ name, value })),
    ...theirs.map((value, i) => ({ name: `the partner's feature ${i + 1}`, value })),
  ].sort((one, other) => other.value - one.value);
  return titled("Information value", table(["column", "", "#value"], all.map(({ name, value }) =>
    [name, bar(value / (all[0].value || 1)), decimals(value)])),
  all.length > 0 && element("p", { class: "faint" },
    "Each column is taken alone. Under 0.02 is commonly read as useless, and over 0.3 as strong."));
}

/** @type {(state: State) => Mark[]} */
const bestMarks = (state) =>
  state.plots && !isFollowing(state)
    ? [{ at: state.plots.step, style: "best", text: `the best validation, at step ${whole(state.plots.step)}` }]
    : [];

/** @type {(title: string, lines: Line[], state: State) => Child[] | null} */
const stepChart = (title, lines, state) =>
  chart(title, { lines, x: { name: "step", spell: whole, from: 0 }, y: { name: "", spell: brief }, marks: bestMarks(state) });

/** @type {(state: State, name: string) => Line[]} */
const trainingAndValidation = ({ curves }, name) => [
  { name: "training", style: "first", points: curves[`train_${name}`] },
  { name: "validation", style: "second", points: curves[`valid_${name}`] },
];

/** @type {(state: State) => boolean} */
const isRetrieval = (state) => state.curves.valid_ndcg.length > 0;

/**
 * Two towers are validated by their ranking, which cannot share an axis with their loss.
 * @type {Card}
 */
const lossCard = (state) =>
  stepChart(lossName(state) === "loss" ? "Loss" : "Logloss",
    trainingAndValidation(state, "logloss").slice(0, isRetrieval(state) ? 1 : 2), state);

/** @type {Card} */
const aucCard = (state) => stepChart("AUC", trainingAndValidation(state, "auc"), state);

/** @type {Card} */
function rankingCard(state) {
  const { valid_recall: recalls, valid_ndcg: gains } = state.curves;
  const popular = state.plots?.retrieval?.popularity_ndcg;
  return stepChart("The top 10", [
    { name: "recall", style: "first", points: recalls },
    { name: "NDCG", style: "second", points: gains },
    { name: "popularity's NDCG", style: "faint", points: popular === undefined ? [] : gains.map(([step]) => [step, popular]) },
  ], state);
}

/** @type {Card} */
const schemaCard = ({ schema }) =>
  titled(columnCount(schema?.columns ?? []), schema && table(["column", "kind", "#values", "#missing"],
    schema.columns.map(({ name, kind, table: side, distinct, missing, sampled }) =>
      [name, side ? `${kind}, in --${side}` : kind, whole(distinct),
        percent((missing ?? NaN) / (sampled ?? schema.sampled))])));
