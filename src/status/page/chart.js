// Line charts, as SVG.

/** @typedef {[number, number]} Point */
/** @typedef {{name: string, style: string, points: Point[]}} Line */
/** @typedef {{at: number, style: string, text: string}} Mark */
/** @typedef {{name: string, spell: Spelling, from?: number, to?: number}} Axis */

/**
 * `guide` has the two ends of a dashed line.
 * @typedef {{lines: Line[], x: Axis, y: Axis, marks?: Mark[], guide?: Point[], width?: number}} Plan
 */

const FRAME = { height: 236, left: 52, margin: 14, top: 8, bottom: 200 };
const WIDE = 580;
const NARROW = 290;
const MOST_DOTS = 40;
/** @type {Record<string, string>} */
const MARK_NAMES = { warning: "fault", best: "best step" };

/**
 * Round ticks over the values, and where a value falls between two pixels.
 * @param {Axis} axis
 * @param {number[]} values
 * @param {number} first
 * @param {number} last
 */
function scale(axis, values, first, last) {
  let low = axis.from ?? Math.min(...values);
  let high = axis.to ?? Math.max(...values);
  const margin = high > low ? (high - low) / 25 : Math.abs(high) / 50 || 1;
  low -= axis.from === undefined ? margin : 0;
  high += axis.to === undefined || high <= low ? margin : 0;
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const stride = power * ([1, 2, 5].find((times) => (high - low) / (times * power) <= 6) ?? 10);
  const ticks = [];
  for (let i = Math.ceil(low / stride); i * stride <= high && ticks.length < 8; i++) {
    ticks.push(i * stride);
  }
  /** @type {(value: number) => number} */
  const place = (value) => Number((first + ((value - low) / (high - low)) * (last - first)).toFixed(1));
  return { ticks, place };
}

/** @typedef {ReturnType<typeof scale>} Scale */

/** @type {(plan: Plan) => number} */
const rightEdge = ({ width = WIDE }) => width - FRAME.margin;

/** @type {(plan: Plan, across: Scale, up: Scale) => SVGElement[]} */
const drawAxes = (plan, across, up) => [
  ...up.ticks.flatMap((tick) => [
    shape("path", { class: "grid", d: `M${FRAME.left} ${up.place(tick)}H${rightEdge(plan)}` }),
    shape("text", { x: FRAME.left - 6, y: up.place(tick) + 4, "text-anchor": "end" },
      plan.y.spell(tick)),
  ]),
  ...across.ticks.map((tick) =>
    shape("text", { x: across.place(tick), y: FRAME.bottom + 16, "text-anchor": "middle" },
      plan.x.spell(tick))),
  shape("text", { x: rightEdge(plan), y: FRAME.height - 3, "text-anchor": "end" },
    plan.x.name),
  shape("text", { x: -FRAME.top, y: 10, transform: "rotate(-90)", "text-anchor": "end" }, plan.y.name),
];

/**
 * Every point can be hovered over for its value, but only those of a short line are shown.
 * @type {(plan: Plan, line: Line, across: Scale, up: Scale) => SVGElement}
 */
function drawLine(plan, line, across, up) {
  const corners = line.points.map(([x, y]) => `${across.place(x)},${up.place(y)}`);
  const look = line.points.length <= MOST_DOTS ? { r: 2.5, opacity: 1 } : { r: 4, opacity: 0 };
  const dots = line.points.map(([x, y]) =>
    shape("circle", { class: "dot", cx: across.place(x), cy: up.place(y), ...look },
      shape("title", {}, `${line.name}: ${plan.y.spell(y)} at ${plan.x.name} ${plan.x.spell(x)}`)));
  return shape("g", { class: line.style, "data-name": line.name },
    shape("polyline", { class: "line", points: corners.join(" ") }), ...dots);
}

/** @type {(mark: Mark, across: Scale) => SVGElement} */
function drawMark(mark, across) {
  const top = mark.style === "checkpoint" ? FRAME.bottom - 9 : FRAME.top;
  return shape("path", { class: `mark ${mark.style}`, d: `M${across.place(mark.at)} ${FRAME.bottom}V${top}` },
    shape("title", {}, mark.text));
}

/**
 * A title, a legend and the chart. Null if no line has a point.
 * @type {(title: string, plan: Plan) => Child[] | null}
 */
function chart(title, plan) {
  const lines = plan.lines.filter((line) => line.points.length > 0);
  const points = lines.flatMap((line) => line.points);
  const marks = plan.marks ?? [];
  if (points.length === 0) {
    return null;
  }
  const across = scale(plan.x, [...points.map(([x]) => x), ...marks.map(({ at }) => at)], FRAME.left, rightEdge(plan));
  const up = scale(plan.y, points.map(([, y]) => y), FRAME.bottom, FRAME.top);
  const keys = [
    ...(plan.guide ? [] : lines).map((line) => element("span", { class: line.style }, `━ ${line.name}`)),
    ...[...new Set(marks.map((mark) => mark.style))].map((style) =>
      element("span", { class: style }, `┃ ${MARK_NAMES[style] ?? style}`)),
  ];
  const guide = plan.guide?.map(([x, y]) => `${across.place(x)},${up.place(y)}`).join(" ");
  return [
    element("div", { class: "legend" }, ...keys),
    element("h2", {}, title),
    shape("svg", { viewBox: `0 0 ${plan.width ?? WIDE} ${FRAME.height}`, role: "img", "aria-label": title },
      ...drawAxes(plan, across, up),
      guide && shape("polyline", { class: "guide", points: guide }),
      ...lines.map((line) => drawLine(plan, line, across, up)),
      ...marks.map((mark) => drawMark(mark, across))),
  ];
}
