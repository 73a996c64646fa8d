// Draws the ticked runs' curves with Plotly, a panel for each game and value.

const DISTINCT = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#8c564b", "#555555", "#99992a"];
const VIRIDIS = [[72, 20, 103], [62, 74, 137], [44, 114, 142], [32, 146, 140], [53, 183, 121], [189, 223, 38]];
const DASHES = [["solid", ""], ["dash", "7 5"], ["dot", "2 3"], ["dashdot", "7 3 2 3"], ["longdashdot", "13 3 2 3"], ["longdash", "13 5"]];
const BANDS = { error: "± 2 standard errors", relative: "± 2 s.e. between snapshots", seeds: "± 1 s.d. over seeds" };
const MOST_PANELS = 24;
const FEW_CURVES = 40; // with more, a panel has no bands and no faint lines
const NAMED = 5;

function ramp(share) {
  const place = share * (VIRIDIS.length - 1);
  const i = Math.min(Math.floor(place), VIRIDIS.length - 2);
  const mixed = VIRIDIS[i].map((part, k) => Math.round(part + (place - i) * (VIRIDIS[i + 1][k] - part)));
  return `#${mixed.map((part) => part.toString(16).padStart(2, "0")).join("")}`;
}

function faded(colour, alpha) {
  const parts = [1, 3, 5].map((i) => parseInt(colour.slice(i, i + 2), 16));
  return `rgba(${parts},${alpha})`;
}

// Gives each run its group, in `colour.get(run)` and `dash.get(run)`. A run keeps its colour as
// others are ticked, unless there are so many colours that only the drawn runs can be told apart.
function looks(drawn) {
  let colours = groupsOf(state.color, everyRun);
  if (colours.length > DISTINCT.length) colours = groupsOf(state.color, drawn);
  colours.forEach((group, i) => {
    group.colour = colours.length > DISTINCT.length ? ramp(i / (colours.length - 1)) : DISTINCT[i];
  });
  const dashes = groupsOf(state.style, drawn);
  dashes.forEach((group, i) => (group.dash = DASHES[dashes.length > DASHES.length ? 0 : i]));
  const index = (groups) => new Map(groups.flatMap((group) => group.members.map((run) => [run, group])));
  return { colours, dashes, colour: index(colours), dash: index(dashes) };
}

function line({ x, y }, label, colour, dash, width) {
  const few = x.length < 40;
  return {
    x, y,
    type: "scatter",
    mode: few ? "lines+markers" : "lines",
    line: { color: colour, dash, width },
    marker: { size: 5, color: colour },
    meta: [inert(shortened(label, 80))], // text in the template itself could hold a `%{`
    hovertemplate: "%{meta[0]}<br>%{x:.6~g}: <b>%{y:.5~g}</b><extra></extra>",
  };
}

function band({ x, y, half }, colour, alpha, outlined) {
  const known = [...x.keys()].filter((i) => Number.isFinite(y[i] + half[i]));
  // A gap in the line is a gap in the band: each stretch is a shape of its own, and null parts them.
  const stretches = [...Map.groupBy(known, (i, k) => i - k).values()];
  const outline = (upper, lower) =>
    stretches.flatMap((places) => [null, ...places.map(upper), ...places.toReversed().map(lower)]).slice(1);
  const lowest = (i) => (state.logY && y[i] <= half[i] ? y[i] / 10 : y[i] - half[i]);
  return {
    x: outline((i) => x[i], (i) => x[i]),
    y: outline((i) => y[i] + half[i], lowest),
    type: "scatter", mode: "lines", fill: "toself", fillcolor: faded(colour, outlined ? alpha / 3 : alpha), hoverinfo: "skip",
    line: known.length > 1 && outlined ? { width: 1, color: faded(colour, 0.7), dash: "dot" } : { width: known.length === 1 ? 5 : 0, color: faded(colour, 0.3) },
  };
}

// Marks NaNs and infinities along the top, on an axis of their own.
const marks = ({ broken, run }, colour) => ({
  ...line({ x: broken, y: broken.map(() => 0.97) }, runs[run].label, colour),
  mode: "markers", yaxis: "y2", marker: { symbol: "x", size: 8, color: colour },
  hovertemplate: "%{meta[0]}<br>%{x:.6~g}: <b>not finite</b><extra></extra>",
});

