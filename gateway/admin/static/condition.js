// What is known of one upstream's health, as a level, a label and words.

import { ago, milliseconds, percent, plural, seconds, sum } from "./format.js";

/** A smaller share of failures is shown, but is not trouble. */
export const NOTABLE = 0.01;
/** Some clients always leave early or meet a limit, so it takes this share of them to be trouble. */
export const MANY = 0.1;
export const MOST = 0.5;
/** A 4xx is often the right answer, so it takes several, and nearly all, to be trouble. */
const NEARLY_ALL = 0.9;
const SEVERAL = 5;
/** The gateway keeps this many of the calls since the last success. */
const KEPT = 20;
const NEAR_TIMEOUT = 0.75;
const SLOW_MS = 1000;
const SILENT_SECONDS = 5;
const LATEST_SECONDS = 2;
const FAILING_STREAK = 3;

/** The outcomes of calls, in the groups that the charts stack. */
export const GROUPS = {
  ok: ["success", "client_error"],
  failed: ["timeout", "deadline", "connect_failed", "connection_lost", "bad_status", "bad_body"],
  rejected: ["circuit_open", "bulkhead_full", "no_endpoint", "rate_limited", "rejected"],
  cancelled: ["cancelled"],
};

export const REASONS = {
  timeout: "timed out",
  deadline: "past the deadline",
  connect_failed: "could not connect",
  connection_lost: "lost the connection",
  bad_status: "answered an error",
  bad_body: "gave an unusable answer",
  circuit_open: "short-circuited",
  bulkhead_full: "met a full bulkhead",
  no_endpoint: "had no endpoint",
  rate_limited: "rate-limited",
  rejected: "rejected by a policy",
};

export const counted = (outcomes, group) => sum(GROUPS[group].map((name) => outcomes[name] ?? 0));

const total = (span, group) => sum(span.map(({ outcomes }) => counted(outcomes, group)));

function failedShare(span) {
  const failed = total(span, "failed");
  return failed / (failed + total(span, "ok"));
}

/** A call that a policy rejected never ran, so it says nothing of the upstream, and has a share of its own. */
export function callShares({ outcomes, client_errors: statuses }) {
  const [ok, failed, rejected] = ["ok", "failed", "rejected"].map((group) => counted(outcomes, group));
  return {
    ran: ok + failed,
    failed_share: failed && failed / (ok + failed),
    refused_share: ok && sum(Object.values(statuses)) / (ok + failed),
    rejected_share: rejected && rejected / (ok + failed + rejected),
  };
}

export const isMostlyRefused = (share, all) => share >= NEARLY_ALL && Math.round(share * all) >= SEVERAL;

/** A lookup may rightly answer 404 to most calls. That is trouble only if none succeeds, or if it spoils answers. */
export const isRefusing = ({ refused_share: share, ran, outcomes, refusals_are_usual: isUsual, spoilsAnswers }) =>
  isMostlyRefused(share, ran) && (spoilsAnswers || !(outcomes.success || isUsual));

export const refusals = ({ client_errors: statuses, refused_share: share }) =>
  `answers ${Object.keys(statuses).join(" or ")} to ${percent(share)} of its calls`;

/** The latency, in ms, from which an upstream is close to its timeout or to opening its breaker. */
export const warnsFrom = ({ timeout, opens }) =>
  1000 * Math.min(NEAR_TIMEOUT * (timeout ?? Infinity), opens?.slow_call ?? Infinity);

function openBreaker({ breaker, outcomes, rate, gaveAway }) {
  if (gaveAway.length && !outcomes.circuit_open) {
    const why = breaker.mode === "open" ? "its breaker is forced open" : "its breaker opened";
    const shares = gaveAway.map(({ split, takers }) => `${split} to ${takers.join(" and ")}`).join(", and of ");
    const label = gaveAway.some((each) => each.isLargest) ? "Diverted" : "Rolled back";
    return ["warn", label, `has given its share of ${shares}, since ${why}`];
  }
  if (breaker.mode === "open") return ["bad", "Cut off", "is cut off by its forced breaker"];
  if (breaker.state === "half_open") return ["bad", "Probing", "is being probed by its breaker"];
  if (counted(outcomes, "failed")) return ["bad", "Failing", "is failing and its breaker is open"];
  if (rate) return ["bad", "Cut off", "is cut off by its open breaker"];
  return ["warn", "Untested", "has its breaker open from earlier"];
}

