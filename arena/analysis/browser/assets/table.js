// The table of runs: sorting and ticking. It is changed in place, so that focus stays where it is.

const ROWS_AT_FIRST = 250;
const MOST_COLUMNS = 60; // of params, and of channels

let tableRows = new Map(); // by run
let tableHeads = new Map(); // by `keyOf` their column

const keyOf = (column) => column.key ?? (column === RUN ? "run" : `param:${column.name}`);

// The channel that is drawn comes first among the metrics, so that it needs no scrolling.
function listColumns() {
  const channels = new Set([...view.choice.channels, ...view.choices.flatMap((choice) => choice.channels)]);
  return [RUN, ...view.settings.slice(0, MOST_COLUMNS), ...[...channels].slice(0, MOST_COLUMNS)];
}

function sortRuns(columns) {
  const by = columns.find((column) => keyOf(column) === state.sort);
  if (!by) return view.matched.length > TICKED_AT_FIRST ? view.matched.toReversed() : view.matched; // so that the ticked show
  // A run with no value, or with NaN for a metric, comes last in either direction.
  const isAbsent = (run) => by.of(run) == null || (by.metric === true && typeof by.of(run) !== "number");
  return view.matched.toSorted((a, b) => isAbsent(a) - isAbsent(b) || (state.descending ? -1 : 1) * compareValues(by.of(a), by.of(b)));
}

function tickListed(isTicked) {
  if (view.matched.length === store.runs.length) changeState({ ticked: isTicked, ticks: new Map() });
  else changeState(() => view.matched.forEach((run) => state.ticks.set(run.name, isTicked)));
}

function makeHead(column) {
  const key = keyOf(column);
  const onclick = () => changeState({ sort: key, descending: (state.sort === key && !state.descending) || null });
  const title = column.metric ? `The last value of ${column.label}` : column.name;
  const head = makeElement("th", {}, makeElement("button", { onclick, title }));
  const onchange = (event) => tickListed(event.target.checked);
  if (column === RUN) head.prepend(makeElement("input", { type: "checkbox", id: "tick-all", autocomplete: "off", ariaLabel: "Tick every listed run", onchange }));
  return head;
}

function makeRow(name) {
  const box = makeElement("input", { type: "checkbox", autocomplete: "off", onchange: () => changeState(() => state.ticks.set(name, box.checked)) });
  const link = makeElement("button", { onclick: () => SOURCE !== "notebook" && changeState({ tab: "details", run: name }) });
  const swatch = makeElement("span", { className: "swatch" });
  return makeElement("tr", { box, link, swatch }, makeElement("td", { className: "text" }, box, swatch, link));
}

function placeChildren(parent, children) {
  if (children.length === parent.children.length && children.every((child, i) => child === parent.children[i])) return;
  const focused = document.activeElement;
  parent.replaceChildren(...children);
  if (parent.contains(focused)) focused.focus({ preventScroll: true });
}

function showTable(look) {
  const columns = listColumns();
  const classes = columns.map((column) => (column.metric || !view.listed.some((run) => typeof column.of(run) === "string") ? "" : "text"));
  tableHeads = new Map(columns.map((column) => [keyOf(column), tableHeads.get(keyOf(column)) ?? makeHead(column)]));
  [...tableHeads].forEach(([key, head], i) => {
    const { name, metric } = columns[i];
    setText(head.lastChild, `${shortenText(name, 30)}${metric && findColumn(name) ? " (logged)" : ""}`);
    head.className = classes[i];
    head.ariaSort = key !== state.sort ? null : state.descending ? "descending" : "ascending";
  });
  placeChildren(byId("table").tHead.rows[0], [...tableHeads.values()]);

  const runs = sortRuns(columns).slice(0, state.allRows ? Infinity : ROWS_AT_FIRST);
  const layout = JSON.stringify([...tableHeads.keys(), ...classes]);
  tableRows = new Map(runs.map(({ name }) => [name, tableRows.get(name) ?? makeRow(name)]));
  for (const run of runs) {
    const row = tableRows.get(run.name);
    row.box.checked = view.isTicked(run);
    row.swatch.style.background = (row.box.checked && view.choice.channels.some((channel) => channel.has(run)) && look.colour.get(run)?.colour) || "none";
    if (!needsDrawing(row, run, store.lasts.get(run.name), layout, view.choice.key)) continue;
    Object.assign(row.link, { title: `${run.label}\n${run.name}` });
    setText(row.link, run.label);
    row.box.ariaLabel = `Draw ${run.label}`;
    while (row.cells.length > columns.length) row.deleteCell(-1);
    columns.slice(1).forEach(({ of, metric }, i) => {
      const cell = Object.assign(row.cells[i + 1] ?? row.insertCell(), { className: classes[i + 1] });
      setText(cell, of(run) == null ? "" : formatValue(of(run), metric ? 4 : 6));
    });
  }
  placeChildren(byId("table").tBodies[0], [...tableRows.values()]);

  const ticked = view.matched.filter(view.isTicked).length;
  Object.assign(byId("tick-all"), { checked: ticked > 0 && ticked === view.matched.length, indeterminate: ticked > 0 && ticked < view.matched.length });
  byId("more").hidden = runs.length === view.matched.length;
  setText(byId("more"), `List all ${view.matched.length}`);
}
