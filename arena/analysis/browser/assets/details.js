// The tabs beside the chart: the leagues with their games, and one run's params, log and files.

const listSliders = () => [...byId("games").querySelectorAll("input[type=range]")];

// Shows the leagues that any listed run is in, with each game at the move that the address gives.
function showLeagues() {
  const isLeagueTab = LEAGUE_TABS.includes(view.tab);
  const listed = new Set(view.listed.map((run) => String(run.place)));
  const leagues = isLeagueTab ? [...byId(view.tab).children] : [];
  for (const league of leagues) league.hidden = !league.dataset.runs.split(" ").some((place) => listed.has(place));
  byId("unrated").hidden = !isLeagueTab || isAwaitingNews() || leagues.some((league) => !league.hidden);
  listSliders().forEach((slider, i) => {
    const move = String(state.moves.get(i) ?? slider.max);
    if (needsDrawing(slider, move) || slider.value !== move) Object.assign(slider, { value: move }).dispatchEvent(new Event("input"));
  });
}

// The event above does not bubble, so this hears only of the user's.
byId("games").addEventListener("input", ({ target }) => {
  const i = listSliders().indexOf(target);
  changeState(() => (target.value === target.max ? state.moves.delete(i) : state.moves.set(i, Number(target.value))), `move ${i}`);
});

function makeFileEntry([name, step, type, bytes, preview], i) {
  const caption = `${name}${step === null ? "" : ` at step ${step}`} (${type}, ${bytes.toLocaleString("en")} bytes)`;
  // A preview is HTML that eelo wrote, with the file's text escaped.
  const body = makeElement("div", { innerHTML: preview }).querySelector("img, pre");
  return body ? makeElement("details", { open: i < 3 }, makeElement("summary", {}, caption), body) : makeElement("div", {}, caption);
}

function showDetails() {
  const { run } = view;
  byId("about").hidden = !run;
  if (!run) return;
  const menu = view.listed.includes(run) ? view.listed : [run, ...view.listed];
  fillMenu("run", menu.map(({ label, name }) => [label, name]), run.name);
  if (needsDrawing(byId("facts"), run.name, JSON.stringify(run.facts))) {
    const rows = run.facts.map((pair) => makeElement("tr", {}, ...pair.map((text) => makeElement("td", { className: "text" }, text))));
    byId("facts").replaceChildren(makeElement("h2", {}, run.name), makeElement("table", {}, makeElement("tbody", {}, ...rows)));
  }
  const { log = "", files = [], fileCount = 0 } = store.details.get(run.name) ?? {};
  const box = byId("log");
  const staysAtEnd = needsDrawing(box, run.name) || box.scrollTop + box.clientHeight >= box.scrollHeight - 2;
  setText(box, log);
  if (staysAtEnd) box.scrollTop = box.scrollHeight;
  if (needsDrawing(byId("files"), run.name, fileCount, files.length)) {
    const cut = fileCount > files.length ? `These are the newest ${files.length} of ${fileCount}. ` : "";
    const remark = files.length ? `${cut}Images and text are shown as far as the page has room.` : "It has none.";
    // An entry that is there already stays, as the user may have opened it.
    const shown = Map.groupBy(byId("files").children, ({ key }) => key);
    const entries = files.map((file, i) => {
      const key = JSON.stringify([run.name, file]);
      return shown.get(key)?.pop() ?? Object.assign(makeFileEntry(file, i), { key });
    });
    placeChildren(byId("files"), [...entries, makeElement("p", { className: "quiet" }, remark)]);
  }
}
