// The sentence at the top: which upstream hurts, or that the gateway is overloaded, and what clients get because of it.

import { MANY, MOST, NOTABLE, refusals } from "./condition.js";
import { h, path } from "./dom.js";
import { NONE, percent, plural, rate, sum } from "./format.js";
import { icon } from "./icons.js";
import { reveal } from "./list.js";
import { isTroubled } from "./ranking.js";

const OTHERS = 2;
const PAST = ["Recovering", "Back in use"];

/** A click narrows a section's list to these items. */
function link(section, items, words) {
  const onclick = (event) => {
    event.preventDefault();
    reveal(section, new Set(items.map((item) => item.name)));
  };
  return h("a.link", { href: `#${section}`, onclick }, words);
}

function shares({ degraded, failed, throttled, refused, left, exact = true }) {
  const parts = [
    [failed, "fail", exact ? "" : "up to "],
    [degraded, "are degraded", ""],
    [throttled, "are 429", ""],
    [refused, "are 4xx", ""],
  ].filter(([share]) => share);
  const words = parts.map(([share, verb, bound], at) => `${bound}${percent(share)} ${at ? "" : "of answers "}${verb}`);
  return [...words, ...(left ? [`${percent(left)} of clients give up`] : [])].join(" and ");
}

function consequence({ harms, rate: calls, degraded_answers: degraded, failed_answers: failed, getsOnlyCopies }) {
  if (getsOnlyCopies) return ["it gets only a mirror's copies, so no client is affected"];
  if (!harms.length && degraded + failed) return [`${plural(degraded + failed, "answer")} degraded or failed`];
  if (!harms.length) return calls ? ["no answer is degraded or failing because of it"] : ["nothing is calling it now"];
  const others = plural(harms.length - 1, "more route is", "more routes are");
  const more = harms.length > 1 && [", and ", link("routes", harms, `${others} affected`)];
  return [shares(harms[0]), " on ", path(harms[0].route.name), more];
}

const sentence = (upstream) => [
  h("strong", link("upstreams", [upstream], upstream.name)),
  ` ${upstream.phrase}: `,
  consequence(upstream),
];

const routeLine = (harm) => [path(harm.name), shares(harm) ? `: ${shares(harm)}` : ` ${harm.route.lately}`];

const unexplained = (route) => ({
  name: route.name,
  route,
  degraded: route.degraded_share,
  failed: route.failed_share,
  throttled: route.throttled_share,
  refused: route.refusal && route.refused_share,
  left: route.left_share,
});

const answersPerSecond = ({ routes, unmatched }) => sum(routes.map((route) => route.rate)) + unmatched.rate;

const strayRequests = ({ unmatched: { outcomes } }) =>
  (outcomes["4xx no_route"] ?? 0) + (outcomes["4xx method_not_allowed"] ?? 0);

/** The first few lines, and links for the rest. A link shows all of its kind, even those the headline has `told`. */
function capped({ upstreams, told: toldUpstreams = [] }, { routes, told: toldRoutes = [], line = routeLine }) {
  const room = Math.max(0, OTHERS - upstreams.length);
  const more = (noun, items, told, shown) =>
    items.length > shown && link(`${noun}s`, [...told, ...items], plural(items.length - shown, `more ${noun}`));
  const links = [more("upstream", upstreams, toldUpstreams, OTHERS), more("route", routes, toldRoutes, room)];
  const rest = links.filter(Boolean).map((each, at) => [at ? " and " : "and ", each]);
  const lines = [...upstreams.slice(0, OTHERS).map(sentence), ...routes.slice(0, room).map(line)];
  return rest.length ? [...lines, rest] : lines;
}

function overloaded(shedding, routes, hurting) {
  const share = sum(shedding.map((route) => route.rate * route.shed_share)) / sum(routes.map((route) => route.rate));
  const shed = (route) => [path(route.name), `: ${percent(route.shed_share)} shed, at ${route.priority} priority`];
  return {
    level: "bad",
    brief: "Overloaded",
    headline: [h("strong", "The gateway"), ` is overloaded: ${percent(share)} of requests are shed`],
    lines: capped({ upstreams: hurting }, { routes: shedding, line: shed }),
  };
}

function otherCause({ kind, refusal }) {
  if (kind === "login") return ", one of login's own routes";
  if (!refusal) return ", though no failing upstream explains it";
  return ["answered", "bad_status"].includes(refusal) ? "" : ` (${refusal.replaceAll("_", " ")})`;
}

