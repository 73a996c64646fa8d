// Turns a panel's curves into Plotly's traces: lines, means of seeds, bands and marks.

const DISTINCT = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#8c564b", "#555555", "#99992a"];
const VIRIDIS = [[72, 20, 103], [62, 74, 137], [44, 114, 142], [32, 146, 140], [53, 183, 121], [189, 223, 38]];
const DASHES = [["solid", ""], ["dash", "7 5"], ["dot", "2 3"], ["dashdot", "7 3 2 3"], ["longdashdot", "13 3 2 3"], ["longdash", "13 5"]];
const FEW_CURVES = 40; // with more, a panel has no bands and no faint lines
const OUTLASTS = 0.05; // a mean that misses this share of its seeds' span is remarked on

function pickShade(share) {
  const place = share * (VIRIDIS.length - 1);
  const i = Math.min(Math.floor(place), VIRIDIS.length - 2);
  const mixed = VIRIDIS[i].map((part, k) => Math.round(part + (place - i) * (VIRIDIS[i + 1][k] - part)));
  return `#${mixed.map((part) => part.toString(16).padStart(2, "0")).join("")}`;
}

function fadeColour(colour, alpha) {
  const parts = [1, 3, 5].map((i) => parseInt(colour.slice(i, i + 2), 16));
  return `rgba(${parts},${alpha})`;
}

// Gives each run its group, in `colour.get(run)` and `dash.get(run)`. A run keeps its look as others are
// filtered and ticked, unless there are so many looks that only the drawn runs can be told apart.
function assignLooks() {
  const group = (columns, most) => {
    const alike = store.runs.filter((run) => columns.every((column) => column.of(run) != null));
    const tries = [store.runs, [...new Set([...alike, ...view.listed])], view.listed];
    const groups = groupRuns(columns, tries.find((runs) => countGroups(columns, runs) <= most) ?? view.ticked);
    // They go by age if they can, so that a new run changes no other's look.
    const isEmpty = ({ values }) => values.every((value) => value == null);
    return groups.length <= most ? groups.sort((a, b) => isEmpty(a) - isEmpty(b)) : sortGroups(groups);
  };
  const [colours, dashes] = [group(view.color, MOST_COLOURS), group(view.style, MOST_DASHES)];
  colours.forEach((each, i) => (each.colour = colours.length > MOST_COLOURS ? pickShade(i / (colours.length - 1)) : DISTINCT[i]));
  dashes.forEach((each, i) => (each.dash = DASHES[dashes.length > MOST_DASHES ? 0 : i]));
  const index = (groups) => new Map(groups.flatMap((each) => each.members.map((run) => [run, each])));
  return { colours, dashes, colour: index(colours), dash: index(dashes) };
}

// Counts, such as steps, are shown to the last digit.
const isCount = (value) => Number.isNaN(value) || (Number.isInteger(value) && Math.abs(value) < 1e15);
const formatPlace = (value) => (isCount(value) ? value.toLocaleString("en") : formatValue(value, 6));

// Returns what hovering adds for each point: its snapshot and error, or how many records it stands for.
function describePoints({ y, raw = y, stderr, snapshot, count }, isSmoothed) {
  if (!stderr && !count) return null;
  return y.map((_, i) => {
    if (count?.[i] > 1) return `<br>from ${count[i]} records around here`;
    if (!stderr) return "";
    const error = Number.isFinite(stderr[i]) ? ` ± ${formatValue(stderr[i], 2)}` : "";
    return `${isSmoothed ? `<br>unsmoothed: ${formatValue(raw[i], 6)}` : ""}${error}${Number.isFinite(snapshot?.[i]) ? `<br>snapshot ${snapshot[i]}` : ""}`;
  });
}

function makeLine(points, label, { colour, dash, width, axis, isSmoothed }) {
  const { x, y } = points;
  const text = describePoints(points, isSmoothed);
  const [across, up] = [x, y].map((values) => (values.every(isCount) && (values === y || axis !== "flops") ? ",d" : ".6~g"));
  return {
    x, y, text,
    type: "scatter",
    mode: x.length < 40 ? "lines+markers" : "lines",
    line: { color: colour, dash, width },
    marker: { size: 5, color: colour },
    meta: [shortenText(label, 80), axis].map(escapeText),
    hovertemplate: `${points.seeds ? `mean of ${points.seeds} seeds, such as<br>` : ""}%{meta[0]}<br>%{meta[1]} %{x:${across}}: <b>%{y:${up}}</b>${isSmoothed ? " smoothed" : ""}${text ? "%{text}" : ""}<extra></extra>`,
  };
}

function makeBand({ x, y, half }, colour, alpha, isOutlined) {
  const known = [...x.keys()].filter((i) => Number.isFinite(y[i] + half[i]));
  // A gap in the line is a gap in the band: each stretch is a shape of its own, and null parts them.
  const stretches = [...Map.groupBy(known, (i, k) => i - k).values()];
  const outline = (upper, lower) =>
    stretches.flatMap((places) => [null, ...places.map(upper), ...places.toReversed().map(lower)]).slice(1);
  const lowest = (i) => (view.logY && y[i] <= half[i] ? y[i] / 10 : y[i] - half[i]);
  return {
    x: outline((i) => x[i], (i) => x[i]),
    y: outline((i) => y[i] + half[i], lowest),
    type: "scatter", mode: "lines", fill: "toself", fillcolor: fadeColour(colour, isOutlined ? alpha / 3 : alpha), hoverinfo: "skip",
    line: known.length > 1 && isOutlined ? { width: 1, color: fadeColour(colour, 0.7), dash: "dot" } : { width: known.length === 1 ? 5 : 0, color: fadeColour(colour, 0.3) },
  };
}

