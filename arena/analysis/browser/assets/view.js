// Works out what to show from the state. Whatever the user has not chosen suits the listed runs.

const TICKED_AT_FIRST = 200;
const MOST_PANELS = 24;
const MOST_COLOURS = 10;
const MOST_DASHES = 6;
const BANDS = { error: "± 2 standard errors", relative: "± 2 s.e. between snapshots", seeds: "± 1 s.d. over seeds", none: "" };

let view;
let lastMatched = null; // the runs' names, which stay on the chart while a filter matches none
let firstShown; // the channel that a served page opened on, which new runs must not displace

const isHeld = (column, runs) => runs.some((run) => column.of(run) != null);
const countGroups = (columns, runs) => groupRuns(columns, runs).length;

// Returns the params that differ among runs which the `used` columns draw alike. Seeds do not count.
function listUntold(used, runs) {
  const recipes = [...new Map(runs.map((run) => [run.recipe, run])).values()];
  const params = store.columns.filter(({ shown, isParam, isSeed }) => shown && isParam && !isSeed);
  const rank = (column) => (column.name === "description" ? 3 : recipes.some((run) => column.of(run) == null) ? 2 : holdsNumbers(column) ? 0 : 1);
  const found = [];
  let count = countGroups(used, recipes);
  for (const column of params.sort((a, b) => rank(a) - rank(b))) {
    const finer = count < recipes.length && countGroups([...used, ...found, column], recipes);
    if (finer > count) found.push(column), (count = finer);
  }
  return found;
}

// Returns all the runs of some runs' experiments: those with the same params, or the same description.
function findExperiments(runs) {
  const game = findColumn("game");
  const params = store.columns.filter(({ isParam }) => isParam);
  const listMarks = (run) =>
    (run.marks ??= [params.map((column) => column.of(run) == null), run.facts.find(([key]) => key === "description") ?? ""].map((mark) => JSON.stringify([game.of(run), mark])));
  const marks = new Set(runs.flatMap(listMarks));
  return store.runs.filter((run) => listMarks(run).some((mark) => marks.has(mark)));
}

// Returns the columns for some runs' colours, dashes and panels, and their bands. Those that were left to
// the page are chosen for whole experiments, so that curves keep their looks as a filter narrows. One that
// the filter leaves idle then goes to a param in which the curves would otherwise look alike.
function chooseGroups(runs) {
  const { opening } = store;
  const experiments = findExperiments(runs);
  const isApart = experiments.length < store.runs.length;
  const groups = {};
  const free = new Set(opening.free);
  for (const key of ["panel", "color", "style"]) {
    const usual = [opening[key]].flat().map(findColumn).filter((column) => column && isHeld(column, runs));
    groups[key] = free.has(key) && isApart ? usual.filter((column) => countGroups([column], experiments) > 1).slice(0, 1) : usual;
  }
  const findUntold = (among) => listUntold([findColumn("game"), ...Object.values(groups).flat()], among);
  for (const among of [isApart && experiments, runs.length < experiments.length && runs].filter(Boolean)) {
    for (const [key, most] of [["color", Infinity], ["style", MOST_DASHES]]) {
      const found = free.has(key) && countGroups(groups[key], among) === 1 && findUntold(among).find((column) => countGroups([column], among) <= most);
      if (found) groups[key] = [found];
    }
    const more = [...groups.color, ...findUntold(among)];
    if (free.has("color") && countGroups(more, among) <= MOST_COLOURS) groups.color = more;
  }
  const hasSeeds = ({ members }) => store.columns.some((column) => column.isSeed && countGroups([column], members) > 1);
  const seeded = groupRuns([{ of: (run) => run.recipe }], experiments).filter(hasSeeds).flatMap(({ members }) => members);
  const usualBand = !(free.has("band") && isApart) ? opening.band : seeded.length > experiments.length / 2 ? "seeds" : "relative";
  if (free.has("color") && isApart && !groups.color.length && usualBand !== "seeds") groups.color = [RUN];
  for (const key of Object.keys(groups)) {
    const chosen = state[key]?.split("\n").filter(Boolean).map(findColumn);
    if (chosen && !chosen.includes(undefined)) groups[key] = chosen; // a pasted link may be of other runs
  }
  return { ...groups, band: Object.hasOwn(BANDS, state.band) ? state.band : usualBand };
}

