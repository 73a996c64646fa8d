// Wires the controls to the state, and starts the page. A control only ever shows what the view has.

// Fills a menu with [text, value] pairs. One that has them already is left alone, as it may be open.
function fillMenu(id, choices, chosen) {
  const menu = byId(id);
  if (needsDrawing(menu, JSON.stringify(choices))) menu.replaceChildren(...choices.map(([text, value]) => makeElement("option", { value }, shortenText(text, 80))));
  if (menu.value !== chosen) menu.value = chosen;
}

function showControls() {
  const [{ axes = [], x = "", logX = false } = {}] = view.panels;
  fillMenu("channel", view.choices.map(({ name, key }) => [name, key]), view.choice.key);
  fillMenu("x", axes.map((name) => [name, name]), x);
  for (const key of ["color", "style", "panel"]) {
    const names = [[], [RUN], ...view.settings.map((column) => [column]), view[key]].map((columns) => columns.map(({ name }) => name).join("\n"));
    fillMenu(key, [...new Set(names)].map((joined) => [joined.replaceAll("\n", ", ") || "none", joined]), names.at(-1));
  }
  setText(byId("band").options[0], view.choice.channels.some(({ rating }) => rating) ? "error between snapshots" : "each run alone");
  if (byId("band").value !== view.band) byId("band").value = view.band;
  byId("smooth").value = byId("weight").value = view.smooth;
  byId("log-x").checked = logX;
  byId("log-y").checked = view.logY;
  byId("unzoom").disabled = !view.panels.some(({ zoomKeys }) => state.zooms.has(zoomKeys.x) || state.zooms.has(zoomKeys.y));
}

function showPage() {
  view = deriveView();
  sendRequest();
  for (const button of document.querySelectorAll("[role=tab]")) {
    button.ariaSelected = String(button.dataset.tab === view.tab);
    byId(button.dataset.tab).hidden = button.dataset.tab !== view.tab;
  }
  if (byId("filter").value !== (state.filter ?? "")) byId("filter").value = state.filter ?? "";
  const unread = store.unread ? `; ${store.unread.toLocaleString("en")} last values to read` : "";
  setText(byId("count"), `${view.matched.length} of ${store.runs.length} runs, ${view.matched.filter(view.isTicked).length} ticked${unread}`);
  setText(byId("hints"), view.hints.join("; "));
  for (const id of ["panels", "legend"]) byId(id).classList.toggle("unmatched", !view.matched.length);
  showLeagues();
  if (view.tab === "details") showDetails();
  if (view.tab === "runs") showControls(), showTable(assignLooks());
  redrawPanels();
}

const MENUS = { channel: { logX: null }, x: { logX: null }, color: {}, style: {}, panel: {}, band: {}, run: {} }; // and what each resets
for (const [id, resets] of Object.entries(MENUS)) byId(id).oninput = ({ target }) => changeState({ ...resets, [id]: target.value });
byId("log-x").oninput = ({ target }) => changeState({ logX: target.checked });
byId("log-y").oninput = ({ target }) => changeState({ logY: target.checked || null });
byId("smooth").oninput = ({ target }) => changeState({ smooth: Number(target.value) }, "smooth");
byId("filter").oninput = ({ target }) => changeState({ filter: target.value || null }, "filter");
byId("unzoom").onclick = () => changeState({ zooms: new Map() });
byId("more").onclick = () => changeState({ allRows: true });
byId("more-panels").onclick = () => changeState({ allPanels: true });
for (const button of document.querySelectorAll("[role=tab]")) button.onclick = () => changeState({ tab: button.dataset.tab });

openFeed();
addEventListener("popstate", followAddress);
addEventListener("pageshow", showPage); // by when a browser has put back what its controls last held
followAddress();
