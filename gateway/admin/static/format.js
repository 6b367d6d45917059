// Numbers as people read them.

export const NONE = "–";

export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

export const plural = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export const rate = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** Never rounds some to none, or most to all. */
export function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  return `${Math.min(Math.round(share * 100), share < 0.99995 ? 99 : 100)}%`;
}

export function milliseconds(value) {
  if (value == null) return NONE;
  if (value >= 999.5) return `${rate(value / 1000)} s`;
  return `${value < 0.1 ? "<0.1" : rate(value)} ms`;
}

export function seconds(value) {
  const whole = Math.ceil(value);
  if (whole >= 7200) return `${Math.round(whole / 3600)} h`;
  return whole < 120 ? `${whole} s` : `${Math.round(whole / 60)} min`;
}

export const ago = (at, now) => `${seconds(Math.max(1, now - at))} ago`;

export const clock = (at) => new Date(at * 1000).toLocaleTimeString("en-GB");
