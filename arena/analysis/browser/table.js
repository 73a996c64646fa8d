// The table of runs: sorting, filtering and ticking.

const ROWS_AT_FIRST = 250;
const MOST_METRICS = 60;
const TESTS = {
  "=": (order) => order === 0, "!=": (order) => order !== 0,
  "<": (order) => order < 0, "<=": (order) => order <= 0,
  ">": (order) => order > 0, ">=": (order) => order >= 0,
};
const tableState = { sortBy: null, descending: false, rows: ROWS_AT_FIRST };

for (const channel of data.channels) {
  channel.last = { name: channel.name, values: runs.map(() => null), metric: true };
  for (const [run, last] of channel.curves) channel.last.values[run] = last;
}
const settings = data.columns.filter((column) => column.shown);

// The channel that is drawn comes first among the metrics, so that it needs no scrolling.
function tableColumns() {
  const channels = new Set([state.channel, ...data.channels.slice(0, MOST_METRICS)].filter(Boolean));
  return [RUN, ...settings, ...[...channels].map((channel) => channel.last)];
}

// Returns the columns that a name may mean: those that have it, or else those that end in it.
// A param that all runs share is not in the table, so it is read from their details.
function columnsNamed(name) {
  const listed = [...data.columns, ...data.channels.map((channel) => channel.last)];
  const others = new Set(["tags", ...runs.flatMap((run) => run.facts.map(([key]) => key))]);
  for (const column of listed) others.delete(column.name);
  const fromDetails = (key) => {
    const texts = runs.map((run) => run.facts.find((fact) => fact[0] === key)?.[1]);
    return { name: key, values: texts.map((text) => (text && Number.isFinite(Number(text)) ? Number(text) : text)) };
  };
  const fitting = (fits) => [...listed.filter((column) => fits(column.name)), ...[...others].filter(fits).map(fromDetails)];
  const exact = fitting((key) => key === name);
  return exact.length ? exact : fitting((key) => key.endsWith(`.${name}`) || key.endsWith(`/${name}`));
}

// Returns the test for one word of the filter: a condition on a column, or else text to look for.
// What is wrong with the word goes in `hints`.
function testOf(word, hints) {
  const [, name, sign, wanted] = word.match(/^(.+?)(<=|>=|!=|=|<|>)(.+)$/s) ?? [];
  const named = name ? columnsNamed(name) : [];
  const numeric = !Number.isNaN(Number(wanted));
  const suited = named.filter((column) => isText(column) !== numeric);
  const [column, ...rivals] = suited.length ? suited : named;
  if (rivals.length) hints.push(`${name} is taken as ${column.metric ? "the channel" : "the param"} ${column.name}, and not ${rivals[0].name}`);
  if (!column) {
    if (name) hints.push(`no column is called ${name}`);
    const texts = (run) => [runs[run].name, runs[run].label, ...settings.map((column) => column.values[run] ?? "")];
    return (run) => texts(run).some((text) => String(text).toLowerCase().includes(word.toLowerCase()));
  }
  return (run) => {
    const value = column.values[run];
    if (typeof value === "number") return TESTS[sign](value - Number(wanted));
    if (sign !== "=" && sign !== "!=") return false;
    const text = shown(value).toLowerCase();
    return (name === "tags" ? text.split(", ") : [text]).includes(wanted.toLowerCase()) === (sign === "=");
  };
}

function listRuns() {
  const words = byId("filter").value.replace(/\s*(<=|>=|!=|=|<|>)\s*/g, "$1").match(/(?:"[^"]*"|\S)+/g) ?? [];
  const hints = [];
  const tests = words.map((word) => testOf(word.replaceAll('"', ""), hints));
  byId("hints").textContent = hints.join("; ");
  state.listed = everyRun.filter((run) => tests.every((test) => test(run)));
  const { sortBy, descending } = tableState;
  if (!sortBy) return;
  // A run with no value, or with NaN for a metric, comes last in either direction.
  const absent = (run) => sortBy.values[run] == null || (sortBy.metric && typeof sortBy.values[run] !== "number");
  state.listed.sort((a, b) => absent(a) - absent(b) || (descending ? -1 : 1) * compare(sortBy.values[a], sortBy.values[b]));
}

function tick(members, ticked) {
  for (const run of members) state.ticked[ticked ? "add" : "delete"](run);
  showTicks();
  redraw();
}

function showTicks() {
  const ticked = state.listed.filter((run) => state.ticked.has(run)).length;
  for (const row of byId("table").tBodies[0].rows) row.querySelector("input").checked = state.ticked.has(row.run);
  Object.assign(byId("tick-all"), { checked: ticked > 0 && ticked === state.listed.length, indeterminate: ticked > 0 && ticked < state.listed.length });
  const cut = state.listed.length > tableState.rows;
  byId("count").textContent = `${state.listed.length} of ${runs.length} runs, ${ticked} ticked${cut ? `; the first ${tableState.rows} are listed` : ""}`;
  byId("more").hidden = !cut;
}

function paintSwatches(colours) {
  for (const row of byId("table").tBodies[0].rows) row.querySelector(".swatch").style.background = colours.get(row.run) ?? "none";
}

const isText = (column) => !column.metric && column.values.some((value) => typeof value === "string");

function header(column) {
  const onclick = () => {
    Object.assign(tableState, { descending: tableState.sortBy === column && !tableState.descending, sortBy: column });
    drawTable();
    redraw();
  };
  const title = column.metric ? `The last value of ${column.name}` : column.name;
  const cell = element("th", { className: isText(column) ? "text" : "" }, element("button", { onclick, title }, shortened(column.name, 30)));
  if (tableState.sortBy === column) cell.ariaSort = tableState.descending ? "descending" : "ascending";
  if (column === RUN) {
    const onchange = (event) => tick(state.listed, event.target.checked);
    cell.prepend(element("input", { type: "checkbox", id: "tick-all", ariaLabel: "Tick every listed run", onchange }));
  }
  return cell;
}

function drawTable() {
  listRuns();
  const columns = tableColumns();
  const classes = columns.map((column) => (isText(column) ? "text" : ""));
  const rows = state.listed.slice(0, tableState.rows).map((run) => {
    const { label, name } = runs[run];
    const box = element("input", { type: "checkbox", ariaLabel: `Draw ${label}`, onchange: () => tick([run], box.checked) });
    const link = element("button", { title: `${label}\n${name}`, onclick: () => showRun(run) }, label);
    const cells = columns.map(({ values, metric }, i) => {
      const parts = i ? [values[run] == null ? "" : shown(values[run], metric ? 4 : 6)] : [box, element("span", { className: "swatch" }), link];
      return element("td", { className: classes[i] }, ...parts);
    });
    return element("tr", { run }, ...cells);
  });
  byId("table").tHead.replaceChildren(element("tr", {}, ...columns.map(header)));
  byId("table").tBodies[0].replaceChildren(...rows);
  showTicks();
}
