// The filter's language: words that a run must all pass. A word is text to look for, or a condition.

const ORDERS = { "<": (gap) => gap < 0, "<=": (gap) => gap <= 0, ">": (gap) => gap > 0, ">=": (gap) => gap >= 0 };
const SIGNS = { "==": "=", "===": "=", "=>": ">=", "=<": "<=", "<>": "!=", "!==": "!=", "≤": "<=", "≥": ">=", "≠": "!=" };
const QUOTED = `"[^"]*(?:"|$)|'[^']*(?:'|$)`; // the last may be unfinished
const VALUE = `(?:${QUOTED}|[^\\s,]+)`;
const WORD = new RegExp(`(${QUOTED}|[^\\s<>=!≤≥≠]+)\\s*(!==?|===|==|=[<>]|<>|[<>]=?|[=≤≥≠])\\s*(${VALUE}(?:,(?:\\s*${VALUE})?)*)?|${QUOTED}|\\S+`, "g");
const SHOWN_VALUES = 6;

const unquote = (text) => (/^["']/.test(text) ? text.slice(1, text.length > 1 && text.endsWith(text[0]) ? -1 : undefined) : text);
const parseNumber = (text) => (text.trim() ? Number(text.replace(/(?<=\d)_(?=\d)/g, "").replace("−", "-")) : NaN);
const translateGlob = (text) => text.replace(/[\\^$.+?()[\]{}|]/g, "\\$&").replace(/\*+/g, ".*");
const holdsNumbers = (column) => column.metric || store.runs.some((run) => typeof column.of(run) === "number");

// Returns the columns that a name may mean: those that have it, or else those that end in it.
// A param that all runs share is not in the table, so it is read from their details.
function findColumns(name) {
  const listed = [RUN, ...store.columns, ...store.ratings, ...store.logged.values()];
  const others = new Set(["tags", ...store.runs.flatMap((run) => run.facts.map(([key]) => key))]);
  for (const column of store.columns) others.delete(column.name);
  const readFact = (key) => (run) => {
    const text = run.facts.find((fact) => fact[0] === key)?.[1];
    return text && Number.isFinite(Number(text)) ? Number(text) : text;
  };
  const fit = (fits) => [...listed.filter((column) => fits(column.name)), ...[...others].filter(fits).map((key) => ({ name: key, of: readFact(key) }))];
  const tries = [(key) => key === name, (key) => key.endsWith(`.${name}`) || key.endsWith(`/${name}`), (key) => key.toLowerCase() === name.toLowerCase()];
  return tries.map(fit).find((found) => found.length) ?? [];
}

// Returns a test of whether a run's value is one that was typed: as a number, as text or as a glob.
function matchValue(column, typed) {
  const number = parseNumber(typed);
  const pattern = new RegExp(`^${translateGlob(typed)}$`, "is");
  // A number may be typed as the page rounds it.
  const digits = typed.replace(/e.*/i, "").replace(/\D/g, "").replace(/^0+/, "").length;
  const isRounded = digits >= 3 && digits <= 15 && /[.e]/i.test(typed) && !store.runs.some((run) => column.of(run) === number);
  return (run) => {
    const value = column.of(run);
    if (typeof value === "number" && !Number.isNaN(number)) return (isRounded ? Number(value.toPrecision(digits)) : value) === number;
    return (column.name === "tags" ? formatValue(value).split(", ") : [formatValue(value, 15)]).some((text) => pattern.test(text));
  };
}

function listValues(column) {
  const values = sortGroups(groupRuns([column], store.runs)).map(({ values }) => values[0]).filter((value) => value != null);
  const texts = values.map((value) => shortenText(formatValue(value, 6), 20));
  if (texts.length <= SHOWN_VALUES) return texts.join(", ") || "none";
  return holdsNumbers(column) ? `${texts[0]} to ${texts.at(-1)}` : `${texts.slice(0, SHOWN_VALUES).join(", ")} and more`;
}

// Returns the test for one word of the filter. What is wrong with the word goes in `hints`.
function makeTest([word, name, typedSign, typed], hints) {
  const check = (test, hint) => (store.runs.some(test) || hints.push(hint()), test);
  const named = name ? findColumns(unquote(name)) : [];
  if (!named.length) {
    const listTexts = (run) => [run.name, run.label, ...run.facts.filter(([key]) => key === "description").map(([, text]) => text), ...store.columns.map((column) => column.of(run) ?? "")];
    const pattern = new RegExp(translateGlob(unquote(word)), "is");
    const test = (run) => listTexts(run).some((text) => pattern.test(text));
    const advice = /^(or|\|\|?)$/i.test(word) ? "; for either of two values, write lr=0.01,0.1" : "";
    if (advice) return hints.push(`a run must pass every word${advice}`), () => false;
    return check(test, () => (name ? `no column is called ${unquote(name)}` : `no run has the text ${word}`));
  }
  if (!typed) return () => true; // it is still being typed
  const sign = SIGNS[typedSign] ?? typedSign;
  const values = (typed.replace(/^\[(.*)\]$/s, "$1").match(new RegExp(VALUE, "g")) ?? [typed]).map(unquote);
  const isNumeric = !Number.isNaN(parseNumber(values[0]));
  const suited = named.filter((column) => holdsNumbers(column) === isNumeric);
  const [column, rival] = suited.length ? suited : named;
  const describe = ({ metric, name }) => `the ${metric ? "channel" : "param"} ${name}`;
  if (rival) hints.push(`${name} is taken as ${describe(column)}, and not ${describe(rival)}`);
  const explain = () => `no run has ${word}; they have ${listValues(column)}`;
  if (sign in ORDERS) {
    const bound = parseNumber(values.length === 1 ? values[0] : "");
    if (Number.isNaN(bound)) return hints.push(`${sign} takes a number, not ${typed}`), () => false;
    const readNumber = (run) => ({ inf: Infinity, "-inf": -Infinity })[column.of(run)] ?? column.of(run);
    return check((run) => typeof readNumber(run) === "number" && ORDERS[sign](readNumber(run) - bound), explain);
  }
  // Commas may part several values, or belong to one, such as a list.
  const whole = (values.length > 1 || typed[0] === "[") && matchValue(column, typed);
  const tests = whole && store.runs.some(whole) ? [whole] : values.map((value) => matchValue(column, value));
  const missing = tests.length > 1 || sign === "!=" ? values.filter((_, i) => tests[i] && !store.runs.some(tests[i])) : [];
  const test = (run) => tests.some((each) => each(run)) === (sign === "=");
  if (missing.length && store.runs.some(test)) hints.push(`no run has ${name}=${missing.join(",")}`);
  return check(test, explain);
}

// Returns the runs that pass a filter, and hints on what may be wrong with it.
function filterRuns(text) {
  const typed = text.replace(/[“”„]/g, '"').replace(/[‘’]/g, "'").replace(/,\s+(?=[^\s,]+\s*[<>=!])/g, " ");
  const words = [...typed.matchAll(WORD)].filter(([word]) => !/^(and|&&?)$/i.test(word));
  const hints = [];
  const tests = store.runs.length ? words.map((word) => makeTest(word, hints)) : [];
  const matched = store.runs.filter((run) => tests.every((test) => test(run)));
  if (store.runs.length && !matched.length && !hints.length) hints.push("no run passes all of these");
  return { matched, hints };
}