// Returns the menu's entries: each channel that some runs have, and then groups of those.
function listChoices(runs) {
  const rank = ({ name }) => (name.toLowerCase().includes("loss") ? 0 : 1);
  const logged = [...store.logged.values()].sort((a, b) => rank(a) - rank(b) || compareValues(a.name, b.name));
  const channels = [...store.ratings, ...logged].filter((channel) => runs.some(channel.has));
  const groups = [["", channels], ...Map.groupBy(channels, ({ name, rating }) => !rating && name.match(/^.+?[./]/s)?.[0])];
  return [
    ...channels.map((channel) => ({ key: channel.key, name: channel.name, channels: [channel] })),
    ...groups.filter(([start, some]) => typeof start === "string" && some.length > 1).map(([start, some]) => ({ key: `group:${start}`, name: start ? `${start}*` : "all channels", channels: some })),
  ];
}

// Returns a channel's axes among some runs, the one to draw against, and whether that is log.
// Among other channels, one that any run lacks the axis for falls back to an axis that all have.
function chooseAxis(channel, runs, isAlone) {
  const curves = runs.map((run) => channel.curves.get(run.name)?.()).filter((curve) => curve?.ys.value.length);
  const listAxes = (quantifier) => store.axes.map(([name]) => name).filter((name) => curves[quantifier]((curve) => Object.hasOwn(curve.xs, name)));
  const axes = curves.length ? listAxes("some") : store.axes.map(([name]) => name);
  const usable = isAlone || !listAxes("every").length ? axes : listAxes("every");
  const x = [state.x, channel.rating ? channel.x : store.opening.x].find((name) => usable.includes(name)) ?? usable[0] ?? "step";
  return { axes, x, logX: state.logX ?? channel.logs.includes(x) };
}

// Returns a panel for each channel, game and value. Panels of one title share the zoom of their x axis.
function listPanels({ channels }, listed, ticked, groups) {
  const splitters = [...new Set([findColumn("game"), ...groups.panel])].filter(Boolean);
  const panels = [];
  for (const channel of channels) {
    const [holders, drawn] = [listed, ticked].map((runs) => runs.filter(channel.has));
    const axis = panels.length < MOST_PANELS || state.allPanels ? chooseAxis(channel, drawn.length ? drawn : holders, channels.length === 1) : {};
    // With nothing ticked the panels stay, empty, so that the page stands still.
    for (const { values, members } of sortGroups(groupRuns(splitters, drawn.length ? drawn : holders))) {
      const [game, ...rest] = values;
      const title = [game, rest[0] == null ? "" : describeValues(splitters.slice(1), rest)].filter(Boolean).join(", ");
      const zoomKeys = { x: `x:${axis.x}:${title}`, y: `y:${channel.key}:${title}` };
      panels.push({ channel, title, zoomKeys, ...axis, runs: drawn.length ? members : [] });
    }
  }
  return { splitters, panels: state.allPanels ? panels : panels.slice(0, MOST_PANELS), panelCount: panels.length };
}

function deriveView() {
  const { matched, hints } = filterRuns(state.filter ?? "");
  if (matched.length) lastMatched = new Set(matched.map((run) => run.name));
  const standing = store.runs.filter((run) => lastMatched?.has(run.name));
  const listed = standing.length ? standing : store.runs;
  const status = findColumn("status");
  const usual = new Set(listed.toSorted((a, b) => (status.of(a) === "running") - (status.of(b) === "running")).slice(-TICKED_AT_FIRST));
  const isTicked = (run) => state.ticks.get(run.name) ?? state.ticked ?? usual.has(run);
  const ticked = listed.filter(isTicked);

  const choices = listChoices(listed);
  const opened = SOURCE === "notebook" ? "group:" : `logged:${store.opening.channel}`;
  const choice = [state.channel, opened, firstShown].map((key) => choices.find((each) => each.key === key)).find(Boolean) ?? choices[0] ?? { channels: [] };
  if (SOURCE === "server" && listed.length === store.runs.length) firstShown ??= choice.key;
  const conditions = findColumn("conditions");
  if (conditions) conditions.of = (run) => (choice.channels[0]?.conditionsOf ? choice.channels[0].conditionsOf(run) : conditions.values[run.place]);
  const holders = listed.filter((run) => choice.channels.some((channel) => channel.has(run)));
  const groups = chooseGroups(holders.length ? holders : listed);
  const used = new Set([groups.color, groups.style, groups.panel].flat());
  const matters = (column) => used.has(column) || ["status", "tags"].includes(column.name) || countGroups([column], listed) > 1;
  return {
    tab: TABS.includes(state.tab) ? state.tab : "runs",
    matched, hints, listed, ticked, isTicked, choices, choice, ...groups,
    settings: store.columns.filter((column) => column.shown && isHeld(column, listed) && matters(column)),
    smooth: state.smooth ?? store.opening.smooth,
    logY: state.logY ?? false,
    run: store.runs.find((run) => run.name === state.run) ?? listed[0],
    ...listPanels(choice, listed, ticked, groups),
  };
}
