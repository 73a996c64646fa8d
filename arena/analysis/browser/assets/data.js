// What the page has been told, and the helpers that every part uses.
// Users' text reaches the document only through `makeElement`, and Plotly only through `escapeText`.

const byId = (id) => document.getElementById(id);
const SOURCE = document.body.dataset.source;
const RUN = { name: "run", of: (run) => run.label };

const store = {
  runs: [],
  columns: [], // each has a `name`, and `of` gives a run's value
  ratings: [], // the channels that hold ratings
  logged: new Map(), // the other channels, by name
  axes: [],
  opening: { color: [], free: [], smooth: 0, band: "relative" },
  lasts: new Map(), // by run and then channel
  details: new Map(), // by run
  unread: 0,
};

function makeElement(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Leaves equal text alone, so that a refresh does not undo a selection.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Tells whether an element was last drawn from other things than these, and notes that it is now.
function needsDrawing(element, ...things) {
  const isSame = element.drawnFrom?.length === things.length && things.every((thing, i) => thing === element.drawnFrom[i]);
  element.drawnFrom = things;
  return !isSame;
}

// Plotly reads tags, entities and `%{templates}` in any text that it draws.
const escapeText = (text) => String(text).replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

const shortenText = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function formatValue(value, digits = 4) {
  if (typeof value !== "number") return value ?? "none";
  if (Number.isInteger(value) && Math.abs(value) < 1e9) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) >= 1e6 || Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

// Orders numbers first, then text, and then what is missing. Numbers inside text go by their values.
const collator = new Intl.Collator("en");
const splitNumbers = (text) => text.split(/((?:(?<==)-)?\d+(?:\.\d+)?(?:e[-+]?\d+(?![a-z]))?)/i);
function compareValues(a, b) {
  const [first, second] = [a, b].map((v) => (v == null ? 2 : typeof v === "number" ? 0 : 1));
  if (first !== 1 || second !== 1) return first - second || (first === 0 ? a - b : 0);
  const [ours, theirs] = [splitNumbers(a), splitNumbers(b)];
  const compareParts = (part, i) => (i >= theirs.length ? 1 : i % 2 ? part - theirs[i] : collator.compare(part, theirs[i]));
  return ours.reduce((found, part, i) => found || compareParts(part, i), 0) || collator.compare(a, b);
}

// Returns the distinct values that some columns have in some runs, each with its runs.
function groupRuns(columns, runs) {
  const groups = Map.groupBy(runs, (run) => JSON.stringify(columns.map((column) => column.of(run))));
  return [...groups.values()].map((members) => ({ members, values: columns.map((column) => column.of(members[0])) }));
}

const sortGroups = (groups) => groups.sort((a, b) => a.values.reduce((found, value, i) => found || compareValues(value, b.values[i]), 0));

// A param that a run lacks is left out, unless it lacks them all.
function describeValues(columns, values) {
  const words = columns.map((column, i) => (column === RUN ? values[i] : `${column.name}=${formatValue(values[i], 6)}`));
  return words.filter((_, i) => values[i] != null || values.every((value) => value == null)).join(" ");
}

const findColumn = (name) => (name === "run" ? RUN : store.columns.find((column) => column.name === name));

function decodeBytes(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

// An array's first byte is the size of its floats.
function decodeArray(base64) {
  const bytes = decodeBytes(base64);
  const floats = new (bytes[0] === 4 ? Float32Array : Float64Array)(bytes.slice(1).buffer);
  return Array.from(floats, (value) => (Math.abs(value) < 1e-300 ? 0 : value)); // Plotly cannot scale an axis to less
}

// Adds a batch of points to the channels' curves. A curve is a function, so that only those that are
// drawn are decoded, and it is replaced whenever its points change.
function takeCurves({ channels, arrays }, findChannel) {
  for (const [name, rows] of channels) {
    const { curves } = findChannel(name);
    for (const [place, kept, xs, ys] of rows) {
      const run = store.runs[place].name;
      const before = kept ? curves.get(run)() : null;
      const decode = (ids, earlier) =>
        Object.fromEntries(Object.entries(ids).map(([key, id]) => [key.replace(/^rated\./, ""), (earlier?.[key].slice(0, kept) ?? []).concat(decodeArray(arrays[id]))]));
      const read = () => ({ xs: decode(xs, before?.xs), ys: decode(ys, before?.ys) });
      let points = null;
      curves.set(run, () => (points ??= read()));
    }
  }
}

// A channel is a column too: that of its last values.
function findLogged(name) {
  if (!store.logged.has(name)) {
    const has = (run) => store.lasts.get(run.name)?.has(name);
    const of = (run) => store.lasts.get(run.name)?.get(name);
    store.logged.set(name, { key: `logged:${name}`, name, label: name, metric: true, logs: ["flops"], curves: new Map(), has, of });
  }
  return store.logged.get(name);
}

function takeOverview(overview) {
  const { runs = [], columns = [], ratings = [], axes = [], opening = store.opening, curves } = overview ?? {};
  runs.forEach((run, place) => (run.place = place));
  for (const column of columns) column.of = (run) => (column.values[run.place] === "" ? null : column.values[run.place]);
  for (const channel of ratings) {
    const members = new Map(channel.members.map(([place, last, conditions]) => [runs[place].name, { last, conditions }]));
    Object.assign(channel, { key: `rated:${channel.label}`, rating: true, metric: true, curves: new Map() });
    Object.assign(channel, { has: (run) => members.has(run.name), of: (run) => members.get(run.name)?.last });
    channel.conditionsOf = (run) => members.get(run.name)?.conditions;
  }
  Object.assign(store, { runs, columns, ratings, axes, opening });
  if (curves) takeCurves(curves, (label) => ratings.find((channel) => channel.label === label));
}

// Takes in a message, as feed.py describes it.
function takeMessage(message) {
  if ("overview" in message) takeOverview(message.overview);
  for (const [place, own] of message.lasts ?? []) {
    store.lasts.set(store.runs[place].name, new Map(Object.entries(own)));
    Object.keys(own).forEach(findLogged);
  }
  if (message.curves) takeCurves(message.curves, findLogged);
  for (const [place, details] of message.details ?? []) {
    const { name } = store.runs[place];
    store.details.set(name, { ...store.details.get(name), ...details });
  }
  // These are HTML that eelo wrote, with users' text escaped.
  for (const [id, html] of Object.entries(message.parts ?? {})) byId(id).innerHTML = html;
  if (message.parts?.title) document.title = byId("title").textContent;
  store.unread = message.unread ?? store.unread;
}
