// A route's row, and its graph.

import { upstreamsOf } from "./assess.js";
import { NOTABLE } from "./condition.js";
import { h, path } from "./dom.js";
import { NONE, milliseconds, percent, rate } from "./format.js";
import { graph } from "./graph.js";
import { icon } from "./icons.js";
import { isTroubled } from "./ranking.js";

function outcomes(route) {
  const words = (name) => name.replace(" answered", "").replaceAll("_", " ");
  const cache = Object.entries(route.cache ?? {}).map(([name, count]) => [`cache ${name}`, count]);
  const counts = [...Object.entries(route.outcomes).sort(), ...cache.sort()];
  return (
    counts.length > 0 &&
    h(
      "ul.legend",
      counts.map(([name, count]) => h("li", words(name), h("b", count.toLocaleString("en")))),
    )
  );
}

/** An upstream's name. A split's is followed by its sides, each with its share or its trouble. */
function targetOf({ name, sides }) {
  const words = (side) => `${side.name} ${isTroubled(side) ? side.label.toLowerCase() : percent(side.share)}`;
  return sides ? `${name} (${sides.map(words).join(", ")})` : name;
}

const refusedView = ({ refused_share: share, refusal }) =>
  share >= NOTABLE && h("span.refused", { class: refusal ? "toned warn" : "muted" }, `${percent(share)} got 4xx`);

export function routeView(route, { open, toggle }, upstreams) {
  const cell = (label, value, tone) =>
    h("span", { class: tone }, h("span.label", `${label} `), route.rate ? value : NONE);
  const share = (label, value, level) => cell(label, percent(value), value >= NOTABLE && `toned ${level}`);
  const called = upstreamsOf(route).map((name) => upstreams.get(name));
  const target = { respond: "fixed answer", login: "login's own" }[route.kind] ?? called.map(targetOf).join(", ");
  return h(
    "article.route",
    { key: route.name, "data-name": route.name, class: !route.rate && "quiet" },
    h(
      "div.route-row",
      h(
        "h3",
        h(
          "button.toggle",
          { type: "button", "aria-expanded": open, onclick: toggle },
          icon("chevron"),
          path(route.name),
        ),
        route.shed_share > 0 && h("span.shed.toned.bad", `${percent(route.shed_share)} shed`),
        route.throttled_share > 0 && h("span.throttled.toned.warn", `${percent(route.throttled_share)} got 429`),
        refusedView(route),
        route.lately && h("span.toned.warn", route.lately),
        route.left_share > 0 && h("span.left.toned.warn", `${percent(route.left_share)} gave up`),
        route.priority !== "normal" && h("span.priority.muted", `${route.priority} priority`),
        (!open || called.some((each) => each.sides)) && h("span.target.muted", target),
      ),
      cell("Answers/s", rate(route.rate)),
      cell("p99", milliseconds(route.latency_ms.p99)),
      share("Degraded", route.degraded_share, "warn"),
      share("Failed", route.failed_share, "bad"),
    ),
    open && h("div.steps", graph(route, upstreams), outcomes(route)),
  );
}
