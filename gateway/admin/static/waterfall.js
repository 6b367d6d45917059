// One request: its steps, with each one's attempts below it, on one time axis.

import { h, path } from "./dom.js";
import { milliseconds, plural } from "./format.js";
import { icon } from "./icons.js";
import { moment } from "./mentions.js";

export const LEVELS = { failed: "bad", shed: "bad", degraded: "warn", slow: "warn" };

const OUTCOMES = {
  ok: ["ok", "done"],
  success: ["ok", "answered"],
  client_error: ["warn", "refused"],
  cancelled: ["idle", "cancelled"],
  unfinished: ["idle", "still running"],
  timeout: ["bad", "timed out"],
  deadline: ["bad", "deadline passed"],
  circuit_open: ["bad", "breaker open"],
  connect_failed: ["bad", "could not connect"],
  bad_status: ["bad", "error status"],
  bad_body: ["bad", "bad body, or fail_when matched"],
};
export const FATES = {
  undone: ["idle", "undone"],
  undoing: ["warn", "not yet undone"],
  not_undone: ["bad", "written, with no undo"],
  in_doubt: ["bad", "may have been written"],
  undo_failed: ["bad", "its undo failed"],
};
const WORST_FIRST = ["bad", "warn", "idle", "ok"];
const SOURCES = { stale: "stale data stood in", partial: "the list was cut short" };

const described = (outcome) => OUTCOMES[outcome] ?? ["bad", outcome.replaceAll("_", " ")];
const stoodIn = ({ reason, source }) => `${described(reason)[1]}, so ${SOURCES[source] ?? `the ${source} stood in`}`;

/** An undo's result is a status or a reason. */
export const resultOf = (result) => (/^\d+$/.test(result) ? `answered ${result}` : described(result)[1]);

export function summary({ status, reason, step, upstream, degraded, kind }) {
  if (status === 499) return "the client left";
  if (degraded.length) return `${status}, degraded: ${[...new Set(degraded.map((mark) => mark.part))].join(", ")}`;
  if (!reason) return `${status}, ${kind === "slow" ? "slow" : "with writes that could not be kept"}`;
  return `${status}, ${[step ?? upstream, described(reason)[1]].filter(Boolean).join(": ")}`;
}

function line(selector, name, span, level, words, total) {
  const share = (ms, whole) => `${(100 * ms) / (whole || 1)}%`;
  return h(
    selector,
    { class: `is-${level}` },
    h("span.name", name),
    h(
      "span.track",
      h(
        "span.span",
        { css: { marginLeft: share(span.start_ms, total), width: share(span.duration_ms, total) } },
        span.wait_ms > 0 && h("span.wait", { css: { width: share(span.wait_ms, span.duration_ms) } }),
      ),
    ),
    h("b", milliseconds(span.duration_ms)),
    h("span.words", icon(level), h("span", words)),
  );
}

const isSlow = (span, request) => span.duration_ms >= request.slow_after_ms;

function attemptLine(attempt, request, total) {
  const [usual, outcome] = described(attempt.outcome);
  const [level, slowly] = usual === "ok" && isSlow(attempt, request) ? ["warn", ", slowly"] : [usual, ""];
  const wait = attempt.wait_ms >= 1 ? `, after ${milliseconds(attempt.wait_ms)} in the queue` : "";
  const name = [attempt.upstream, attempt.endpoint && h("small.muted", attempt.endpoint)];
  const words = attempt.status ? `answered ${attempt.status}` : outcome;
  return line("li.attempt", name, attempt, level, words + slowly + wait, total);
}

function undoLine(undo, total) {
  const level = undo.is_done ? "ok" : undo.result ? "bad" : "idle";
  const name = ["Undo", h("small.muted", `${undo.method} to ${undo.upstream}`)];
  return line("li.attempt.undo", name, undo, level, undo.result ? resultOf(undo.result) : "still running", total);
}

/** Only a step that did its work in good time, and whose work was kept, is plainly done. */
function stepResult(step, request) {
  const standIns = request.degraded.length ? request.degraded : (request.stand_ins ?? []);
  const marks = standIns.filter((mark) => mark.part === step.name).map((mark) => ["warn", stoodIn(mark)]);
  const fate = FATES[request.fates?.[step.name]];
  const all = [...(marks.length ? marks : [ownResult(step, request, fate)]), fate].filter(Boolean);
  return [WORST_FIRST.find((level) => all.some(([each]) => each === level)), all.map(([, words]) => words).join("; ")];
}

function ownResult(step, request, fate) {
  if (step.outcome !== "ok") return described(step.outcome);
  if (isSlow(step, request)) return ["warn", "done, slowly"];
  return !fate && described("ok");
}

export function waterfall(request) {
  const { steps, attempts, degraded, attempts_left_out: leftOut, undos = [], fates = {} } = request;
  const ends = [...steps, ...attempts, ...undos].map((each) => each.start_ms + each.duration_ms);
  const total = Math.max(request.duration_ms, ...ends);
  const isStep = (name) => steps.some((step) => step.name === name);
  const attemptsOf = (wanted) => [
    attempts.filter((each) => wanted(each.step)).map((each) => attemptLine(each, request, total)),
    undos.filter((each) => wanted(each.step)).map((each) => undoLine(each, total)),
  ];
  const stepLines = steps.map((step) => [
    line("li.step", step.name, step, ...stepResult(step, request), total),
    attemptsOf((name) => name === step.name),
  ]);
  const marks = [
    ...degraded.filter((mark) => !isStep(mark.part)).map(stoodIn),
    ...Object.keys(fates).filter((name) => !isStep(name)).map((name) => FATES[fates[name]][1]),
  ];
  const whole = { start_ms: 0, duration_ms: request.duration_ms };
  const facts = [request.route && `route ${request.route}`, `process ${request.process}`];
  if (request.trace_id) facts.push(`trace ${request.trace_id}`);
  return [
    h("h3", path(`${request.method} ${request.path}`)),
    h("p.muted", moment(request.at), facts.filter(Boolean).map((fact) => ` · ${fact}`)),
    h(
      "ol.waterfall",
      line("li.step", "Request", whole, LEVELS[request.kind], [summary(request), ...marks].join("; "), total),
      attemptsOf((name) => !isStep(name)),
      stepLines,
    ),
    leftOut > 0 && h("p.muted", `Left out: ${plural(leftOut, "other attempt")}.`),
    Object.values(fates).some((fate) => fate !== "undone") &&
      h("p.muted", "This is what its own process saw. Writes lists the request for as long as it is not settled."),
  ];
}
