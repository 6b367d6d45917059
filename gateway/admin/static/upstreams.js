// An upstream's card.

import { clearFault, forceBreaker, isTripped, openFaultForm } from "./actions.js";
import { charts } from "./charts.js";
import { GROUPS, NOTABLE, REASONS, counted, warnsFrom } from "./condition.js";
import { h } from "./dom.js";
import { NONE, milliseconds, percent, plural, rate, seconds } from "./format.js";
import { icon } from "./icons.js";

const ENDPOINTS = 4;
const STATES = { closed: ["ok", "closed"], half_open: ["warn", "half-open"], open: ["bad", "open"] };
const ENDPOINT_LEVELS = { ejected: "warn", unhealthy: "bad" };

let pointed = {};

function breakerNote({ state, mode, probe_in: wait, processes }) {
  const total = Object.values(processes).reduce((a, b) => a + b);
  const where = processes[state] < total && `in ${processes[state]} of ${total} processes`;
  const due = wait ? `probe in ${wait < 10 ? `${wait.toFixed(1)} s` : seconds(wait)}` : "next call probes";
  const probe = wait == null ? state === "half_open" && "probing" : due;
  return [mode !== "auto" && "forced", where, probe].filter(Boolean).join(", ");
}

function breakerView(breaker) {
  if (!breaker) return h("span.breaker", h("span.pill.idle", "No breaker"));
  const [level, state] = STATES[breaker.state];
  return h(
    "span.breaker",
    h("span.pill", { class: level }, icon(breaker.state), `Breaker ${state}`),
    h("span", breakerNote(breaker)),
  );
}

function summary(upstream) {
  const { failed_share: failed, rejected_share: rejected, refused_share: refused } = upstream;
  const figure = (value, label, tone) => h("span", h("b", { class: tone }, value), ` ${label}`);
  return h(
    "span.summary",
    figure(rate(upstream.rate), "calls/s"),
    figure(upstream.ran ? percent(failed) : NONE, "failed", failed >= NOTABLE && "toned bad"),
    rejected >= NOTABLE && figure(percent(rejected), "rejected", "toned warn"),
    refused >= NOTABLE && figure(percent(refused), "got 4xx", upstream.label === "Refusing" && "toned warn"),
    figure(milliseconds(upstream.latency_ms.p99), "p99"),
  );
}

const fact = (name, ...value) => h("div", { key: name }, h("dt", name), h("dd", value));

function bulkheadFact({ bulkhead, in_flight: running }) {
  if (!bulkhead) return fact("Bulkhead", `None, ${running} in flight`);
  const { limit, in_flight: used, queued } = bulkhead;
  const fill = { class: used >= limit && "full", css: { width: `${Math.min(100, (100 * used) / limit)}%` } };
  return fact(
    "Bulkhead",
    h("span.meter", h("span", fill)),
    `${used} of ${rate(limit)}`,
    queued > 0 && `, ${queued} queued`,
  );
}

function timeoutFact(upstream) {
  const from = warnsFrom(upstream);
  const warning = from < Infinity && h("span.muted", `, with a warning from ${milliseconds(from)}`);
  return fact("Timeout", upstream.timeout ? milliseconds(upstream.timeout * 1000) : "None", warning);
}

function opensFact({ opens }) {
  const inWindow = `of ${opens.min_calls}+ calls in ${seconds(opens.window)}`;
  const rules = [
    opens.failure_rate && `${percent(opens.failure_rate)} ${inWindow} fail`,
    opens.consecutive_failures && `${opens.consecutive_failures} in a row fail`,
    opens.slow_call && `${percent(opens.slow_rate)} take ${milliseconds(opens.slow_call * 1000)}`,
    ...Object.entries(opens.failures).map(([reason, count]) => `${count} ${REASONS[reason]}`),
  ];
  return fact("Opens if", rules.filter(Boolean).join(", or "));
}

