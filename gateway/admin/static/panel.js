// The parts that the cache's panel and login's share.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export const statusLine = (level, words) => h("p.status", icon(level), h("span", words));

/** Each row is a label, its figure for the last `window` seconds, and its figure since the processes started. */
export function figuresTable(window, rows) {
  const columns = [`Last ${window} s`, "Since the start"].map((title) => h("th", { scope: "col" }, title));
  const row = ([label, recent, total]) => h("tr", h("th", { scope: "row" }, label), h("td", recent), h("td", total));
  const head = h("thead", h("tr", h("td"), columns));
  return h("table", { key: "figures" }, head, h("tbody", rows.filter(Boolean).map(row)));
}
