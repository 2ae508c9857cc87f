// Dates, as seconds since 1970 by the clock: ISO, the format of the training data, or a spreadsheet's day.

const MONTHS = "january february march april may june july august september october november december";
const DATE_FIELDS = {
  "%Y": "(?<year>[1-9]\\d{3})",
  "%y": "(?<shortYear>\\d\\d)",
  "%m": "(?<month>\\d\\d?)",
  "%B": "(?<monthName>[a-z]+)",
  "%b": "(?<monthName>[a-z]+)",
  "%q": "(?<quarter>[1-4])",
  "%d": "(?<day>\\d\\d?)",
  "%H": "(?<hour>2[0-3]|[01]?\\d)",
  "%I": "(?<hour>1[0-2]|0?[1-9])",
  "%M": "(?<minute>[0-5]\\d)",
  "%S": "(?<second>[0-5]\\d(?:\\.\\d+)?)",
  "%p": "(?<half>[AP]M)",
  "%z": "(?<zone>Z|UTC|GMT|(?<sign>[-+])(?<zoneHour>\\d\\d):?(?<zoneMinute>\\d\\d)?)",
};
const TIME_OF_DAY = "(?:(?:T|,? +)%H:%M(?::%S)? ?%p? ?%z?)?";

function parseDate(text, column) {
  if (Number(text) >= 10_000 && Number(text) <= 80_000) return Math.round((text - 25_569) * 86_400);
  if (Math.abs(text) >= 1e10 && Math.abs(text) < 1e13) return onClocksOf(column, text / 1000, 0);
  column.patterns ??= ["%Y-%m-%d", column.dateFormat ?? "%Y-%m-%d"].map(datePattern);
  const fields = column.patterns.map((pattern) => pattern.exec(text)?.groups).find(Boolean);
  return fields && secondsOf(fields, column);
}

/** A time of day may follow the date, unless the format has its own. */
function datePattern(format) {
  const escaped = format.replace(/[^\w\s%]/g, "\\$&");
  const whole = /%[HIMSpz]/.test(format) ? escaped : escaped + TIME_OF_DAY;
  return new RegExp(`^${whole.replace(/%\w/g, (code) => DATE_FIELDS[code] ?? code)}$`, "i");
}

function secondsOf({ year, shortYear, month, monthName, quarter, day = 1, ...time }, column) {
  const isNamed = (name) => [name, name.slice(0, 3)].includes(monthName.toLowerCase());
  const index = monthName ? MONTHS.split(" ").findIndex(isNamed) : (month ?? 3 * quarter - 2) - 1;
  const first = column.firstYear ?? 1970;
  const date = new Date(Date.UTC(year ?? first + ((+shortYear + 100 - (first % 100)) % 100), index, day));
  if (date.getUTCMonth() !== index) return undefined;
  const clock = date / 1000 + secondsOfDay(time.hour, time.minute, time.second, time.half);
  if (!time.zone) return clock;
  const offset = ((time.zoneHour ?? 0) * 3600 + (time.zoneMinute ?? 0) * 60) * (time.sign === "-" ? -1 : 1);
  return onClocksOf(column, clock - offset, offset);
}

/** A time with a zone that training did not have, as the clocks of training would show it. */
function onClocksOf({ offsets, zone }, instant, offset) {
  if (!offsets) return instant;
  if (zone && /^[A-Z]/i.test(zone)) {
    const shown = new Date(instant * 1000).toLocaleString("sv", { timeZone: zone });
    return Date.parse(`${shown.replace(" ", "T")}Z`) / 1000 + (instant - Math.floor(instant));
  }
  return instant + (!offsets.length || offsets.includes(offset) ? offset : offsets[0]);
}
