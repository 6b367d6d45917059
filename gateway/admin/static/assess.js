// What the figures mean: which upstreams hurt, and which routes pay for it.

import {
  GROUPS,
  MANY,
  MOST,
  NOTABLE,
  REASONS,
  callShares,
  condition,
  isMostlyRefused,
  isRefusing,
  itsLast,
} from "./condition.js";
import { ago, sum } from "./format.js";
import { byGravity, ranked } from "./ranking.js";
import { admitting, sidesOf } from "./splits.js";

const CAUSES = {
  answered: "it answered 5xx itself",
  bad_body: `a step ${REASONS.bad_body}`,
  slow: "a step outlasted its wait",
};

/** What a route calls: its proxy's upstream, or its steps'. */
const callsOf = (route) => (route.upstream ? [route] : route.steps.filter((step) => step.upstream));

/** The upstreams that a route names. */
export const upstreamsOf = (route) => [...new Set(callsOf(route).map((call) => call.upstream))];

/** The upstreams that get the calls to `name`: a split's sides, or itself. */
const behind = (name, { splits }) =>
  Object.hasOwn(splits, name) ? Object.keys(splits[name]).filter((side) => splits[name][side]) : [name];

// A route counts its failures by reason, not by upstream. So a composition's are put down to the upstreams that it
// cannot do without and that failed for that reason. When there are several, the share is only a bound.
function failures(route, name, overview) {
  const { upstreams } = overview;
  if (route.upstream === name) {
    const reasons = [...GROUPS.failed, ...GROUPS.rejected, "answered"];
    return { count: sum(reasons.map((reason) => route.outcomes[`5xx ${reason}`] ?? 0)), exact: true };
  }
  const required = callsOf(route).filter((call) => !call.optional);
  const needed = new Set(required.flatMap((call) => behind(call.upstream, overview)));
  const found = { count: 0, exact: true };
  for (const [outcome, count] of Object.entries(route.outcomes)) {
    const [status, reason] = outcome.split(" ");
    const isAboveCalls = ["deadline", "bad_body"].includes(reason);
    const explains = ({ failed_answers: failed, outcomes }) =>
      failed && (isAboveCalls || outcomes[reason] || (reason === "bad_status" && outcomes.client_error));
    const suspects = [...needed].filter((each) => explains(upstreams[each]));
    if (status !== "5xx" || !suspects.includes(name)) continue;
    found.count += count;
    found.exact &&= suspects.length === 1;
  }
  return found;
}

/** The shares of a route's requests that one upstream has harmed, in each way. */
function harm(route, upstream, overview) {
  const { name } = upstream;
  const calls = callsOf(route).filter((call) => behind(call.upstream, overview).includes(name));
  const isBlamed = upstream.degraded_answers > 0 || calls.some((call) => call.upstream === name);
  const degraded = isBlamed ? Math.min(route.degraded_share, Math.max(...calls.map((call) => call.degraded_share))) : 0;
  const { count, exact } = failures(route, name, overview);
  const failed = count / (route.rate * overview.window);
  const throttled = upstream.throttled ? Math.max(0, route.throttled_share - route.limited_share) : 0;
  const left = upstream.outcomes.cancelled > upstream.hedges ? route.left_share : 0;
  const refused = isRefusing(upstream) ? Math.min(route.refused_share, upstream.rate / route.rate) : 0;
  const harmed = route.rate * (degraded + failed + throttled + refused + left);
  const rank = { name: route.name, rate: route.rate, harmed, failsClients: failed >= NOTABLE };
  return { route, degraded, failed, throttled, refused, left, exact, ...rank };
}

/** A route's 4xx by outcome, the commonest first, but for its rate limit, clients that left and a fixed answer. */
function refusalsOf({ kind, outcomes }) {
  if (kind === "login") return []; // anyone can be refused there, by not being logged in
  const apart = ["4xx client_left", "4xx rate_limited", kind === "respond" && "4xx answered"];
  return Object.entries(outcomes)
    .filter(([outcome]) => outcome.startsWith("4xx") && !apart.includes(outcome))
    .sort((a, b) => b[1] - a[1]);
}

/** A route that is seldom called has nothing in the window, so its last answers speak for it. */
function lastSetbacks({ since_success: setbacks, failed_share: failed, degraded_share: degraded }, { now }) {
  if (failed || degraded || !setbacks.length) return null;
  const isDegraded = ({ cause }) => cause.startsWith("degraded ");
  const [last] = setbacks;
  const other = setbacks.findIndex((each) => isDegraded(each) !== isDegraded(last));
  const cause = last.cause.split(" ").at(-1);
  const why = CAUSES[cause] ?? (/^\d/.test(cause) ? `a step got ${cause}` : cause.replaceAll("_", " "));
  const which = itsLast(other < 0 ? setbacks.length : other, "request");
  return `${isDegraded(last) ? "was degraded in" : "failed"} ${which} (${why}), ${ago(last.at, now)}`;
}