// The zero point's error, across a whole panel.
const zeroBand = (error) => ({
  type: "rect", xref: "paper", x0: 0, x1: 1, y0: -2 * error, y1: 2 * error, layer: "below", fillcolor: "rgba(0,0,0,0.07)", line: { width: 0 },
});

// Returns a panel's traces and the zero point's error, and adds to `keys` what the legend must explain.
function tracesOf(curves, look, keys) {
  const sets = Map.groupBy(curves, ({ run }) =>
    state.band === "seeds"
      ? JSON.stringify([runs[run].recipe, look.colour.get(run).values, look.dash.get(run).values])
      : run,
  );
  const weight = state.smooth;
  const few = sets.size <= FEW_CURVES;
  const width = sets.size <= 12 ? 2 : 1.2;
  const [below, above] = [[], []];
  const mixed = state.band !== "error" && state.channel.curves.some(([, , , ys]) => array(ys.zero)?.some(Number.isFinite));
  let zero = 0;
  for (const seeds of sets.values()) {
    const { colour } = look.colour.get(seeds[0].run);
    const [dash] = look.dash.get(seeds[0].run).dash;
    const lines = seeds.map((curve) => traceCurve(curve, weight));
    const mean = seeds.length > 1 ? averaged(lines) : null;
    const addBand = (kind, curve) => {
      if (!few || state.band === "none") return;
      const outlined = mixed && kind === "error";
      below.push(band(curve, colour, Math.min(0.2, 2 / sets.size), outlined));
      keys.add(`${outlined ? "Outlined band" : "Band"}: ${BANDS[kind]}`);
      zero = Math.max(zero, ...lines.map((each) => each.zero));
    };
    seeds.forEach((curve, i) => {
      const label = runs[curve.run].label;
      if (curve.broken.length) {
        above.push(marks(curve, colour));
        keys.add("✕ NaN or infinite");
      }
      if (mean || (weight && few)) {
        below.push(line(few || !weight ? rawLine(curve) : lines[i], label, faded(colour, 0.25), "solid", 1));
        keys.add(`Faint: each run${few && weight ? ", unsmoothed" : ""}`);
      }
      if (mean) return;
      above.push(line(weight ? lines[i] : rawLine(curve), label, colour, dash, curve.x.length > 60 && !weight ? 1 : width));
      if (curve.stderr) addBand(lines[i].kind, { ...lines[i], half: lines[i].error.map((error) => 2 * error) });
    });
    if (mean) {
      above.push(line(mean, `mean of ${mean.seeds} seeds, such as ${runs[seeds[0].run].label}`, colour, dash, width));
      addBand("seeds", mean);
    }
  }
  if (zero) keys.add("Grey: ± 2 s.e. of the zero point");
  return [[...below, ...above], zero];
}