/** Each process has a breaker of its own. */
function breakerCondition(upstream) {
  const { state, processes } = upstream.breaker ?? {};
  if (!state || state === "closed") return null;
  const [level, label, phrase] = openBreaker(upstream);
  if (!processes.closed) return [level, label, phrase];
  const all = sum(Object.values(processes));
  const count = `${all - processes.closed} of ${all}`;
  // The processes that still call it may be failing clients, which is worse than a rollback.
  const isFailing = failedShare(upstream.history.slice(-LATEST_SECONDS)) >= MOST;
  return [isFailing ? "bad" : level, `${label} in ${count}`, `${phrase} in ${count} processes`];
}

// A call is also cancelled when a hedge wins or another step fails, so it counts only if requests were given up too.
function hanging({ history, outcomes, hedges, givenUp, timeout, silent_for: silent, in_flight: running }) {
  const mostly = (span, spare) => {
    const cancelled = total(span, "cancelled") - spare;
    return cancelled > 0 && cancelled >= MOST * (cancelled + total(span, "ok") + total(span, "failed"));
  };
  const latest = history.slice(-LATEST_SECONDS);
  const isOver = total(latest, "ok") > 0 && !total(latest, "cancelled");
  if (givenUp && !isOver && (mostly([{ outcomes }], hedges) || mostly(latest, hedges))) {
    const limit = timeout ? `before its ${milliseconds(timeout * 1000)} timeout` : "and it has no timeout";
    const calls = `${plural(outcomes.cancelled, "call was", "calls were")} given up ${limit}`;
    return [outcomes.cancelled > 1 ? "bad" : "warn", "Hanging", `is hanging, and ${calls}`];
  }
  if (silent < SILENT_SECONDS || !running || counted(outcomes, "failed")) return null;
  return ["warn", "Hanging", `has answered nothing for ${seconds(silent)}, with ${plural(running, "call")} in flight`];
}

// The window's average is slow to show a sudden change, so the last seconds and the breaker's closing are read too.
function failing({ name, history, failed_share: failed }, { events, now, window }) {
  const latest = failedShare(history.slice(-LATEST_SECONDS));
  const wasFailing = history.slice(-window).some((second) => failedShare([second]) >= MOST);
  const closed = `breaker ${name} is closed: the probe succeeded`;
  const justClosed = events.some(({ at, message }) => now - at < 2 * LATEST_SECONDS + 1 && message === closed);
  if (wasFailing && (latest === 0 || justClosed)) return ["warn", "Recovering", "is recovering"];
  if (failed >= MOST) return ["bad", "Failing", `fails ${percent(failed)} of its calls`];
  if (latest >= MOST) return ["bad", "Failing", "has begun to fail"];
  return failed >= NOTABLE ? ["warn", "Some failures", `fails ${percent(failed)} of its calls`] : null;
}

function turnedAway({ outcomes, failed_share: failed, rejected_share: rejected }) {
  const reason = GROUPS.rejected.toSorted((a, b) => (outcomes[b] ?? 0) - (outcomes[a] ?? 0))[0];
  if (reason === "circuit_open" || rejected < Math.max(NOTABLE, failed) || failed >= MOST) return null;
  const phrase = `is not sent ${percent(rejected)} of its calls (${REASONS[reason]})`;
  return [rejected >= MOST ? "bad" : "warn", "Calls rejected", phrase];
}

function reopened({ history, outcomes: { circuit_open: rejected } }) {
  if (!rejected) return null;
  const lastBusy = history.findLast((second) => second.rate)?.outcomes ?? {};
  if (!counted(lastBusy, "ok")) return ["warn", "Untested", "has not answered since its breaker closed"];
  return ["warn", "Back in use", `answers again, after its breaker rejected ${plural(rejected, "call")}`];
}

const refusing = (upstream) => (isRefusing(upstream) ? ["warn", "Refusing", refusals(upstream)] : null);