function trouble({ upstreams, routes, window }) {
  const hurting = upstreams.filter(isTroubled);
  const shedding = routes.filter((route) => route.shed_share >= NOTABLE);
  if (shedding.length) return overloaded(shedding, routes, hurting);
  const [worst, ...others] = [...hurting.filter((each) => each.harmed), ...hurting.filter((each) => !each.harmed)];
  const explained = new Set(hurting.flatMap((each) => each.harms.map((harm) => harm.route.name)));
  const stray = routes.filter((route) => isTroubled(route) && !explained.has(route.name)).map(unexplained);
  if (worst && (worst.harmed || !stray.some((each) => shares(each)))) {
    const lines = capped(
      { upstreams: others, told: [worst] },
      { routes: [...worst.harms.slice(1), ...stray], told: worst.harms.slice(0, 1) },
    );
    const meaning = worst.harms[0]?.degraded
      ? " A degraded answer has a fallback, a stale copy or a secondary in place of a call."
      : "";
    if (!lines.length) lines.push(`Over the last ${window} s.${meaning}`);
    const level = worst.failsClients && !PAST.includes(worst.label) ? "bad" : worst.level;
    return { level, brief: `${worst.name}: ${worst.label.toLowerCase()}`, headline: sentence(worst), lines };
  }
  if (stray.length) {
    const [first, ...rest] = stray;
    const isLimited = first.route.limited_share >= MANY;
    const why = isLimited ? ", from the gateway's own rate limit" : otherCause(first.route);
    const headline = shares(first) ? [shares(first), " on ", path(first.name), why] : routeLine(first);
    const lines = capped({ upstreams: hurting }, { routes: rest, told: [first] });
    return { level: first.route.level, brief: isLimited ? "Rate limited" : "Routes in trouble", headline, lines };
  }
  return null;
}

/** What is wrong with the gateway itself. */
const concerns = ({ refused_reload: refused, dropped, redis_up: redis, needs_restart: keys, silent_workers: silent }) =>
  [
    silent > 0 && `${plural(silent, "worker is", "workers are")} not reporting`,
    redis === false && "Redis is down",
    refused && "the last reload was refused",
    Object.keys(dropped).length > 0 && "a restart dropped a forced breaker",
    keys.length > 0 && "a change needs a restart",
  ].filter(Boolean);

function calm(overview) {
  const { upstreams, routes, window } = overview;
  const counts = `${plural(upstreams.length, "upstream")} and ${plural(routes.length, "route")}`;
  if (answersPerSecond(overview)) {
    const refusing = upstreams.filter((upstream) => upstream.refused_share >= MANY).slice(0, OTHERS);
    const lines = [counts, ...refusing.map((upstream) => `${upstream.name} ${refusals(upstream)}`)];
    const but = concerns(overview).join(", and ");
    if (but) return { level: "warn", brief: "Needs attention", headline: `No upstream is hurting, but ${but}`, lines };
    return { level: "ok", brief: "All is well", headline: "All is well: no upstream is hurting", lines };
  }
  const waiting = sum(upstreams.map((upstream) => upstream.in_flight));
  const headline = `No answers in the last ${window} s${waiting ? `, with ${plural(waiting, "call")} in flight` : ""}`;
  return { level: "idle", brief: "No answers", headline, lines: [counts] };
}

/** `headline` is the sentence, `brief` its start without the figures that keep changing, and `lines` what it omits. */
export function judge(overview) {
  const [found, stray] = [trouble(overview), strayRequests(overview)];
  const words = `${plural(stray, "request")} matched no route in the last ${overview.window} s`;
  const verdict = found ?? calm(overview);
  if (!stray) return verdict;
  if (found || stray < MOST * answersPerSecond(overview) * overview.window)
    return { ...verdict, lines: [...verdict.lines, words] };
  return { ...verdict, level: "warn", brief: "No route matches", headline: words };
}

function totals(overview) {
  const all = answersPerSecond(overview);
  const shareOf = (key) => sum(overview.routes.map((route) => route.rate * route[key])) / all;
  const figure = (label, share, level) =>
    h(
      "div",
      { key: label },
      h("dt", label),
      h("dd", { class: share >= NOTABLE && `toned ${level}` }, all ? percent(share) : NONE),
    );
  const rare = [
    ["Got 429", shareOf("throttled_share")],
    ["Gave up", shareOf("left_share")],
    ["No route", strayRequests(overview) / (all * overview.window)],
  ];
  return h(
    "dl.totals",
    { "aria-label": "All routes" },
    h("div", h("dt", "Answers/s"), h("dd", rate(all))),
    figure("Degraded", shareOf("degraded_share"), "warn"),
    figure("Failed", shareOf("failed_share"), "bad"),
    rare.filter(([, share]) => share >= NOTABLE).map(([label, share]) => figure(label, share, "warn")),
  );
}

/** Stands in for the verdict while that is scrolled out of view. */
export const pinnedView = (verdict) =>
  isTroubled(verdict) && h("p", { class: verdict.level }, icon(verdict.level), h("span", verdict.headline));

export function verdictView({ level, headline, lines }, overview) {
  return h(
    "div.card.verdict",
    { class: level },
    icon(level),
    h(
      "div.words",
      h("p.headline", headline),
      lines.length > 0 &&
        h(
          "ul",
          lines.map((line) => h("li", line)),
        ),
    ),
    totals(overview),
  );
}
