// Draws the panels with Plotly, with their zoom, legend and remarks, and saves one as a picture.

const NAMED = 5;
const PICTURE = { width: 1000, height: 560, scale: 2, format: "png" };

// Unpacks Plotly, which the page carries compressed.
const plotlyLoaded = (async () => {
  const packed = new Blob([decodeBytes(byId("library").textContent)]).stream();
  const source = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(makeElement("script", { textContent: source }));
})();

// Returns the least and the greatest of what is drawn on an axis, within a stretch of x.
function measureExtent(traces, axis, isLog, [from, to] = [-Infinity, Infinity]) {
  let [low, high] = [Infinity, -Infinity];
  for (const trace of traces.filter(({ yaxis }) => !yaxis)) {
    trace[axis].forEach((value, i) => {
      if (trace.x[i] >= from && trace.x[i] <= to && Number.isFinite(value) && (value > 0 || !isLog)) (low = Math.min(low, value)), (high = Math.max(high, value));
    });
  }
  return [low, high];
}

// Plotly would fit the y axis to the whole of each curve, though the x axis is zoomed.
function fitHeights(traces, stretch) {
  const [low, high] = measureExtent(traces, "y", view.logY, stretch);
  const margin = view.logY ? (high / low) ** 0.05 : (high - low) * 0.05;
  return low < high ? (view.logY ? [low / margin, high * margin] : [low - margin, high + margin]) : null;
}

// Left to itself, a log axis labels both 0.5 and 50 as "5". Written in full, fewer labels fit.
function chooseLogTicks([low, high]) {
  const decades = Math.log10(high / low);
  if (decades > 2.4) return { dtick: Math.ceil(decades / 7), exponentformat: "power", minexponent: 4 };
  return { tickformat: ",.7~g", ...(decades > 0.85 ? { dtick: "D2" } : { nticks: 5 }) };
}

function layOutAxis(traces, axis, text, isLog, zoom) {
  const extent = isLog && measureExtent(traces, axis, true);
  const shown = !isLog || zoom?.[0] > 0 ? zoom : zoom?.[1] > 0 ? [Math.min(extent[0], zoom[1] / 10), zoom[1]] : null;
  return {
    title: { text: escapeText(shortenText(text, 52)), standoff: 6 },
    type: isLog ? "log" : "linear",
    ...(shown ? { range: shown.map((end) => (isLog ? Math.log10(end) : end)), autorange: false } : { autorange: true }),
    ...(isLog ? chooseLogTicks(shown ?? extent) : { exponentformat: "power", minexponent: 7, separatethousands: true }),
    gridcolor: "#ececec", zeroline: false, showline: true, linecolor: "#999", automargin: true,
  };
}

