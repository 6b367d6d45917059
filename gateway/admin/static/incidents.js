// The last day's incidents: when each began and ended, its cause and size, and whom it hurt.

import { ask } from "./api.js";
import { counted } from "./condition.js";
import { h, patch, path } from "./dom.js";
import { ago, percent, plural, seconds } from "./format.js";
import { icon } from "./icons.js";
import { moment, requestLink } from "./mentions.js";

const POLL_MS = 2000;
const FIRST_PAGE = 2;
const PAGE = 10;
const MOST = 1000;
const ROUTES = 4;
const STATES = { ongoing: ["bad", "Ongoing"], ended: ["idle", "Ended"], unknown: ["warn", "No success since"] };
const HARMS = ["failed", "degraded", "abandoned", "slow"];

const box = document.querySelector("#incidents .card");
const order = document.querySelector("#incidents select");
let [limit, dueAt] = [FIRST_PAGE, 0];

order.onchange = () => (dueAt = 0);

const count = (number) => number.toLocaleString("en");

function when({ state, start, end }, now) {
  if (state === "ongoing") return ["Since ", moment(start), `, ${seconds(end - start)} so far`];
  return [moment(start), " to ", moment(end, start), ` (${seconds(end - start)}), ${ago(end, now)}`];
}

/** A call that a policy rejected never ran, so it is not among the upstream's failures. */
export function size({ calls, failures, reasons }) {
  const rejected = counted(reasons, "rejected");
  const [ran, failed] = [calls - rejected, failures - rejected];
  const slow = (reasons.slow ?? 0) + (reasons.slowed ?? 0);
  const sentences = [
    failed > 0 && `${count(failed)} of ${plural(ran, "call")} failed (${percent(failed / ran)}).`,
    rejected > 0 && `${plural(rejected, "call was", "calls were")} rejected before reaching it.`,
    slow > 0 && `${plural(slow, "call was", "calls were")} too slow.`,
    reasons.forced_open && `${plural(reasons.forced_open, "call was", "calls were")} held back by that.`,
  ];
  return sentences.filter(Boolean).join(" ") || "No call failed.";
}

function routeView(route, samples) {
  const harms = HARMS.filter((harm) => route[harm]).map((harm) => `${count(route[harm])} ${harm}`);
  const link = ({ id, reason }) => requestLink(id, reason.replaceAll("_", " "));
  const links = samples.filter((sample) => sample.route === route.name).map(link);
  return h(
    "li",
    { key: route.name },
    path(route.name),
    h("b", harms.join(", ")),
    h("span.samples", links.length > 0 && h("span.muted", links.length > 1 ? "Samples:" : "Sample:"), links),
  );
}

export function incidentView(incident, now) {
  const { upstream, state, start, cause, routes, samples } = incident;
  const [level, label] = STATES[state];
  const shown = routes.filter(({ name }, index) => index < ROUTES || samples.some(({ route }) => route === name));
  return h(
    "article.incident",
    { key: `${upstream} ${start}` },
    h(
      "div",
      h(
        "header",
        h("h3", upstream),
        h("span.pill", { class: level }, icon(level), label),
        h("span.muted", when(incident, now)),
      ),
      h("p", `${cause} ${size(incident)}`),
    ),
    h(
      "ul",
      { "aria-label": "Routes hurt" },
      shown.map((route) => routeView(route, samples)),
      routes.length > shown.length && h("li.muted", plural(routes.length - shown.length, "more route")),
      !routes.length && h("li.muted", "No request failed or was degraded."),
    ),
  );
}

function pager(hasMore) {
  const button = (label, most) => h("button", { type: "button", onclick: () => ([limit, dueAt] = [most, 0]) }, label);
  const buttons = [
    hasMore && button("Show more", 2 * limit + PAGE),
    limit > FIRST_PAGE && button("Show fewer", FIRST_PAGE),
  ];
  return buttons.some(Boolean) && h("p.more", { key: "more" }, buttons);
}

/** One answer holds at most MOST. It is null if the admin port gave none. */
async function first(wanted) {
  const incidents = [];
  for (let offset = 0; offset < wanted && offset === incidents.length; offset += MOST) {
    const query = new URLSearchParams({ order: order.value, offset, limit: Math.min(MOST, wanted - offset) });
    const answer = await ask(`incidents?${query}`).catch(() => null);
    if (!answer?.ok) return null;
    incidents.push(...answer.json);
  }
  return incidents;
}

/** Called with each overview, at the gateway's time `now`. It asks less often than that. */
export async function refreshIncidents(now) {
  if (performance.now() < dueAt) return;
  dueAt = performance.now() + POLL_MS;
  const incidents = await first(limit + 1);
  if (!incidents) return;
  patch(
    box,
    incidents.slice(0, limit).map((incident) => incidentView(incident, now)),
    !incidents.length && h("p.empty", "None in the last day."),
    pager(incidents.length > limit),
  );
}
