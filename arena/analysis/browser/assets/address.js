// What the user has chosen, and its place in the page's address. Null leaves a choice to the page.

const LEAGUE_TABS = ["leaderboard", "crosstable", "games"];
const TABS = ["runs", ...LEAGUE_TABS, "details"];
const TEXTS = ["tab", "filter", "channel", "x", "color", "style", "panel", "band", "sort", "run"];
const FLAGS = ["logX", "logY", "descending", "ticked", "allRows", "allPanels"];
const REWRITE_MS = 250; // browsers limit how often an address may change

let state;

function parseAddress() {
  const given = new URLSearchParams(SOURCE === "notebook" ? "" : location.hash.slice(1));
  const splitAll = (key) => given.getAll(key).map((text) => text.split("_"));
  const zooms = splitAll("zoom").map(([low, high, ...key]) => [key.join("_"), [Number(low), Number(high)]]);
  const smooth = Number(given.get("smooth") ?? NaN);
  return {
    ...Object.fromEntries(TEXTS.map((key) => [key, given.get(key)])),
    ...Object.fromEntries(FLAGS.map((key) => [key, given.has(key) ? given.get(key) === "1" : null])),
    smooth: smooth >= 0 && smooth < 1 ? smooth : null,
    // The runs that are exceptions to `ticked`.
    ticks: new Map([...given.getAll("on").map((run) => [run, true]), ...given.getAll("off").map((run) => [run, false])]),
    zooms: new Map(zooms.filter(([, [low, high]]) => low < high && Number.isFinite(high - low))),
    moves: new Map(splitAll("move").map((pair) => pair.map(Number))), // by a game's place in its tab
  };
}

function formatAddress() {
  const pairs = [
    ...[...TEXTS, ...FLAGS, "smooth"].filter((key) => state[key] !== null).map((key) => [key, FLAGS.includes(key) ? Number(state[key]) : state[key]]),
    ...[...state.zooms].map(([key, range]) => ["zoom", [...range, key].join("_")]),
    ...[...state.moves].map((pair) => ["move", pair.join("_")]),
    ...[...state.ticks].map(([run, isTicked]) => [isTicked ? "on" : "off", run]),
  ];
  return `#${new URLSearchParams(pairs)}`;
}

// Makes the state an entry in the history. Typing, or dragging a slider, is one `gesture` and one entry.
const writing = { gesture: null, timer: null, isOwed: false };
function writeAddress(gesture) {
  if (location.protocol === "about:") return; // a notebook's frame has no address of its own
  const write = (method) => formatAddress() !== (location.hash || "#") && history[method](null, "", formatAddress());
  const rest = () => {
    writing.isOwed = false;
    writing.timer = setTimeout(() => (writing.isOwed ? (write("replaceState"), rest()) : (writing.timer = null)), REWRITE_MS);
  };
  if (!gesture || gesture !== writing.gesture) {
    clearTimeout(writing.timer);
    Object.assign(writing, { gesture: write("pushState") === false ? null : gesture, timer: null, isOwed: false });
  } else if (writing.timer) {
    writing.isOwed = true;
  } else {
    write("replaceState");
    rest();
  }
}

// Applies a change that the user made, which is an object or a function that alters the state.
function changeState(change, gesture = null) {
  if (writing.isOwed && gesture !== writing.gesture) history.replaceState(null, "", formatAddress());
  if (view.choice.key === firstShown) state.channel ??= firstShown ?? null;
  if (typeof change === "function") change();
  else Object.assign(state, change);
  writeAddress(gesture);
  showPage();
}

function followAddress() {
  clearTimeout(writing.timer);
  Object.assign(writing, { gesture: null, timer: null, isOwed: false });
  state = parseAddress();
  showPage();
}
