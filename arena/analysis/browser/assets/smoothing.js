// The arithmetic of curves: ordering, smoothing and averaging seeds.

// Returns a curve's points in the order of one axis, or null if it has none there.
function orderPoints({ xs, ys }, axis, isLog) {
  if (!Object.hasOwn(xs, axis)) return null;
  const x = xs[axis];
  const order = [...x.keys()].filter((i) => Number.isFinite(x[i]) && (x[i] > 0 || !isLog));
  order.sort((a, b) => x[a] - x[b]);
  const take = (values) => order.map((i) => values[i]);
  const { value, broken, ...rest } = Object.fromEntries(Object.entries(ys).map(([key, values]) => [key, take(values)]));
  const ordered = take(x);
  return order.length ? { x: ordered, isWhole: x.every(Number.isFinite), y: value, ...rest, broken: broken ? ordered.filter((_, i) => broken[i]) : [] } : null;
}

// TensorBoard's debiased moving average. A thinned point counts as often as it has records,
// and a mean by its `weight`.
function smoothValues({ y, count, weight }, decay) {
  let total = 0;
  let mass = 0;
  return y.map((value, i) => {
    if (!Number.isFinite(value)) return NaN;
    const records = count ? count[i] : 1;
    const kept = decay ** records;
    const share = (1 - kept) * (weight ? weight[i] / records : 1);
    total = kept * total + share * value;
    mass = kept * mass + share;
    return decay ? total / mass : value;
  });
}

// Returns the sum over j of weight^|i - j| * values[j], for each i.
function sumAround(values, weight) {
  const running = (list, total = 0) => list.map((value) => (total = weight * total + value));
  const back = running(values.toReversed()).reverse();
  return running(values).map((forth, i) => forth + back[i] - values[i]);
}

// A local linear regression and its error, as in rating_bands.py, which explains it.
function regressLocally(xs, ys, errors, owns, weight) {
  const t = xs.map((x) => (x - xs[0]) / (xs.at(-1) - xs[0] || 1));
  const moments = (values, decay) => [0, 1, 2].map((power) => sumAround(values.map((v, i) => v * t[i] ** power), decay));
  const [mass, first, second] = moments(t.map(() => 1), weight);
  const mean = first.map((sum, i) => sum / mass[i]);
  const tilt = mean.map((m, i) => (t[i] - m) / (Math.max(second[i] / mass[i] - m ** 2, 0) + 1e-12) / mass[i]);
  const level = mean.map((m, i) => 1 / mass[i] - tilt[i] * m);
  const fit = (values) => {
    const [plain, tilted] = moments(values, weight);
    return plain.map((sum, i) => level[i] * sum + tilt[i] * tilted[i]);
  };
  const line = fit(ys);
  const own = owns.map((error, i) => Math.min(error, errors[i]) ** 2);
  const [a, b, c] = moments(own, weight ** 2);
  const averaged = level.map((l, i) => Math.max(l ** 2 * a[i] + 2 * l * tilt[i] * b[i] + tilt[i] ** 2 * c[i], 0));
  const shared = fit(errors.map((error, i) => Math.sqrt(error ** 2 - own[i])));
  const residuals = ys.map((y, i) => y - line[i]);
  const short = Math.min(weight ** 4, ys.length / (ys.length + 20));
  const [noise, count] = [sumAround(errors.map((error) => error ** 2), short ** 2), sumAround(t.map(() => 1), short)];
  const astray = sumAround(sumAround(residuals, short).map((sum, i) => (sum ** 2 - noise[i]) / count[i] ** 2), weight);
  const bias = fit(residuals).map((mean, i) => Math.max(mean ** 2, astray[i] / mass[i]));
  return [line, averaged.map((variance, i) => Math.sqrt(variance + shared[i] ** 2 + bias[i]))];
}

// Returns a run's curve as it is drawn: with its band's `error` and `kind`, and the zero point's error.
function traceCurve(curve, { smooth, band, logX }) {
  const { x, stderr, relative, own } = curve;
  const zeros = band === "error" ? [] : (curve.zero ?? []).filter(Number.isFinite);
  const error = stderr?.map((whole, i) => (zeros.length && Number.isFinite(relative[i]) ? relative[i] : whole));
  const traced = { ...curve, raw: curve.y, error, kind: zeros.length ? "relative" : "error", zero: Math.max(0, ...zeros) };
  if (!own || !smooth) return { ...traced, y: smoothValues(curve, smooth) };
  const rated = [...x.keys()].filter((i) => Number.isFinite(curve.y[i]));
  const columns = [(i) => (logX ? Math.log(x[i]) : x[i]), (i) => curve.y[i], (i) => (Number.isFinite(error[i]) ? error[i] : 0), (i) => own[i]];
  const [line, errors] = regressLocally(...columns.map((column) => rated.map(column)), smooth);
  const y = x.map(() => NaN);
  rated.forEach((i, k) => ([y[i], error[i]] = [line[k], Number.isFinite(error[i]) ? errors[k] : NaN]));
  return { ...traced, y };
}