function endpointsFact({ endpoints, outcomes }) {
  const isWell = ({ state, failures_in_a_row: streak }) => state === "healthy" && !streak;
  const sorted = endpoints.toSorted((a, b) => isWell(a) - isWell(b));
  const inRotation = (streak) => (streak ? "warn" : counted(outcomes, "ok") ? "ok" : "idle");
  const rest = sorted.slice(ENDPOINTS);
  const row = ({ url, state, in_flight: running, failures_in_a_row: streak, last_failure: cause }) =>
    h(
      "li",
      { title: `${running} in flight` },
      icon(ENDPOINT_LEVELS[state] ?? inRotation(streak)),
      h("code", url.replace(/^http:\/\//, "")),
      h("span.muted", state === "healthy" ? "in rotation" : state),
      streak > 0 && h("small.muted", `Last ${streak > 1 ? plural(streak, "call") : "call"} failed: ${cause}`),
    );
  const more =
    rest.length > 0 &&
    h("li.muted", `${rest.length} more, ${rest.filter((each) => each.state === "healthy").length} in rotation`);
  return fact("Endpoints", sorted.length ? h("ul.endpoints", sorted.slice(0, ENDPOINTS).map(row), more) : "None");
}

function faultWords({ delay, status, drop, rate: share, expires_in: left }) {
  const effects = [
    delay && `${milliseconds(delay * 1000)} delay`,
    status && `status ${status}`,
    drop && "dropped connection",
  ];
  const end = left == null ? "from the configuration" : `ends in ${seconds(left)}`;
  return `${effects.filter(Boolean).join(", then ")} on ${percent(share)} of calls; ${end}`;
}

function facts(upstream) {
  const listed = (pairs) =>
    pairs
      .filter(([count]) => count)
      .map(([count, words]) => `${count.toLocaleString("en")} ${words}`)
      .join(", ");
  const failures = [
    ...[...GROUPS.failed, ...GROUPS.rejected].map((reason) => [upstream.outcomes[reason], REASONS[reason]]),
    [upstream.label === "Bad answers" && upstream.failed_answers, REASONS.bad_body],
    [upstream.throttled, "answered 429"],
    [upstream.label === "Hanging" && upstream.outcomes.cancelled, "given up"],
  ];
  const statuses = Object.entries(upstream.client_errors).map(([status, count]) => [count, `answered ${status}`]);
  const answers = listed([
    [upstream.degraded_answers, "degraded"],
    [upstream.failed_answers, "failed"],
  ]);
  const noun = upstream.degraded_answers + upstream.failed_answers === 1 ? "answer" : "answers";
  const extra = [
    [upstream.retries, "retry", "retries"],
    [upstream.hedges, "hedge"],
  ].filter(([count]) => count);
  return h(
    "dl.facts",
    fact("Failures", listed(failures) || (upstream.rate ? "None" : "No call has ended lately")),
    upstream.refused_share > 0 && fact("Got 4xx", `${percent(upstream.refused_share)}: ${listed(statuses)}`),
    (answers || !upstream.harmed) &&
      fact("Clients got", answers ? `${answers} ${noun}` : "No degraded or failed answer"),
    extra.length > 0 && fact("Extra calls", extra.map((each) => plural(...each)).join(", ")),
    timeoutFact(upstream),
    upstream.opens && opensFact(upstream),
    bulkheadFact(upstream),
    endpointsFact(upstream),
    upstream.fault && fact("Fault", h("span.toned.warn", faultWords(upstream.fault))),
  );
}

// A button that does not apply stays in place and focusable: `disabled` would drop the focus of one just pressed.
function buttons({ name, breaker, fault }, overview) {
  const button = (label, applies, act) =>
    h("button", { type: "button", "aria-disabled": !applies, onclick: applies ? act : null }, label);
  const applies = (mode) => Boolean(breaker) && (breaker.mode !== mode || isTripped({ breaker }));
  const force = (label, mode) => button(label, applies(mode), () => forceBreaker(name, mode, overview));
  return h(
    "div.actions",
    h(
      "div.joined",
      { role: "group", "aria-label": `Breaker of ${name}` },
      force("Force open", "open"),
      force("Force closed", "closed"),
      force(isTripped({ breaker }) ? "Try again" : "Hand back", "auto"),
    ),
    h(
      "div.joined",
      { role: "group", "aria-label": `Faults of ${name}` },
      button("Inject fault…", true, () => openFaultForm(name)),
      button("Clear fault", fault?.expires_in != null, () => clearFault(name)),
    ),
  );
}

export function upstreamView(upstream, { open, toggle, redraw }, overview) {
  const { name, level } = upstream;
  const point = (index) => {
    if (pointed[name] === index) return;
    pointed = { [name]: index };
    redraw();
  };
  return h(
    "article.card.upstream",
    { key: name, "data-name": name, class: `level-${level}`, "aria-label": name },
    h(
      "header",
      h(
        "h3",
        h(
          "button.toggle",
          { type: "button", "aria-expanded": open, onclick: toggle },
          icon("chevron"),
          h("span", name),
        ),
      ),
      h("span.condition.toned", { class: level }, icon(level), upstream.label),
      breakerView(upstream.breaker),
      open ? buttons(upstream, overview) : summary(upstream),
    ),
    open && h("div.detail", facts(upstream), charts(upstream, pointed[name], point)),
  );
}
