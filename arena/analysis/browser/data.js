// The page's data and state, and the helpers that every part uses.
// Users' text reaches the document only through `element`, and Plotly only through `inert`.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const runs = data.runs;
const everyRun = runs.map((_, i) => i);
const RUN = { name: "run", values: runs.map((run) => run.label) };
const TICKED_AT_FIRST = 200;

const columnNamed = (name) => (name === "run" ? RUN : data.columns.find((column) => column.name === name));

const state = {
  channel: data.channels[data.view.channel],
  x: data.view.x,
  logX: false,
  logY: false,
  smooth: data.view.smooth,
  band: data.view.band,
  // Each of these is a list of columns.
  color: data.view.color.map(columnNamed),
  style: [data.view.style].filter(Boolean).map(columnNamed),
  panel: [data.view.panel].filter(Boolean).map(columnNamed),
  ticked: new Set(everyRun.slice(-TICKED_AT_FIRST)),
  listed: everyRun, // the runs that pass the filter, in the table's order
};

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Plotly reads tags and entities in any text that it draws.
const inert = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function shown(value, digits = 4) {
  if (typeof value !== "number") return value ?? "none";
  if (Number.isInteger(value) && Math.abs(value) < 1e9) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) >= 1e6 || Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

// Orders numbers first, then text, and then what is missing.
const collator = new Intl.Collator("en", { numeric: true });
function compare(a, b) {
  const [first, second] = [a, b].map((v) => (v == null ? 2 : typeof v === "number" ? 0 : 1));
  return first - second || (first === 0 ? a - b : first === 1 ? collator.compare(a, b) : 0);
}

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

// An array's first byte is the size of its floats.
function array(id) {
  if (id === undefined) return undefined;
  if (typeof data.arrays[id] === "string") {
    const bytes = bytesOf(data.arrays[id]);
    data.arrays[id] = Array.from(new (bytes[0] === 4 ? Float32Array : Float64Array)(bytes.slice(1).buffer));
  }
  return data.arrays[id];
}

// Returns the distinct values that some columns have in some runs, in order, each with its runs.
function groupsOf(columns, members) {
  const groups = new Map();
  for (const run of members) {
    const values = columns.map((column) => column.values[run]);
    const key = JSON.stringify(values);
    if (!groups.has(key)) groups.set(key, { values, members: [] });
    groups.get(key).members.push(run);
  }
  const order = (a, b) => a.values.reduce((found, value, i) => found || compare(value, b.values[i]), 0);
  return [...groups.values()].sort(order);
}

const described = (columns, values) =>
  columns.map((column, i) => (column === RUN ? values[i] : `${column.name}=${shown(values[i], 6)}`)).join(" ");