function layoutOf(title, zero) {
  const { channel } = state;
  const label = new Map([...data.axes, ...(channel.axes ?? [])]).get(state.x);
  const axis = (text, log) => ({
    title: { text: inert(shortened(text, 44)), standoff: 6 },
    type: log ? "log" : "linear",
    exponentformat: "power", minexponent: 5, gridcolor: "#ececec", zeroline: false, showline: true, linecolor: "#999", automargin: true,
  });
  return {
    title: { text: inert(shortened(title, 50)), font: { size: 14 } },
    font: { family: "system-ui, sans-serif", size: 12 },
    margin: { l: 55, r: 15, t: 30, b: 40 },
    showlegend: false,
    shapes: zero && !state.logY ? [zeroBand(zero)] : [],
    hovermode: "closest",
    uirevision: JSON.stringify([title, channel.name, state.x, state.logX, state.logY]), // keeps the zoom
    xaxis: axis(label, state.logX),
    yaxis: { ...axis(channel.label, state.logY), zeroline: Boolean(channel.rating), zerolinecolor: "#555" },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
}

function drawLegend(look, drawn, keys) {
  const swatch = (background, className = "") => {
    const made = element("span", { className: `swatch ${className}` });
    made.style.background = background;
    return made;
  };
  const colours = state.color.length ? look.colours.filter((group) => group.members.some((run) => drawn.includes(run))) : [];
  const name = (columns, group) => shortened(described(columns, group.values), 60);
  const entries = look.colours.length > DISTINCT.length
    ? [[name(state.color, colours[0]), swatch(`linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(ramp)})`, "ramp"), name(state.color, colours.at(-1))]]
    : colours.map((group) => [swatch(group.colour), name(state.color, group)]);
  if (look.dashes.length > 1 && look.dashes.length <= DASHES.length) {
    for (const group of look.dashes) {
      const innerHTML = `<svg width="34" height="9"><path d="M0 4H30" stroke="#444" stroke-width="2" stroke-dasharray="${group.dash[1]}"/></svg>`;
      entries.push([element("span", { innerHTML }), name(state.style, group)]);
    }
  }
  byId("legend").replaceChildren(...[...entries, ...[...keys].map((key) => [key])].map((parts) => element("span", {}, ...parts)));
}

function leftOut(members, reason) {
  const names = members.slice(0, NAMED).map((run) => shortened(runs[run].label, 60)).join("; ");
  return members.length ? [`${reason}: ${names}${members.length > NAMED ? ` and ${members.length - NAMED} more` : ""}.`] : [];
}

// Returns the params that differ among curves which the `used` columns draw alike. Seeds do not count.
function untold(used, drawn) {
  const recipes = [...new Map(drawn.map((run) => [runs[run].recipe, run])).values()];
  const count = (columns) => groupsOf([...used, ...columns], recipes).length;
  const found = [];
  for (const column of settings.filter(({ name }) => !/^(status|tags|(.*[._-])?seed)$/.test(name))) {
    if (count([...found, column]) > count(found)) found.push(column);
  }
  return found.map((column) => shortened(column.name, 30));
}

async function drawCharts() {
  const wanted = state.listed.filter((run) => state.ticked.has(run)).sort(compare);
  const stored = new Map(state.channel?.curves.map((curve) => [curve[0], curve]));
  const curves = new Map(wanted.map((run) => [run, stored.has(run) && pointsOf(stored.get(run), state.x)]));
  const drawn = wanted.filter((run) => curves.get(run));
  const look = looks(drawn);
  const splitters = [...new Set([columnNamed("game"), ...state.panel])];
  const panels = groupsOf(splitters, drawn);

  const remarks = state.channel
    ? [
        ...leftOut(wanted.filter((run) => !stored.has(run)), `No ${state.channel.name}`),
        ...leftOut(wanted.filter((run) => stored.has(run) && !curves.get(run)), `No ${state.x} for this channel`),
      ]
    : ["These runs have logged no channels."];
  if (state.channel && !wanted.length) remarks.push("Tick some runs to draw them.");
  if (look.dashes.length > DASHES.length) remarks.push(`${look.dashes.length} values are too many to dash.`);
  const alike = untold([...splitters, ...state.color, ...state.style], drawn);
  if (alike.length) remarks.push(`Curves also differ in ${alike.join(", ")}.`);
  if (panels.length > MOST_PANELS) remarks.push(`These are the first ${MOST_PANELS} of ${panels.length} panels.`);
  if (state.logY && drawn.some((run) => curves.get(run).y.some((y) => y <= 0))) remarks.push("A log axis hides values of 0 or less.");
  byId("remarks").textContent = remarks.join(" ");

  const box = byId("panels");
  const count = Math.min(panels.length, MOST_PANELS);
  const resized = box.children.length !== count;
  while (resized && box.lastChild) {
    Plotly.purge(box.lastChild);
    box.lastChild.remove();
  }
  while (box.children.length < count) box.append(element("div"));
  const keys = new Set();
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
  const drawings = panels.slice(0, count).map(({ values, members }, i) => {
    const [game, ...rest] = values;
    const title = [game, rest[0] == null ? "" : described(splitters.slice(1), rest)].filter(Boolean).join(", ");
    const [traces, zero] = tracesOf(members.map((run) => curves.get(run)), look, keys);
    return Plotly.react(box.children[i], traces, layoutOf(title, zero), config);
  });
  drawLegend(look, drawn, keys);
  paintSwatches(new Map(drawn.map((run) => [run, look.colour.get(run).colour])));
  await Promise.all(drawings);
}