// `fail_when` and a body that does not parse fail the step, after the call has counted as a success.
const unusable = ({ hasUnusableAnswers, failed_answers: failed, ran }) =>
  hasUnusableAnswers && failed && failed >= NOTABLE * ran
    ? ["warn", "Bad answers", "gives answers that report a failure or cannot be read"]
    : null;

export const itsLast = (count, noun) =>
  `its last ${count > 1 ? `${count}${count < KEPT ? "" : " or more"} ${noun}s` : noun}`;

/** An upstream that is seldom called has nothing in the window, so its last calls speak for it. */
function lastCalls({ outcomes, since_success: calls, refusals_are_usual: isUsual }, { now }) {
  if (outcomes.success || !calls.length) return null;
  const isStatus = ({ cause }) => /^\d/.test(cause);
  const other = calls.findIndex((call) => isStatus(call) !== isStatus(calls[0]));
  const count = other < 0 ? calls.length : other;
  const [{ at, cause }] = calls;
  const [which, when] = [itsLast(count, "call"), ago(at, now)];
  if (!isStatus(calls[0])) return ["warn", "Last call failed", `failed ${which} (${REASONS[cause] ?? cause}), ${when}`];
  const statuses = [...new Set(calls.slice(0, count).map((call) => call.cause))].sort().join(" or ");
  return count >= SEVERAL && !isUsual ? ["warn", "Refusing", `answered ${statuses} to ${which}, ${when}`] : null;
}

function throttling({ throttled, rate }, { window }) {
  const share = Math.min(1, throttled / (rate * window));
  return share >= NOTABLE
    ? [share >= MOST ? "bad" : "warn", "Throttling", `answers 429 to ${percent(share)} of its calls`]
    : null;
}

function slow(upstream) {
  const { latency_ms: latency, history, timeout, opens } = upstream;
  const p90 = Math.max(latency.p90, ...history.slice(-LATEST_SECONDS).map((second) => second.latency_ms.p50));
  if (p90 >= warnsFrom(upstream)) {
    const limit = opens?.slow_call
      ? `its breaker's slow_call of ${milliseconds(opens.slow_call * 1000)}`
      : `a timeout of ${milliseconds(timeout * 1000)}`;
    return ["warn", "Slow", `is slow, with calls of ${milliseconds(p90)} against ${limit}`];
  }
  return latency.p50 >= SLOW_MS ? ["warn", "Slow", `is slow, at a median of ${milliseconds(latency.p50)}`] : null;
}

const outOfRotation = (endpoints) => endpoints.filter((endpoint) => endpoint.state !== "healthy").length;

function weakened({ endpoints, rate, fault, breaker }) {
  const [out, all] = [outOfRotation(endpoints), plural(endpoints.length, "endpoint")];
  const broken = endpoints.filter((endpoint) => endpoint.failures_in_a_row >= FAILING_STREAK);
  if (out) return ["warn", "Weakened", `has ${out} of ${all} out of rotation`];
  if (rate && broken.length)
    return ["warn", "Weakened", `has ${broken.length} of ${all} failing (${broken[0].last_failure})`];
  if (fault) return ["warn", "Fault injected", "has a fault injected"];
  return breaker?.mode === "closed" ? ["warn", "Unguarded", "has its breaker forced closed"] : null;
}

const down = ({ endpoints }) =>
  outOfRotation(endpoints) === endpoints.length ? ["bad", "Down", "has no healthy endpoint"] : null;

const CHECKS = [
  breakerCondition,
  down,
  hanging,
  turnedAway,
  failing,
  throttling,
  refusing,
  reopened,
  unusable,
  slow,
  lastCalls,
  weakened,
];

/** A level, a label, and words that follow the upstream's name in a sentence. The first finding wins. */
export function condition(upstream, overview) {
  for (const check of CHECKS) {
    const found = check(upstream, overview);
    if (found) return found;
  }
  if (counted(upstream.outcomes, "ok")) return ["ok", "Healthy", "is healthy"];
  return ["idle", upstream.in_flight ? "Waiting" : "Idle", "is idle"];
}