function routeLevel(route, isRefused, hasFailed) {
  const unserved = Math.max(route.throttled_share, route.left_share);
  if (route.failed_share >= NOTABLE || unserved >= MOST) return "bad";
  if (route.degraded_share >= NOTABLE || unserved >= MANY || isRefused || hasFailed) return "warn";
  return route.rate ? "ok" : "idle";
}

function assessRoute(route, overview) {
  const { rate, degraded_share: degraded, failed_share: failed, throttled_share: throttled, left_share: left } = route;
  const [all, refusals] = [rate * overview.window, refusalsOf(route)];
  const limited = rate && (route.outcomes["4xx rate_limited"] ?? 0) / all;
  const relayed429 = Math.max(0, throttled - limited) * all;
  const refused = rate && Math.max(0, Math.round(sum(refusals.map(([, count]) => count)) - relayed429)) / all;
  const hasSucceeded = Object.keys(route.outcomes).some((outcome) => /^[123]xx/.test(outcome));
  const isRefused = isMostlyRefused(refused, all) && !hasSucceeded && !route.refusals_are_usual;
  const lately = lastSetbacks(route, overview);
  return {
    ...route,
    lately,
    level: routeLevel(route, isRefused, lately),
    harmed: rate * (degraded + failed + throttled + left + (isRefused ? refused : 0)),
    failsClients: failed >= NOTABLE,
    limited_share: limited,
    refused_share: refused,
    refusal: isRefused && refusals[0][0].slice("4xx ".length),
    reaches: upstreamsOf(route).flatMap((name) => behind(name, overview)),
  };
}

/** The longest timeout among the calls that are being made to an upstream. A step may have its own. */
function timeoutOf(name, callers, overview) {
  const own = overview.upstreams[name].timeout;
  const calls = callers.flatMap(callsOf).filter((call) => behind(call.upstream, overview).includes(name));
  const longest = Math.max(...calls.map((call) => call.timeout ?? own ?? Infinity));
  return Number.isFinite(longest) ? longest : own;
}

/** For each split whose share `name` has given away: who has it, and whether `name` is the split's main side. */
function givenAway(name, splits) {
  return splits.flatMap(({ name: split, sides }) => {
    const own = sides.find((side) => side.name === name);
    if (!own || own.now > own.share - 1e-9) return [];
    const others = sides.filter((side) => side !== own);
    const takers = others.filter((side) => side.now).map((side) => side.name);
    return [{ split, takers, isLargest: others.every((side) => side.share < own.share) }];
  });
}

function assessUpstream(name, { routes, splits, before }, overview) {
  const reaching = routes.filter((route) => route.reaches.includes(name));
  const callers = reaching.filter((route) => route.rate);
  const figures = overview.upstreams[name];
  const upstream = {
    ...figures,
    ...callShares(figures),
    name,
    timeout: timeoutOf(name, callers, overview),
    givenUp: callers.some((route) => route.left_share || route.outcomes["5xx deadline"]),
    hasUnusableAnswers: callers.some((route) => route.outcomes["5xx bad_body"]),
    spoilsAnswers:
      figures.degraded_answers > 0 ||
      (figures.failed_answers > 0 && callers.some((route) => route.outcomes["5xx bad_status"])),
    gaveAway: givenAway(name, splits),
    getsOnlyCopies:
      overview.mirrors.some(({ target }) => behind(target, overview).includes(name)) &&
      !(reaching.length || figures.failed_answers || figures.degraded_answers),
  };
  const [found, label, phrase] = condition(upstream, overview);
  const level = found === "bad" && upstream.getsOnlyCopies ? "warn" : found;
  const suffered = callers
    .filter((route) => route.harmed || route.refused_share)
    .map((route) => harm(route, upstream, overview))
    .filter((each) => each.harmed);
  const harms = ranked(suffered, before?.upstreams.find((each) => each.name === name)?.harms, overview.window);
  const harmed = sum(harms.map((each) => each.harmed));
  return { ...upstream, level, label, phrase, harms, harmed, failsClients: harms.some((each) => each.failsClients) };
}

/** The overview, with its upstreams, splits and routes as lists, the worst first. `before` is the last result. */
export function assess(overview, before) {
  const assessed = overview.routes.map((route) => assessRoute(route, overview));
  const routes = ranked(assessed, before?.routes, overview.window);
  const splits = Object.entries(overview.splits).map(([name, shares]) => ({
    name,
    sides: sidesOf(shares, (side) => admitting(overview.upstreams[side])),
  }));
  const names = Object.keys(overview.upstreams);
  const upstreams = names.map((name) => assessUpstream(name, { routes, splits, before }, overview));
  return { ...overview, upstreams: ranked(upstreams, before?.upstreams, overview.window), routes, splits };
}

/** The upstreams by name. A split is there too, in the state of its worst side. */
export function byName({ upstreams, splits }) {
  const found = new Map(upstreams.map((upstream) => [upstream.name, upstream]));
  for (const { name, sides } of splits) {
    const used = sides.filter((side) => side.share).map((side) => ({ ...found.get(side.name), share: side.now }));
    const { level, label } = used.toSorted(byGravity)[0];
    found.set(name, { name, level, label, sides: used });
  }
  return found;
}
