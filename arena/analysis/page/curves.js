// The arithmetic of curves: reading, smoothing and averaging seeds.

// Returns a run's points on one axis, in its order, or null if the run lacks that axis.
function pointsOf([run, , xs, ys], axis) {
  if (!Object.hasOwn(xs, axis)) return null;
  const x = array(xs[axis]);
  const order = [...x.keys()].filter((i) => Number.isFinite(x[i]) && (x[i] > 0 || !state.logX));
  order.sort((a, b) => x[a] - x[b]);
  const take = (values) => values && order.map((i) => values[i]);
  const [y, low, high, count, stderr] = ["value", "low", "high", "count", "stderr"].map((key) => take(array(ys[key])));
  const broken = (array(ys.broken) ?? []).map((i) => x[i]);
  return order.length ? { run, x: take(x), y, low, high, count, stderr, broken } : null;
}

// TensorBoard's debiased moving average. A thinned point counts as often as it has records.
function smoothed({ y, count }, weight) {
  let total = 0;
  let mass = 0;
  return y.map((value, i) => {
    if (!Number.isFinite(value)) return NaN;
    const kept = weight ** (count ? count[i] : 1);
    total = kept * total + (1 - kept) * value;
    mass = kept * mass + (1 - kept);
    return total / mass;
  });
}

// The line through a curve's records. If it is thinned, it visits each point's lowest and highest.
function rawLine({ x, y, low, high }) {
  if (!low) return { x, y };
  const falling = (i) => y[Math.max(i - 1, 0)] > y[Math.min(i + 1, y.length - 1)];
  return { x: x.flatMap((v) => [v, v]), y: y.flatMap((_, i) => (falling(i) ? [high[i], low[i]] : [low[i], high[i]])) };
}

function interpolated(xs, { x, y }) {
  const scale = state.logX ? Math.log : (v) => v;
  let i = 0;
  return xs.map((at) => {
    while (i < x.length - 1 && x[i] < at) i++;
    if (x[i] <= at || i === 0) return y[i];
    const share = (scale(at) - scale(x[i - 1])) / (scale(x[i]) - scale(x[i - 1]));
    return y[i - 1] + share * (y[i] - y[i - 1]);
  });
}

const meanOf = (rows) => rows[0].map((_, i) => rows.reduce((sum, ys) => sum + ys[i], 0) / rows.length);

// Returns the mean and standard deviation over seeds as far as all have got, or null if there is
// one seed or they share no stretch. A mean of whichever seeds are left would jump.
function averaged(lines) {
  const seeds = [...Map.groupBy(lines, ({ run }) => runs[run].seed).values()]; // one may have been trained twice
  const from = Math.max(...lines.map(({ x }) => x[0]));
  const to = Math.min(...lines.map(({ x }) => x.at(-1)));
  if (from > to || seeds.length < 2) return null;
  const inside = lines.map(({ x }) => x.filter((v) => v > from && v < to));
  const gaps = lines.flatMap(({ x, y }) => x.filter((v, i) => v > from && v < to && Number.isNaN(y[i])));
  const densest = inside.reduce((a, b) => (b.length > a.length ? b : a));
  const x = [...new Set([from, ...densest, ...gaps, to])].sort((a, b) => a - b);
  const each = seeds.map((tries) => meanOf(tries.map((line) => interpolated(x, line))));
  const y = meanOf(each);
  const half = y.map((mean, i) => Math.sqrt(each.reduce((sum, ys) => sum + (ys[i] - mean) ** 2, 0) / (each.length - 1)));
  return { x, y, half, seeds: seeds.length };
}