// Tells whether a curve is thinned so far that the zigzag of its lows and highs would look like a pattern.
const isCoarse = ({ x, low }) => Boolean(low) && x.length < 250;

// Returns the line through a curve's records. If it is thinned, it visits each point's lowest and highest.
// A coarse one goes through the means, and visits only its spikes.
function traceRecords(curve) {
  const { x, y, low, high, count } = curve;
  if (!low) return curve;
  const spreads = y.map((_, i) => high[i] - low[i]).filter((_, i) => count[i] > 1).sort((a, b) => a - b);
  const line = { x: [], y: [], count: [] };
  y.forEach((mean, i) => {
    const ends = y[Math.max(i - 1, 0)] > y[Math.min(i + 1, y.length - 1)] ? [high[i], low[i]] : [low[i], high[i]];
    const isSpike = high[i] - low[i] > 2 * spreads[spreads.length >> 1];
    for (const value of count[i] < 2 ? [mean] : !isCoarse(curve) ? ends : isSpike ? [mean, ...ends, mean] : [mean]) {
      line.x.push(x[i]), line.y.push(value), line.count.push(count[i]);
    }
  });
  return line;
}

function interpolateLine(xs, { x, y }, isLog) {
  const scale = isLog ? Math.log : (v) => v;
  let i = 0;
  return xs.map((at) => {
    while (i < x.length - 1 && x[i] < at) i++;
    if (x[i] <= at || i === 0) return y[i];
    const share = (scale(at) - scale(x[i - 1])) / (scale(x[i]) - scale(x[i - 1]));
    return y[i - 1] + share * (y[i] - y[i - 1]);
  });
}

const averageRows = (rows) => rows[0].map((_, i) => rows.reduce((sum, ys) => sum + ys[i], 0) / rows.length);

// Returns where a line's numbers start and end. A run that diverges has got only as far as its last.
const findSpan = ({ x, y }) => [x[y.findIndex(Number.isFinite)] ?? Infinity, x[y.findLastIndex(Number.isFinite)] ?? -Infinity];

// Of a seed that was trained again, a try that fell short of another does not count.
function dropShortTries(lines) {
  const ends = new Map(lines.map((line) => [line, findSpan(line)[1]]));
  const outlasts = (other, line) => other.run.seed === line.run.seed && ends.get(other) - ends.get(line) > OUTLASTS * Math.abs(ends.get(other));
  return lines.filter((line) => !lines.some((other) => outlasts(other, line)));
}

// Returns the mean and standard deviation over seeds as far as all have got, or null if there is
// one seed or they share no stretch. A mean of whichever seeds are left would jump.
function averageSeeds(lines, isLog) {
  const seeds = [...Map.groupBy(lines, ({ run }) => run.seed).values()]; // one may have been trained twice
  const from = Math.max(...lines.map((line) => findSpan(line)[0]));
  const to = Math.min(...lines.map((line) => findSpan(line)[1]));
  if (from > to || seeds.length < 2) return null;
  const inside = lines.map(({ x }) => x.filter((v) => v > from && v < to));
  const gaps = lines.flatMap(({ x, y }) => x.filter((v, i) => v > from && v < to && Number.isNaN(y[i])));
  const densest = inside.reduce((a, b) => (b.length > a.length ? b : a));
  const x = [...new Set([from, ...densest, ...gaps, to])].sort((a, b) => a - b);
  const each = seeds.map((tries) => averageRows(tries.map((line) => interpolateLine(x, line, isLog))));
  const y = averageRows(each);
  const half = y.map((mean, i) => Math.sqrt(each.reduce((sum, ys) => sum + (ys[i] - mean) ** 2, 0) / (each.length - 1)));
  return { x, y, half, seeds: seeds.length };
}

// Returns the parts of a seed's line where the mean has no value, each joined to its neighbours, or null.
function findUnaveraged(line, mean, isLog) {
  const means = interpolateLine(line.x, mean, isLog);
  const isAlone = line.x.map((x, i) => Number.isFinite(line.y[i]) && (x < mean.x[0] || x > mean.x.at(-1) || Number.isNaN(means[i])));
  return isAlone.includes(true) ? { ...line, y: line.y.map((y, i) => (isAlone[i - 1] || isAlone[i] || isAlone[i + 1] ? y : NaN)) } : null;
}
