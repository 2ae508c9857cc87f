// Reading a row. What cannot be read for certain is refused.

const isObject = (value) => Object.prototype.toString.call(value) === "[object Object]";
const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
const isNull = (value) => value === null || Number.isNaN(value);
const entriesOf = (object) => Object.entries(object).filter(([, value]) => value !== undefined);

/** Each column's cell by name: a tensor, a category's level, or a text. */
function readRow(given, number, warnings, gaps) {
  const [first, ...others] = MODEL.columns;
  const row = !others.length && isBare(given, first) ? named([first.name], [given]) : given;
  if (!isObject(row)) {
    const detail = `Row ${number} is ${quote(row)}. Each row must be an object of columns.`;
    throw new Refusal("invalid_row", detail, number);
  }
  const cells = new Map();
  for (const column of MODEL.columns) {
    const { name } = column;
    const value = find(row, name);
    if (value === undefined) {
      const detail = `Row ${number} has no column ${quote(name)}, which the model needs`;
      throw new Refusal("missing_column", `${detail} (a value may be null).`, number, name);
    }
    const about = (cause) => `Row ${number}, column ${quote(name)}: ${cause}.`;
    const refuse = (wanted, code = "unreadable_value") => {
      throw new Refusal(code, about(`${quote(value)} is not ${wanted}`), number, name);
    };
    const warn = (code, cause) => {
      const key = `${code} ${name}`;
      if (!warnings.has(key)) warnings.set(key, { code, detail: about(cause), column: name });
    };
    const isMarker = column.gaps?.includes(textOf(value));
    if (isMarker && !isGap(value)) warn("unreadable_values", `${quote(value)} counts as missing`);
    const cell = READERS[column.type](isMarker ? null : value, column, refuse, warn);
    if (column.low?.some((low, at) => cell.data[at] < low || cell.data[at] > column.high[at])) {
      warn("outside_training_range", `${quote(value)} is far outside the training range`);
    }
    if (column.extent && hasAnotherScale(cell.data, column.extent)) {
      warn("unexpected_scale", "its numbers are not on the scale of the training data");
    }
    if (cell === -1 || cell === "" || cell.data?.every(Number.isNaN)) gaps.get(column).push(number);
    cells.set(name, cell);
  }
  return cells;
}

function hasAnotherScale(numbers, [lowest, highest, leastSpread]) {
  if (numbers.length < BROKEN_INPUT.fewestNumbers) return false;
  const low = numbers.reduce((least, n) => (n < least ? n : least), Infinity);
  const high = numbers.reduce((most, n) => (n > most ? n : most), -Infinity);
  return low < lowest || high > highest || (high > low && high - low < leastSpread);
}

/** For gaps where training had none, or far more than it had. `gaps` has each column's rows. */
function* gapWarnings(gaps, rows) {
  const { fewestRows, moreGaps, standardErrors } = BROKEN_INPUT;
  for (const [{ name, usualGaps: usual }, found] of gaps) {
    if (usual === undefined || !found.length) continue;
    const noise = standardErrors * Math.sqrt((usual * (1 - usual)) / rows);
    const isFarMore = found.length / rows - usual > Math.max(moreGaps * (1 - usual), noise);
    if (usual && !(rows >= fewestRows && isFarMore)) continue;
    const cause = `the value is missing in ${found.length} of ${rows} rows, unlike in training`;
    const detail = `Row ${found[0]}, column ${quote(name)}: ${cause}.`;
    yield { code: "missing_values", detail, column: name };
  }
}

function isBare(row, column) {
  if (!isObject(row)) return true;
  const value = find(row, column.name); // a keyed value is an object too, but one of numbers
  return column.type === "keyed" && value !== null && !isObject(value);
}

/** A column by its name or else, if only one fits, in another case or spacing. */
function find(row, name) {
  if (Object.hasOwn(row, name)) return row[name];
  const members = new Map(withMembers(row, name.split(".").length - 1));
  if (members.has(name)) return members.get(name);
  for (const column of MODEL.columns) members.delete(column.name);
  const alike = [...members].filter(([other]) => labelKey(other) === labelKey(name));
  return alike.length === 1 ? alike[0][1] : undefined;
}

