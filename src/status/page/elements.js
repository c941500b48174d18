// Elements and spellings. Whatever comes from the state enters the page as a text node.

/** @typedef {Node | string | null | false | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} T
 * @param {T} node
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child) {
      node.append(child);
    }
  }
  return node;
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => HTMLElement} */
const element = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(share: number, style?: string) => HTMLElement} */
const bar = (share, style = "first") =>
  element("div", { class: `bar ${style}` }, element("div", { style: `width: ${(100 * share).toFixed(1)}%` }));

/**
 * A card gives its content, or null if the run has nothing for it.
 * @typedef {(state: State) => Child[] | null} Card
 */

/** @type {(title: string, ...content: Child[]) => Child[] | null} */
const titled = (title, ...content) =>
  content.some(Boolean) ? [element("h2", {}, title), ...content] : null;

/**
 * A heading that starts with # is of a column of numbers. Null if there are no rows.
 * @type {(headings: string[], rows: Child[][]) => HTMLElement | null}
 */
function table(headings, rows) {
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const line = (tag, cells) =>
    element("tr", {}, ...cells.map((cell, i) =>
      element(tag, headings[i].startsWith("#") ? { class: "number" } : {}, cell)));
  const head = line("th", headings.map((heading) => heading.replace("#", "")));
  const body = rows.map((cells) => line("td", cells));
  return rows.length > 0
    ? element("div", { class: "scroll" }, element("table", {}, head, ...body))
    : null;
}

const ABSENT = "–";

/** @type {(pairs: [string, string][]) => HTMLElement} */
const figures = (pairs) =>
  element("dl", { class: "figures" }, ...pairs
    .filter(([, value]) => value !== ABSENT)
    .map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));

/** @typedef {(value: number | null | undefined) => string} Spelling */

/** @type {(spell: (value: number) => string) => Spelling} */
const spelling = (spell) => (value) =>
  typeof value === "number" && Number.isFinite(value) ? spell(value) : ABSENT;

const whole = spelling((value) => Math.round(value).toLocaleString("en-US"));
const decimals = spelling((value) => value.toFixed(4));
const percent = spelling((value) => `${(100 * value).toFixed(1)}%`);
const rate = spelling((value) => `${Number((100 * value).toPrecision(3))}%`);
const brief = spelling((value) => String(Number(value.toPrecision(4))));
const compact = spelling((value) =>
  value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }));

const bytes = spelling((value) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${(value / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

const duration = spelling((seconds) => {
  if (seconds > 0 && seconds < 1) {
    return `${Number((1000 * seconds).toPrecision(2))} ms`;
  }
  if (seconds < 59.5) {
    return `${Number(seconds.toPrecision(2))} s`;
  }
  const minutes = Math.floor(Math.round(seconds) / 60);
  return minutes < 60
    ? `${minutes} min ${Math.round(seconds) % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});
