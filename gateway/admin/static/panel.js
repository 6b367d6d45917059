// The parts that the cache's panel and login's share.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export const statusLine = (level, words) => h("p.status", icon(level), h("span", words));

/** Each row is a label, its figure for the last `window` seconds, and its figure since the processes started. */
export const figuresTable = (window, rows) =>
  h(
    "table",
    { key: "figures" },
    h("thead", h("tr", h("td"), h("th", { scope: "col" }, `Last ${window} s`), h("th", { scope: "col" }, "Since the start"))),
    h(
      "tbody",
      rows.filter(Boolean).map(([label, recent, total]) => h("tr", h("th", { scope: "row" }, label), h("td", recent), h("td", total))),
    ),
  );