/** A row's entries, and those of the objects in it under names such as `home.city`. */
function withMembers(row, depth) {
  const inner = entriesOf(row)
    .filter(([, value]) => depth && isObject(value))
    .flatMap(([key, value]) => withMembers(value, depth - 1).map(([k, v]) => [`${key}.${k}`, v]));
  return [...inner, ...entriesOf(row)];
}

const READERS = {
  number(given, column, refuse) {
    const value = isList(given) && given.length === 1 ? given[0] : given;
    if (typeof value === "number" && !isNull(value)) return single(finite(value, refuse));
    return single(isGap(value) ? gap(refuse) : finite(parseNumber(textOf(value), column), refuse));
  },

  boolean(value, column, refuse) {
    if (isGap(value)) return single(NaN);
    return single(SPELLING.truth.get(labelKey(textOf(value))) ?? refuse("true or false"));
  },

  datetime(value, column, refuse) {
    return single(isGap(value) ? NaN : (parseDate(textOf(value), column) ?? refuse("a date")));
  },

  /** The level's place; -1 if it is missing, and -2 if it was not seen in training. */
  category(value, column, refuse, warn) {
    const label = READERS.text(value, column, refuse);
    column.index ??= new Map(column.levels.map(([key, at]) => [labelKey(key, column), at]));
    const level = column.index.get(labelKey(label, column));
    if (level !== undefined) return level;
    if (SPELLING.missingLabels.has(fold(label))) return -1;
    warn("unseen_category", `${quote(label)} was not seen in training`);
    return -2;
  },

  tags(value, column, refuse, warn) {
    const flags = zeros([1, column.width]);
    for (const tag of listedTags(value, refuse)) {
      const level = READERS.category(tag, column, refuse, warn);
      if (level >= 0) flags.data[level] = 1;
    }
    return flags;
  },

  text(value, column, refuse) {
    const isNested = isList(value) || isObject(value);
    return isNested ? refuse("a single value", "wrong_column_type") : textOf(value);
  },

  array(value, { shape }, refuse) {
    if (isNull(value) || (isList(value) && !value.length)) {
      return broadcast(scalar(gap(refuse)), [1, ...shape.map((extent) => extent ?? 1)]);
    }
    if (!isList(value)) refuse("a list", "wrong_column_type");
    const given = [];
    let items = [value];
    while (isList(items[0])) {
      const { length } = items[0];
      if (!items.every((item) => isList(item) && item.length === length)) refuse("regular");
      given.push(length);
      items = items.flatMap((item) => Array.from(item));
    }
    const needed = shape.map((extent) => extent ?? value.length);
    // One channel may be written or left out.
    if (![`${needed}`, `${needed},1`].includes(`${given}`) && `${given},1` !== `${needed}`) {
      refuse(`of shape [${shape.map((extent) => extent ?? "any").join(", ")}]`, "wrong_shape");
    }
    return tensor([1, ...needed], items.map((item) => memberOf(item, refuse)));
  },

  keyed(value, column, refuse, warn) {
    if (isNull(value)) return broadcast(scalar(gap(refuse)), [1, column.keys.length]);
    if (!isObject(value)) refuse("an object of numbers", "wrong_column_type");
    const given = new Map(entriesOf(value).map(([key, own]) => [key, memberOf(own, refuse)]));
    column.index ??= new Set(column.keys);
    const unseen = [...given.keys()].find((key) => !column.index.has(key));
    if (unseen) warn("unseen_key", `the key ${quote(unseen)} was not seen in training`);
    const absent = given.size && [...given.values()].every(Number.isNaN) ? NaN : 0;
    return tensor([1, column.keys.length], column.keys.map((key) => given.get(key) ?? absent));
  },
};

/** A list, or tags between commas, semicolons or bars. */
function listedTags(value, refuse) {
  if (isList(value)) return Array.from(value);
  if (isGap(value)) return [];
  if (!isObject(value) && !textOf(value).startsWith("[")) return textOf(value).split(/[,;|]/);
  try {
    return [...JSON.parse(value)];
  } catch {
    return refuse("a list of tags");
  }
}

