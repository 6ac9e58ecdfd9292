const HALF_A_YEAR_MS = 182 * 86_400_000;

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const compact = (value) => value.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
export const moment = (time) => new Date(time).toLocaleString();

/** With the controls that reorder text written out, so that what is approved is what was read. */
export function json(value) {
  const escaped = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(/\p{Bidi_Control}/gu, escaped);
}

export function duration(ms) {
  if (ms == null) return "–";
  if (ms < 999.5) return `${ms < 9.95 ? ms.toFixed(1) : Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(2)} s`;
  return ms < 3_600_000 ? `${(ms / 60_000).toFixed(1)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

export function dollars(cost) {
  if (cost == null) return "–";
  const value = Number(cost);
  if (value > 0 && value < 0.00005) return "<$0.0001";
  const digits = value && value < 1 ? 4 : 2;
  return `$${value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

/** A moment to come, which stays true however long it is on screen. */
export function deadline(time) {
  const then = new Date(time);
  const clock = then.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  const year = then - Date.now() < HALF_A_YEAR_MS ? undefined : "numeric";
  return `${then.toLocaleDateString([], { year, month: "short", day: "numeric" })}, ${clock}`;
}

/** Sums rows of usage. The cost is that of the calls whose price is known, and null if there are none. */
export function total(rows) {
  const sum = (name) => rows.reduce((value, row) => value + Number(row[name] ?? 0), 0);
  const names = ["calls", "inputTokens", "outputTokens", "cacheReadTokens", "unpricedCalls", "estimatedCalls"];
  const costUsd = rows.some((row) => row.costUsd != null) ? sum("costUsd") : null;
  return { ...Object.fromEntries(names.map((name) => [name, sum(name)])), costUsd };
}

export function cost(usage) {
  return dollars(usage.costUsd) + (usage.costUsd != null && usage.unpricedCalls ? "+" : "");
}

/** A figure of tokens, marked if the provider left some of them to be estimated. */
export const roughly = (usage, figure) => `${usage.estimatedCalls ? "~" : ""}${figure}`;

export function tokens(usage) {
  return roughly(usage, `${number(usage.inputTokens)} in, ${number(usage.outputTokens)} out`);
}
