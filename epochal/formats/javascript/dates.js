// Dates, as seconds since 1970: ISO, the format of the training data, or a spreadsheet's day.

const MONTHS = "january february march april may june july august september october november december";
const DATE_FIELDS = {
  "%Y": "(?<year>[1-9]\\d{3})",
  "%y": "(?<shortYear>\\d\\d)",
  "%m": "(?<month>\\d\\d?)",
  "%B": "(?<monthName>[a-z]+)",
  "%b": "(?<monthName>[a-z]+)",
  "%d": "(?<day>\\d\\d?)",
  "%H": "(?<hour>2[0-3]|[01]?\\d)",
  "%I": "(?<hour>1[0-2]|0?[1-9])",
  "%M": "(?<minute>[0-5]\\d)",
  "%S": "(?<second>[0-5]\\d(?:\\.\\d+)?)",
  "%p": "(?<half>[AP]M)",
  "%z": "(?:Z|UTC|GMT|(?<sign>[-+])(?<zoneHour>\\d\\d):?(?<zoneMinute>\\d\\d)?)",
};
const TIME_OF_DAY = "(?:(?:T|,? +)%H:%M(?::%S)? ?%p? ?%z?)?";

function parseDate(text, column) {
  if (Number(text) >= 10_000 && Number(text) <= 80_000) return Math.round((text - 25_569) * 86_400);
  column.patterns ??= ["%Y-%m-%d", column.dateFormat ?? "%Y-%m-%d"].map(datePattern);
  const fields = column.patterns.map((pattern) => pattern.exec(text)?.groups).find(Boolean);
  return fields && secondsOf(fields);
}

/** A time of day may follow the date, unless the format has its own. */
function datePattern(format) {
  const escaped = format.replace(/[^\w\s%]/g, "\\$&");
  const whole = /%[HIMSpz]/.test(format) ? escaped : escaped + TIME_OF_DAY;
  return new RegExp(`^${whole.replace(/%\w/g, (code) => DATE_FIELDS[code] ?? code)}$`, "i");
}

function secondsOf({ year, shortYear, month, monthName, day = 1, half, sign, ...time }) {
  const isNamed = (name) => [name, name.slice(0, 3)].includes(monthName.toLowerCase());
  const index = monthName ? MONTHS.split(" ").findIndex(isNamed) : month - 1;
  const date = new Date(Date.UTC(year ?? +shortYear + (shortYear < 70 ? 2000 : 1900), index, day));
  if (date.getUTCMonth() !== index) return undefined;
  const { hour = 0, minute = 0, second = 0, zoneHour = 0, zoneMinute = 0 } = time;
  const hours = half ? (hour % 12) + (half.toUpperCase() === "PM" ? 12 : 0) : hour;
  const zone = (zoneHour * 3600 + zoneMinute * 60) * (sign === "-" ? -1 : 1);
  return date / 1000 + hours * 3600 + minute * 60 + Number(second) - zone;
}
