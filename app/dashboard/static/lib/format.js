// Numbers, times and names as people read them.

const NONE = "–";
const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null || value === undefined ? NONE : format(value));
};
const significant = formatter({ maximumSignificantDigits: 4 });
const scientific = formatter({ notation: "scientific", maximumSignificantDigits: 3 });

export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const tenths = formatter({ style: "percent", maximumFractionDigits: 1 });

/** Never rounded to all or nothing, which would claim more than was measured. */
export function percent(share) {
  if (share > 0.999 && share < 1) return ">99.9%";
  return share > 0 && share < 0.001 ? "<0.1%" : tenths(share);
}

export function number(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e12)) return scientific(value).toLowerCase();
  return size >= 10_000 ? whole(value) : significant(value);
}

export const count = (amount, noun) => `${whole(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** A label, a number or anything else that a cell or an answer may hold. */
export function cell(value) {
  if (typeof value === "string") return value;
  if (typeof value === "number") return Number.isInteger(value) ? String(value) : number(value);
  const rounded = (_, own) => (typeof own === "number" ? Number(own.toPrecision(4)) : own);
  return value === null ? NONE : JSON.stringify(value, rounded);
}

export function shorten(text, length) {
  const letters = [...text];
  return letters.length > length ? `${letters.slice(0, length - 1).join("")}…` : text;
}

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return NONE;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60
    ? `${minutes} min`
    : `${whole(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, {
    timeStyle: "short",
    dateStyle: isToday ? undefined : "medium",
  });
}

/** An id's end, which is its random part. */
export const shortId = (id) => id.slice(-6);
export const targets = (target) => [target].flat().join(", ");
export const jobName = (job) =>
  job.fold
    ? `Fold ${job.fold}`
    : (job.spec.name ?? `${job.sweep_id ? "Trial" : "Job"} ${shortId(job.id)}`);
export const sweepName = (sweep) => sweep.name ?? `Sweep ${shortId(sweep.id)}`;
export const modelName = (model) => model.name ?? `Model ${shortId(model.id)}`;
