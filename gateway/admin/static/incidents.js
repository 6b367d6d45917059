// The latest incidents: when each began and ended, its cause and size, and whom it hurt.

import { ask } from "./api.js";
import { h, patch, path } from "./dom.js";
import { clock, percent, plural, seconds } from "./format.js";
import { icon } from "./icons.js";

const POLL_MS = 2000;
const FIRST_PAGE = 2;
const PAGE = 10;
const MOST = 992;
const ROUTES = 4;
const STATES = { ongoing: ["bad", "Ongoing"], ended: ["idle", "Ended"], unknown: ["warn", "No success since"] };
const HARMS = ["failed", "degraded", "abandoned"];

const box = document.querySelector("#incidents .card");
let [limit, dueAt] = [FIRST_PAGE, 0];

const count = (number) => number.toLocaleString("en");
const time = (at) => h("time", { datetime: new Date(at * 1000).toISOString() }, clock(at));
const lasting = (value) => (value < 7200 ? seconds(value) : `${Math.round(value / 3600)} h`);

function when({ state, start, end }, now) {
  if (state === "ongoing") return ["Since ", time(start), `, ${lasting(end - start)} so far`];
  return [time(start), " to ", time(end), ` (${lasting(end - start)}), ${lasting(now - end)} ago`];
}

function size({ calls, failures, reasons }) {
  if (failures) return `${count(failures)} of ${plural(calls, "call")} failed (${percent(failures / calls)}).`;
  return reasons.slow ? `${plural(reasons.slow, "call was", "calls were")} too slow.` : "No call failed.";
}

function routeView(route, samples) {
  const harms = HARMS.filter((harm) => route[harm]).map((harm) => `${count(route[harm])} ${harm}`);
  const link = ({ id, reason }) =>
    h("a", { href: `#request=${encodeURIComponent(id)}`, title: `Request ${id}` }, reason.replaceAll("_", " "));
  const links = samples.filter((sample) => sample.route === route.name).map(link);
  return h(
    "li",
    { key: route.name },
    path(route.name),
    h("b", harms.join(", ")),
    h("span.samples", links.length > 0 && h("span.muted", links.length > 1 ? "Samples:" : "Sample:"), links),
  );
}

function incidentView(incident, now) {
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
    hasMore && limit < MOST && button("Show earlier", limit + PAGE),
    limit > FIRST_PAGE && button("Show fewer", FIRST_PAGE),
  ];
  return buttons.some(Boolean) && h("p.more", { key: "more" }, buttons);
}

/** Called with each overview, at the gateway's time `now`. It asks less often than that. */
export async function refreshIncidents(now) {
  if (performance.now() < dueAt) return;
  dueAt = performance.now() + POLL_MS;
  const answer = await ask(`incidents?limit=${limit + 1}`).catch(() => null);
  if (!answer?.ok) return;
  patch(
    box,
    answer.json.slice(0, limit).map((incident) => incidentView(incident, now)),
    !answer.json.length && h("p.empty", "None is on record."),
    pager(answer.json.length > limit),
  );
}