function layOutPanel({ channel, title, zoomKeys, x, logX }, { traces, zero }) {
  const isAmongOthers = view.choice.channels.length > 1;
  const across = state.zooms.get(zoomKeys.x);
  const up = state.zooms.get(zoomKeys.y) ?? (across && fitHeights(traces, across));
  const heading = isAmongOthers ? [channel.name, title].filter(Boolean).join(", ") : title;
  return {
    title: { text: escapeText(shortenText(heading, 50)), font: { size: 14 } },
    font: { family: "system-ui, sans-serif", size: 12 },
    margin: { l: 55, r: 15, t: 30, b: 40 },
    showlegend: false,
    // The zero point's error, across the whole panel.
    shapes: zero && !view.logY ? [{ type: "rect", xref: "paper", x0: 0, x1: 1, y0: -2 * zero, y1: 2 * zero, layer: "below", fillcolor: "rgba(0,0,0,0.07)", line: { width: 0 } }] : [],
    hovermode: "closest",
    xaxis: layOutAxis(traces, "x", new Map([...store.axes, ...(channel.axes ?? [])]).get(x) ?? x, logX, across),
    yaxis: { ...layOutAxis(traces, "y", isAmongOthers && !channel.rating ? "" : channel.label, view.logY, up), zeroline: Boolean(channel.rating), zerolinecolor: "#555" },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
}

// Keeps a zoom that the user has dragged, in the data's own units so that it outlasts a log scale.
function keepZoom(box, event) {
  const changed = ["x", "y"].filter((axis) => Object.keys(event).some((key) => key.startsWith(`${axis}axis.`)));
  if (!changed.length) return;
  changeState(() => {
    for (const axis of changed) {
      const { range, type } = box.layout[`${axis}axis`];
      if (event[`${axis}axis.autorange`]) state.zooms.delete(box.panel.zoomKeys[axis]);
      else state.zooms.set(box.panel.zoomKeys[axis], range.map((end) => Number((type === "log" ? 10 ** end : end).toPrecision(15))).sort((a, b) => a - b));
    }
  });
}

// Returns the legend's entries for some runs. Each has a `name`, and may have a `colour` or a `dash`.
function listLegend(look, runs, keys) {
  const drawn = new Set(runs);
  const pick = (groups, columns) =>
    sortGroups(groups.filter(({ members }) => members.some((run) => drawn.has(run)))).map((group) => ({ ...group, name: shortenText(describeValues(columns, group.values), 60) }));
  const colours = view.color.length ? pick(look.colours, view.color) : [];
  const dashes = look.dashes.length > 1 && look.dashes.length <= MOST_DASHES ? pick(look.dashes, view.style) : [];
  // Of a ramp of colours, it has both ends and a few between.
  const places = colours.length > MOST_COLOURS ? [0, 1, 2, 3, 4].map((i) => Math.round((i * (colours.length - 1)) / 4)) : [...colours.keys()];
  const ramp = colours.length > MOST_COLOURS ? [{ name: `(5 of ${colours.length} colours, in order)` }] : [];
  return [...places.map((i) => colours[i]), ...ramp, ...dashes, ...[...keys].map((name) => ({ name }))];
}

function showLegend(entries) {
  const makeMark = ({ colour, dash }) => {
    if (dash) return [makeElement("span", { innerHTML: `<svg width="34" height="9"><path d="M0 4H30" stroke="#444" stroke-width="2" stroke-dasharray="${dash[1]}"/></svg>` })];
    return colour ? [makeElement("span", { className: "swatch", style: `background:${colour}` })] : [];
  };
  if (!needsDrawing(byId("legend"), JSON.stringify(entries.map(({ name, colour, dash }) => [name, colour, dash])))) return;
  byId("legend").replaceChildren(...entries.map((entry) => makeElement("span", {}, ...makeMark(entry), entry.name)));
}

// Saves a panel with a legend of its own, in a file that is named after it.
function savePicture(box) {
  const { channel, title, x } = box.panel;
  const entries = listLegend(assignLooks(), box.drawn, box.traced.keys).map(({ name, colour, dash }) => ({
    x: [null], y: [null], type: "scatter", mode: "lines", name: escapeText(name), showlegend: true,
    line: { color: colour ?? (dash ? "#444" : "rgba(0,0,0,0)"), dash: dash?.[0], width: colour ? 4 : 2 },
  }));
  const data = [...box.traced.traces.map((trace) => ({ ...trace, showlegend: false })), ...entries];
  const layout = { ...layOutPanel(box.panel, box.traced), showlegend: true, legend: { itemwidth: 45 } };
  const filename = [channel.name, "by", x, title].join(" ").replace(/[^\p{L}\p{N}=]+/gu, "-").slice(0, 100).replace(/^-|-$/g, "");
  return Plotly.downloadImage({ data, layout }, { ...PICTURE, filename });
}

function listSome(texts) {
  const distinct = [...new Set(texts)];
  return `${distinct.slice(0, NAMED).join("; ")}${distinct.length > NAMED ? ` and ${distinct.length - NAMED} more` : ""}`;
}

function listRemarks(boxes, look) {
  const { channels } = view.choice;
  const remark = (reason, texts) => texts.length && `${reason}: ${listSome(texts)}.`;
  const name = (run) => shortenText(run.label, 60);
  const drawn = [...new Set(boxes.flatMap((box) => box.drawn))];
  const [only] = channels.length === 1 ? channels : [];
  const isEmpty = (run) => !only.has(run) || only.curves.get(run.name)?.().ys.value.length === 0;
  const unplaced = boxes.flatMap((box) => box.panel.runs.filter((run) => box.panel.channel.curves.get(run.name)?.().ys.value.length && !box.drawn.includes(run)));
  const untold = listUntold([...view.splitters, ...view.color, ...view.style], drawn);
  return [
    !channels.length && store.runs.length && "These runs have logged no channels.",
    only && remark(`No ${only.name}`, view.ticked.filter(isEmpty).map(name)),
    remark(`No ${boxes[0]?.panel.x} for this channel`, unplaced.map(name)),
    remark(`Points with no ${boxes[0]?.panel.x} are left out of`, boxes.flatMap((box) => box.partial).map(name)),
    boxes.some((box) => box.isMissed) && "The curves lie outside the zoom.",
    channels.length && !view.ticked.length && "Tick some runs to draw them.",
    remark("A mean needs all of its seeds, and elsewhere each is drawn alone", boxes.flatMap((box) => box.traced.causes)),
    look.dashes.length > MOST_DASHES && `${look.dashes.length} values are too many to dash.`,
    untold.length && `Curves also differ in ${untold.map((column) => shortenText(column.name, 30)).join(", ")}.`,
    view.logY && boxes.some((box) => box.hasNonPositive) && "A log axis hides values of 0 or less.",
    view.panelCount > view.panels.length && `These are the first ${view.panels.length} of ${view.panelCount} panels.`,
  ].filter(Boolean);
}

// Draws a panel, unless nothing that it shows has changed.
function drawPanel(box, panel, look) {
  const { channel, runs, x, logX, zoomKeys } = panel;
  const looks = runs.map((run) => [run.label, run.recipe, run.seed, findColumn("status").of(run), look.colour.get(run).colour, look.colour.get(run).values, look.dash.get(run).dash]);
  const zooms = [zoomKeys.x, zoomKeys.y].map((key) => state.zooms.get(key));
  const settings = JSON.stringify([zoomKeys, zooms, logX, view.logY, view.smooth, view.band, view.choice.key, looks]);
  box.panel = panel;
  if (!needsDrawing(box, settings, ...runs, ...runs.map((run) => channel.curves.get(run.name)))) return null;
  const curves = runs.flatMap((run) => {
    const points = channel.curves.has(run.name) && orderPoints(channel.curves.get(run.name)(), x, logX);
    return points ? [{ ...points, run }] : [];
  });
  Object.assign(box, { drawn: curves.map(({ run }) => run), traced: tracePanel(panel, curves, look) });
  box.partial = curves.filter(({ isWhole }) => !isWhole).map(({ run }) => run);
  const [low, high] = zooms[0] ?? [-Infinity, Infinity];
  box.isMissed = curves.length > 0 && curves.every(({ x }) => x[0] > high || x.at(-1) < low);
  box.hasNonPositive = curves.some(({ y, low = y }) => low.some((value) => value <= 0));
  const save = { name: "save", title: "Save as a picture", icon: Plotly.Icons.camera, click: savePicture };
  const config = (box.config ??= { responsive: true, displaylogo: false, showTips: false, doubleClick: "autosize", modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", save]] });
  const isNew = !box.layout;
  const drawing = Plotly.react(box, box.traced.traces, { ...layOutPanel(panel, box.traced), dragmode: box.layout?.dragmode ?? "zoom" }, config);
  if (isNew) box.on("plotly_relayout", (event) => keepZoom(box, event));
  return drawing;
}

async function drawPanels() {
  const [holder, look] = [byId("panels"), assignLooks()];
  if (holder.children.length !== view.panels.length) { // which changes every panel's width
    for (const box of holder.children) Plotly.purge(box);
    holder.replaceChildren(...view.panels.map(() => makeElement("div")));
  }
  const boxes = [...holder.children];
  const drawings = view.panels.map((panel, i) => drawPanel(boxes[i], panel, look));
  showLegend(listLegend(look, boxes.flatMap((box) => box.drawn), new Set(boxes.flatMap((box) => [...box.traced.keys]))));
  setText(byId("remarks"), listRemarks(boxes, look).join(" "));
  byId("more-panels").hidden = view.panelCount === view.panels.length;
  await Promise.all(drawings);
}

// Changes that come faster than the panels are drawn share one drawing, and none interrupts a drag.
const drawing = { isStale: false, isUnderWay: false, isDragging: false };
async function redrawPanels() {
  drawing.isStale = true;
  byId("panels").ariaBusy = "true";
  if (drawing.isUnderWay) return;
  drawing.isUnderWay = true;
  try {
    await plotlyLoaded;
    while (drawing.isStale) {
      await new Promise((resume) => setTimeout(resume, drawing.isDragging ? 50 : 0));
      drawing.isStale = drawing.isDragging;
      if (!drawing.isDragging && view.tab === "runs") await drawPanels();
    }
  } finally {
    drawing.isUnderWay = false;
    byId("panels").ariaBusy = String(isAwaitingNews());
  }
}

byId("panels").addEventListener("pointerdown", ({ button }) => (drawing.isDragging = button === 0), true);
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, ({ target }) => (drawing.isDragging &&= type === "blur" && target !== window), true);
