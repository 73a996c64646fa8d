// Wires the controls to the state, and starts the page.

// Unpacks Plotly, which the page carries compressed.
const plotlyLoaded = (async () => {
  const packed = new Blob([bytesOf(byId("library").textContent)]).stream();
  const source = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(element("script", { textContent: source }));
})();

// Changes that come faster than the charts are drawn share one drawing.
let stale = false;
async function redraw() {
  stale = true;
  if (byId("panels").ariaBusy === "true") return;
  byId("panels").ariaBusy = "true";
  try {
    await plotlyLoaded;
    while (stale && !byId("runs").hidden) {
      await new Promise((resume) => setTimeout(resume));
      stale = false;
      await drawCharts();
    }
  } finally {
    byId("panels").ariaBusy = "false";
  }
}

function openTab(name) {
  for (const button of document.querySelectorAll("[role=tab]")) {
    button.ariaSelected = String(button.dataset.tab === name);
    byId(button.dataset.tab).hidden = button.dataset.tab !== name;
  }
  if (name === "runs") redraw();
}

// Fills a menu with [text, value] pairs. Picking one calls `pick` with its value.
function menu(id, choices, chosen, pick) {
  byId(id).replaceChildren(...choices.map(([text]) => element("option", {}, shortened(text, 80))));
  byId(id).selectedIndex = Math.max(choices.findIndex(([, value]) => value === chosen), 0);
  byId(id).onchange = () => {
    pick(choices[byId(id).selectedIndex][1]);
    redraw();
  };
}

function groupingMenu(key) {
  const options = [[], [RUN], ...settings.map((column) => [column])];
  const same = options.findIndex((columns) => columns.length === state[key].length && columns[0] === state[key][0]);
  options[same < 0 ? options.length : same] = state[key];
  const choices = options.map((columns) => [columns.map((column) => column.name).join(", ") || "none", columns]);
  menu(key, choices, state[key], (columns) => (state[key] = columns));
}

function setAxis(axis) {
  state.x = axis;
  byId("log-x").checked = state.logX = (state.channel.logs ?? ["flops"]).includes(axis);
}

let pickedAxis = data.view.x !== null && !state.channel?.rating ? data.view.x : null;
function setChannel(channel, axis) {
  state.channel = channel;
  const has = (name) => channel.curves.some(([, , xs]) => Object.hasOwn(xs, name));
  const axes = data.axes.map(([name]) => name).filter(has);
  setAxis([axis, pickedAxis, channel.rating && data.view.x].find((name) => axes.includes(name)) ?? axes[0]);
  menu("x", axes.map((name) => [name, name]), state.x, (name) => setAxis((pickedAxis = name)));
}

function onInput(id, change) {
  byId(id).oninput = (event) => {
    change(event.target);
    redraw();
  };
}

menu("channel", data.channels.map((channel) => [channel.name, channel]), state.channel, (channel) => {
  setChannel(channel);
  drawTable();
});
if (state.channel) setChannel(state.channel, data.view.x);
["color", "style", "panel"].forEach(groupingMenu);
byId("band").value = state.band;
byId("smooth").value = byId("weight").value = state.smooth;
onInput("band", ({ value }) => (state.band = value));
onInput("log-x", ({ checked }) => (state.logX = checked));
onInput("log-y", ({ checked }) => (state.logY = checked));
onInput("smooth", ({ value }) => (state.smooth = Number((byId("weight").value = value))));
onInput("filter", drawTable);
byId("more").onclick = () => {
  tableState.rows = Infinity;
  drawTable();
  redraw();
};
menu("run", runs.map((run, i) => [run.label, i]), 0, drawDetails);
for (const button of document.querySelectorAll("[role=tab]")) button.onclick = () => openTab(button.dataset.tab);
drawTable();
drawDetails(0);
openTab("runs");