// Marks NaNs and infinities along the top, on an axis of their own.
function makeMarks({ broken, run }, colour, axis) {
  const line = makeLine({ x: broken, y: broken.map(() => 0.97) }, run.label, { colour, axis });
  const hovertemplate = line.hovertemplate.replace(/<b>.*<\/b>/, "<b>not finite</b>");
  return { ...line, hovertemplate, mode: "markers", yaxis: "y2", marker: { symbol: "x", size: 8, color: colour } };
}

// Says why some seeds have no mean, or one that covers much less than they do.
function explainMean(lines, mean, axis) {
  const spans = lines.map(findSpan);
  const [start, end] = [Math.min(...spans.map(([from]) => from)), Math.max(...spans.map(([, to]) => to))];
  const [from, to] = [Math.max(...spans.map(([from]) => from)), Math.min(...spans.map(([, to]) => to))];
  const [late, short] = [lines[spans.findIndex((span) => span[0] === from)], lines[spans.findIndex((span) => span[1] === to)]];
  const holed = mean && lines.find(({ x, y }) => x.some((at, i) => at > from && at < to && Number.isNaN(y[i])));
  const name = ({ run }) => shortenText(run.label, 60);
  const status = findColumn("status").of(short.run);
  const isThinned = short.count?.[short.x.indexOf(to)] > 1 || (short.count && short.broken.includes(to));
  const fate = short.x.at(-1) > to ? "turns NaN or infinite after" : status === "running" ? "has only reached" : `${status === "finished" || status === "new" ? "ends" : status === "killed" ? "was killed" : status} at`;
  const causes = to === -Infinity ? [`${name(short)} has no finite value`] : [
    (!mean || from - start > OUTLASTS * (end - start)) && `${name(late)} starts at ${axis} ${formatPlace(from)}`,
    holed && `${name(holed)} has NaNs`,
    (!mean || end - to > OUTLASTS * (end - start)) && `${name(short)} ${fate} ${isThinned ? "about " : ""}${axis} ${formatPlace(to)}`,
  ];
  return causes.filter(Boolean);
}

// Returns a panel's `traces`, the `zero` point's error, the `keys` that the legend must explain, and
// the `causes` of gaps in means.
function tracePanel({ channel, x: axis, logX }, curves, look) {
  const { smooth, band } = view;
  const sets = Map.groupBy(curves, ({ run }) =>
    band === "seeds" ? JSON.stringify([run.recipe, look.colour.get(run).values, look.dash.get(run).values, channel.conditionsOf?.(run)]) : run,
  );
  const isFew = sets.size <= FEW_CURVES;
  const width = sets.size <= 12 ? 2 : 1.2;
  const isMixed = band !== "error" && channel.rating && [...channel.curves.values()].some((read) => read().ys.zero.some(Number.isFinite));
  const [below, above, keys, causes] = [[], [], new Set(), []];
  let zero = 0;
  for (const seeds of sets.values()) {
    const { colour } = look.colour.get(seeds[0].run);
    const pen = { colour, dash: look.dash.get(seeds[0].run).dash[0], width, axis, isSmoothed: smooth > 0 };
    const lines = seeds.map((curve) => traceCurve(curve, { smooth, band, logX }));
    const counted = dropShortTries(lines);
    const mean = averageSeeds(counted, logX);
    const addBand = (kind, curve) => {
      if (!isFew || band === "none") return;
      const isOutlined = isMixed && kind === "error";
      below.push(makeBand(curve, colour, Math.min(0.2, 2 / sets.size), isOutlined));
      keys.add(`${isOutlined ? "Outlined band" : "Band"}: ${BANDS[kind]}`);
      zero = Math.max(zero, ...lines.map((each) => each.zero));
    };
    seeds.forEach((curve, i) => {
      const { label } = curve.run;
      if (isCoarse(curve)) keys.add("Points are means of many records");
      if (curve.broken.length) {
        above.push(makeMarks(curve, colour, axis));
        keys.add("✕ NaN or infinite");
      }
      if (mean || (smooth && isFew)) {
        const isSmoothed = smooth > 0 && !isFew;
        below.push(makeLine(isSmoothed ? lines[i] : traceRecords(curve), label, { colour: fadeColour(colour, 0.25), dash: "solid", width: 1, axis, isSmoothed }));
        keys.add(`Faint: each run${isFew && smooth ? ", unsmoothed" : ""}`);
      }
      if (mean) {
        const alone = counted.includes(lines[i]) && findUnaveraged(lines[i], mean, logX);
        if (alone) above.push(makeLine(alone, label, { ...pen, width: 1.2 }));
        return;
      }
      above.push(makeLine(smooth ? lines[i] : traceRecords(curve), label, { ...pen, width: curve.x.length > 60 && !smooth ? 1 : width }));
      if (curve.stderr) addBand(lines[i].kind, { ...lines[i], half: lines[i].error.map((error) => 2 * error) });
    });
    if (mean) {
      above.push(makeLine(mean, seeds[0].run.label, pen));
      addBand("seeds", mean);
    }
    if (new Set(seeds.map(({ run }) => run.seed)).size > 1) causes.push(...explainMean(counted, mean, axis));
  }
  if (zero) keys.add("Grey: ± 2 s.e. of the zero point");
  return { traces: [...below, ...above], zero, keys, causes };
}
