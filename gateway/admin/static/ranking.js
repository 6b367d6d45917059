// The worst first, in an order that holds still while the figures only waver.

export const SEVERITY = { bad: 2, warn: 1, ok: 0, idle: 0 };
const MARGIN = 1.25;
const DEVIATIONS = 3;

export const isTroubled = ({ level }) => SEVERITY[level] > 0;

export const byGravity = (a, b) =>
  (SEVERITY[b.level] ?? 0) - (SEVERITY[a.level] ?? 0) || b.failsClients - a.failsClients;

/** Sorts by gravity, harm and traffic. Within one gravity, it takes more than chance to change the order `before`. */
export function ranked(items, before = [], window) {
  const exceeds = (a, b) => a * window > MARGIN * b * window + DEVIATIONS * Math.sqrt(b * window);
  const beats = (a, b) => (a.harmed || b.harmed ? exceeds(a.harmed, b.harmed) : exceeds(a.rate, b.rate));
  const places = new Map(before.map((item, place) => [item.name, place]));
  const place = (item) => places.get(item.name) ?? places.size;
  const order = [];
  for (const item of items.toSorted((a, b) => byGravity(a, b) || place(a) - place(b) || b.harmed - a.harmed)) {
    const beaten = item.rate ? order.findIndex((other) => !byGravity(item, other) && beats(item, other)) : -1;
    order.splice(beaten < 0 ? order.length : beaten, 0, item);
  }
  return order;
}
