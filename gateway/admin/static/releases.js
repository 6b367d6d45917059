// The sides of each split together, and how each mirror's responses compare.

import { forceBreaker, isTripped } from "./actions.js";
import { h } from "./dom.js";
import { milliseconds, percent, plural, rate, sum } from "./format.js";
import { icon } from "./icons.js";

const RESULTS = {
  same: ["ok", "same"],
  same_status: ["ok", "same status, body not compared"],
  status_differs: ["warn", "status differs"],
  json_differs: ["warn", "JSON differs"],
  failed: ["bad", "no response"],
  dropped: ["idle", "not copied"],
};

const meter = (share) => h("span.meter", h("span", { css: { width: `${100 * share}%` } }));

function figures({ rate: calls, failed_share: failed, refused_share: refused, latency_ms: latency }) {
  const shares = `${percent(failed)} failed${refused ? `, ${percent(refused)} got 4xx` : ""}`;
  return `${rate(calls)} calls/s, ${shares}, p99 ${milliseconds(latency.p99)}`;
}

const tryAgain = (name, overview) =>
  h("button", { type: "button", onclick: () => forceBreaker(name, "auto", overview) }, "Try again");

function sideView({ name, share, now }, upstream, overview) {
  const diverted = upstream.diverted ? `, ${plural(upstream.diverted, "call")} diverted` : "";
  const before = ` (${now ? "configured" : "gave away"} ${percent(share)}${diverted})`;
  return h(
    "li",
    { key: name, "data-side": name },
    h("strong", name),
    h("span.condition.toned", { class: upstream.level }, icon(upstream.level), upstream.label),
    h(
      "span.share",
      meter(now),
      h("b", percent(now)),
      Math.abs(now - share) > 1e-9 && h("span.muted", before),
    ),
    h("span.muted", upstream.ran ? figures(upstream) : "no calls", isTripped(upstream) && tryAgain(name, overview)),
  );
}

function splitView({ name, sides }, upstreams, overview) {
  return h(
    "article.card.release",
    { key: `split ${name}`, "data-split": name },
    h("h3", name, h("span.muted", " is split")),
    h(
      "ul",
      sides.map((side) => sideView(side, upstreams.get(side.name), overview)),
    ),
  );
}

function mirrorView({ source, target, rate: share, recent, totals }, window) {
  const all = sum(Object.values(totals));
  const row = ([result, [level, words]]) =>
    h(
      "li",
      { key: result },
      h("span.condition.result", icon(level), words),
      h("span.share", meter(totals[result] / all), h("b", percent(totals[result] / all))),
      h("span.muted", `${rate(totals[result])} since the start, ${rate(recent[result] ?? 0)} in the last ${window} s`),
    );
  const found = Object.entries(RESULTS).filter(([result]) => totals[result]);
  return h(
    "article.card.release",
    { key: `mirror ${source}`, "data-mirror": source },
    h("h3", source, h("span.muted", ` copies ${percent(share)} of its calls to `), target),
    all ? h("ul", found.map(row)) : h("p.muted", "No call has been copied yet."),
  );
}

export const releasesView = (overview, upstreams) => [
  ...overview.splits.map((split) => splitView(split, upstreams, overview)),
  ...overview.mirrors.map((mirror) => mirrorView(mirror, overview.window)),
];
