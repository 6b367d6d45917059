// Where a split's calls go, now that some of its breakers are open.

import { sum } from "./format.js";

/** The share of the processes in which an upstream's breaker lets calls through. */
export function admitting({ breaker }) {
  return breaker ? (breaker.processes.closed ?? 0) / sum(Object.values(breaker.processes)) : 1;
}

/** Each side's configured `share`, and its share `now`. What a side cannot take goes to the others that can. */
export function sidesOf(shares, admits) {
  const sides = Object.entries(shares).map(([name, share]) => ({ name, share, kept: share * admits(name) }));
  const allKept = sum(sides.map((side) => side.kept));
  const part = (from, to) => {
    const others = allKept - from.kept;
    if (from === to) return others > 0 ? 0 : 1;
    return others > 0 ? to.kept / others : 0;
  };
  return sides.map((side) => ({
    name: side.name,
    share: side.share,
    now: side.kept + sum(sides.map((from) => (from.share - from.kept) * part(from, side))),
  }));
}
