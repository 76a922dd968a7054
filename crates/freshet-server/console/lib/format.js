// Numbers and times as people read them. A missing value is a dash.

export const MISSING = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const orMissing = (format) => (value) => (value == null ? MISSING : format(value));
const rounded = (value) => Number(value.toFixed(Math.abs(value) < 10 ? 1 : 0));

/** 1,234,567 */
export const count = orMissing(whole.format);

/** 1.23M */
export const compact = orMissing((value) => short.format(Math.abs(value) < 1 ? value.toFixed(2) : value));

/** 1.23M/s */
export const rate = orMissing((value) => `${compact(value)}/s`);

/** A share from 0 to 1, as 42%. */
export const percent = orMissing((share) => `${Math.round(share * 100)}%`);

/** 1.5 MiB */
export const bytes = orMissing((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${rounded(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];

/** Milliseconds, as 2.5 min. */
export const duration = orMissing((ms) => {
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ms) >= size) ?? ["ms", 1];
  return `${rounded(ms / size).toLocaleString("en")} ${unit}`;
});

/** 5 min ago */
export const ago = orMissing((at) => {
  const ms = Date.now() - new Date(at);
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? [];
  return unit ? `${count(Math.floor(ms / size))} ${unit} ago` : "just now";
});

const two = (number) => String(number).padStart(2, "0");

/** 14:03:09, in the browser's time zone. */
export const clock = orMissing((at) => {
  const date = new Date(at);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
});

/** 2026-05-01 14:03:09, in the browser's time zone. */
export const dateTime = orMissing((at) => {
  const date = new Date(at);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ${clock(date)}`;
});

/** "1 job", "2 jobs" */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** With a capital first letter. */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** `starts_empty` as "Starts empty". */
export const words = (name) => capital(name.replaceAll("_", " "));

/** How far event time is behind the clock, as −5 s, or ahead of it, as +5 s. */
export const behind = orMissing((ms) => `${ms < 0 ? "+" : "−"}${duration(Math.abs(ms))}`);