function numbersOf(cells, names) {
  return tensor([1, names.length], names.map((name) => cells.get(name).data[0]));
}

const single = (number) => tensor([1, 1], [number]);
const gap = (refuse) => (MODEL.imputes ? NaN : refuse("numbers alone, as brain.js takes them"));
const finite = (n, refuse) => (Math.abs(n) <= SPELLING.largest ? n : refuse("a finite number"));
const isGap = (value) => SPELLING.missingValues.has(textOf(value).toLowerCase());
const PLAIN_NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

function memberOf(value, refuse) {
  if (isNull(value)) return gap(refuse);
  const isSpelled = typeof value === "boolean" || (value?.trim && PLAIN_NUMBER.test(value.trim()));
  const isNumber = typeof value === "number" || (isSpelled && MODEL.imputes);
  return finite(isNumber ? Number(value) : NaN, refuse);
}

/** A number in the decimal mark and unit of the training data, or NaN. */
function parseNumber(text, { decimal, unit, flags, clock, binary }) {
  if (binary && SPELLING.truth.has(text.toLowerCase())) return SPELLING.truth.get(text.toLowerCase());
  const time = clock && /^(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([AP]M)?$/i.exec(text);
  if (time) return secondsOfDay(...time.slice(1));
  const [mark, thousands] = decimal === "," ? [",", "."] : [".", ","];
  const grouped = new RegExp(`^[-+]?[1-9]\\d{0,2}([${thousands}' ]\\d{3})+([${mark}]\\d*)?$`);
  let bare = text.normalize("NFKC").replace(/(\d[.,])--?/, (_, whole) => `${whole}00`);
  bare = bare.replace(/ (\w+)$/, (whole, letters) => (flags?.includes(letters) ? "" : whole));
  if (unit && bare.replace(/^-/, "").startsWith(unit)) bare = bare.replace(unit, "").trim();
  else if (unit && bare.endsWith(unit)) bare = bare.slice(0, -unit.length).trim();
  if (decimal && grouped.test(bare)) bare = bare.replace(new RegExp(`[${thousands}' ]`, "g"), "");
  if (decimal === ",") bare = bare.replace(",", ".");
  return PLAIN_NUMBER.test(bare) ? Number(bare) : NaN;
}

function secondsOfDay(hour = 0, minute = 0, second = 0, half = "") {
  const hours = half ? (hour % 12) + (half.toUpperCase() === "PM" ? 12 : 0) : hour;
  return hours * 3600 + minute * 60 + Number(second);
}

function textOf(value) {
  if (isNull(value)) return "";
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  if (typeof value === "object") return JSON.stringify(value);
  if (typeof value === "number" && value && Math.abs(value) < 1e-4) {
    return value.toExponential().replace(/-(\d)$/, "-0$1"); // as the service spells it
  }
  const text = String(value);
  let [start, end] = [0, text.length];
  while (start < end && SPELLING.padding.includes(text[start])) start++;
  while (start < end && SPELLING.padding.includes(text[end - 1])) end--;
  return text.slice(start, end);
}

/** What all spellings of a label share: "New  York." and "new york", "3.0" and "3". */
function labelKey(label, { matchCase } = {}) {
  const words = label.normalize("NFKC").split(/[\p{White_Space}\x1c-\x1f]+/u);
  const key = words.filter(Boolean).join(" ").replace(/(\p{L})\.$/u, "$1");
  return (matchCase ? key : fold(key)).replace(/^(-?\p{Nd}+)\.0+$/u, "$1");
}

/** Unicode's case folding, in which the dotless i stays apart. */
const fold = (text) => text.replace(/[^\u0131]/gu, (c) => c.toLowerCase().toUpperCase().toLowerCase());

function quote(value) {
  const text = typeof value === "object" ? textOf(value) || "null" : `'${String(value)}'`;
  return text.length <= 60 ? text : `${text.slice(0, 57)}...`;
}
