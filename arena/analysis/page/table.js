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

// Returns the test for one word of the filter: a condition on a column, or else text to look for.
function testOf(word) {
  const [, name, sign, wanted] = word.match(/^(.+?)(<=|>=|!=|=|<|>)(.+)$/s) ?? [];
  const column = [...data.columns, ...data.channels.map((channel) => channel.last)].find(
    (column) => column.name === name || column.name.endsWith(`.${name}`),
  );
  if (!name || !column) {
    const texts = (run) => [runs[run].name, runs[run].label, ...settings.map((column) => column.values[run] ?? "")];
    return (run) => texts(run).some((text) => String(text).toLowerCase().includes(word.toLowerCase()));
  }
  return (run) => {
    const value = column.values[run];
    if (typeof value === "number") return TESTS[sign](value - Number(wanted));
    if (sign !== "=" && sign !== "!=") return false;
    const options = name === "tags" ? shown(value).split(", ") : [shown(value)];
    return options.includes(wanted) === (sign === "=");
  };
}

function listRuns() {
  const words = byId("filter").value.replace(/\s*(<=|>=|!=|=|<|>)\s*/g, "$1").match(/(?:"[^"]*"|\S)+/g) ?? [];
  const tests = words.map((word) => testOf(word.replaceAll('"', "")));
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
