// The requests whose writes are in doubt or still being undone, and the two ways to settle one.

import { askFirst, order } from "./actions.js";
import { ask, refusal } from "./api.js";
import { h, patch, path } from "./dom.js";
import { plural, seconds } from "./format.js";
import { icon } from "./icons.js";
import { moment, requestHash } from "./mentions.js";
import { FATES, resultOf } from "./waterfall.js";

const POLL_MS = 2000;
const [FIRST_SHOWN, MOST_SHOWN] = [5, 1000];
const [FOLLOW_MS, FOLLOW_POLL_MS] = [30000, 400];
// A retry is due at once, so a wait that is longer than this, in seconds, follows an attempt.
const DUE_WITHIN = 2;
const CAUSES = {
  interrupted: "Its process stopped before it had ended.",
  unanswered: "A write got no clear answer, so it may or may not have been made.",
  no_credentials: "A call needs a credential that was not stored.",
  undo_failed: "An undo failed, so its write is still there.",
  not_undone: "It failed after a write that has no undo.",
};

const section = document.querySelector("#writes");
const box = section.querySelector(".list");
let shown = FIRST_SHOWN;
let askedAt = -Infinity;
let drawnFrom = -Infinity;
let latest = null;
let listed = [];

const isInDoubt = (request) => request.state === "in_doubt";
const openCalls = ({ calls }) => calls.filter((call) => call.fate && call.fate !== "undone");
const lastResult = ({ fate, undo, resend }) => (fate === "in_doubt" ? resend : undo)?.result;
const placeOf = (list, request) => `${list}/${encodeURIComponent(request.id)}`;
const secondsOf = (text) => Date.parse(text) / 1000;

function laterCall(kind, { method, path: target, attempts, result }) {
  const outcome = attempts ? `${resultOf(result)}, at attempt ${attempts}` : result || "not sent";
  return h("p", h("span.muted", `${kind} `), target && path(`${method} ${target}`), h("span.muted", ` ${outcome}`));
}

function callView(call) {
  const settled = ["idle", call.outcome === "written" ? "written, and stays" : "not written"];
  const [level, words] = FATES[call.fate] ?? settled;
  const answer = call.status ? `answered ${call.status}` : "gave no clear answer";
  return h(
    "li",
    h("strong", call.step ?? call.upstream),
    h(
      "div",
      h("p", path(`${call.method} ${call.path}`), h("span.muted", ` ${call.upstream} ${answer}`)),
      call.key && h("p", h("span.muted", "Idempotency-Key "), h("code", call.key)),
      call.fate && call.resend && laterCall("Again", call.resend),
      call.fate && call.undo && laterCall("Undo", call.undo),
    ),
    h("span.condition", { class: `is-${level}` }, icon(level), words),
  );
}

function stateOf(request, now) {
  if (isInDoubt(request)) {
    const remedy = request.can_retry ? "" : " The gateway has nothing to retry: put it right at the upstream.";
    return (CAUSES[request.cause] ?? request.cause) + remedy;
  }
  if (request.state === "held") return "A process is working on it, so it cannot be changed now.";
  const wait = secondsOf(request.next_attempt) - now;
  return wait > 0 ? `The next attempt is in ${seconds(wait)}.` : "The next attempt is due.";
}

function requestView(request, now) {
  const work = request.calls.some((call) => call.fate === "undoing") ? "Being undone" : "Being sent again";
  const [level, label] = isInDoubt(request) ? ["bad", "In doubt"] : ["warn", work];
  const button = (words, isPossible, act) =>
    h("button", { type: "button", "aria-disabled": !isPossible, onclick: () => isPossible && act(request) }, words);
  return h(
    "article.card.unsettled",
    { key: request.id, "data-request": request.request_id, "aria-label": `Request ${request.request_id}` },
    h(
      "header",
      h("span.pill", { class: level }, icon(level), label),
      h("h3", path(request.route)),
      h("span.muted", moment(secondsOf(request.started))),
      h("a", { href: requestHash(request.request_id) }, h("code", request.request_id)),
      h(
        "div.actions",
        button("Retry…", request.can_retry, retry),
        button("Resolve…", request.state !== "held", resolve),
      ),
    ),
    h("p.state", stateOf(request, now)),
    h("ol", request.calls.map(callView)),
    request.calls_left_out > 0 && h("p.state.muted", `Left out: ${plural(request.calls_left_out, "other write")}.`),
  );
}

function moreView(requests, { writes }) {
  const doubts = requests.filter(isInDoubt).length;
  const unseen = (count, rows) => (rows < shown ? 0 : Math.max(0, count - rows));
  const rest = unseen(writes.in_doubt, doubts) + unseen(writes.waiting, requests.length - doubts);
  const more = () => {
    shown = Math.min(shown * 4, MOST_SHOWN);
    load();
  };
  const button = shown < MOST_SHOWN && h("button", { type: "button", onclick: more }, "Show more");
  return rest > 0 && h("p.more", { key: "more" }, `${plural(rest, "more is", "more are")} not shown`, button);
}

function listView(answer) {
  const problem = (words) => h("p.card.empty.problem", `The list cannot be read. ${words}`);
  if (!answer?.ok) return problem(answer ? refusal(answer) : "The admin port does not answer.");
  if (!answer.json.length) return h("p.card.empty", "No write is in doubt or being undone.");
  return [answer.json.map((request) => requestView(request, latest.now)), moreView(answer.json, latest)];
}

async function load() {
  const began = (askedAt = performance.now());
  const answer = await ask(`writes?limit=${shown}`, { timeout: 8 }).catch(() => null);
  if (began < drawnFrom || !latest.writes) return; // a slow answer must not bring back a row that is gone
  drawnFrom = began;
  listed = answer?.ok ? answer.json : [];
  const hadFocus = box.contains(document.activeElement);
  patch(box, listView(answer));
  if (hadFocus && !box.contains(document.activeElement)) section.focus({ preventScroll: true });
}

/** Called with each overview. */
export function showWrites(overview) {
  latest = overview;
  section.hidden = !overview.writes;
  if (overview.writes && performance.now() - askedAt >= POLL_MS) load();
}

function whatFailed(request) {
  const words = (call) => {
    const result = lastResult(call) ? ` (${resultOf(lastResult(call))})` : "";
    return `${call.step ?? call.upstream}: ${FATES[call.fate][1]}${result}`;
  };
  return openCalls(request).slice(0, 3).map(words).join("; ");
}

/** Any process may take the retry up, so its outcome is read from the store. */
async function followRetry(request) {
  for (const until = performance.now() + FOLLOW_MS; performance.now() < until; ) {
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_POLL_MS));
    const answer = await ask(placeOf("writes", request)).catch(() => null);
    if (answer?.status === 404) return { level: "ok", words: "It is settled: nothing is left in doubt or to undo." };
    if (!answer?.ok) continue;
    const now = answer.json;
    if (isInDoubt(now)) return { level: "bad", words: `It is in doubt after the retry. ${whatFailed(now)}.` };
    if (now.state === "waiting" && secondsOf(now.next_attempt) > latest.now + DUE_WITHIN)
      return { level: "warn", words: `It failed again, and the gateway goes on trying. ${whatFailed(now)}.` };
  }
  return { level: "warn", words: "It is not over yet. The gateway goes on trying, and lists it under Writes." };
}

const about = (request) => h("p", "Request ", h("code", request.request_id), " on ", path(request.route));

function retry(request) {
  const effect = isInDoubt(request)
    ? "Its failed undos are sent again, even one that may have arrived before. " +
      "So are its writes in doubt, where the upstream deduplicates them."
    : "Its next attempt is made within seconds.";
  askFirst("Retry this request's writes?", [about(request), h("p", effect)], "Retry", () =>
    order(`Retry: ${request.request_id}`, "POST", `${placeOf("doubts", request)}/retry`, undefined, {
      subject: request.id,
      read: () => followRetry(request).finally(load),
    }),
  );
}

function resolve(request) {
  const effects = [
    about(request),
    h("p", "Do this once you have put the upstreams' data right yourself. The gateway sends nothing more for it."),
    h("p.toned.warn", "Its record is gone for good, and a client that repeats its key may run the writes again."),
  ];
  const read = () => load().then(() => ({ level: "ok", words: "It is resolved, and off the list." }));
  askFirst("Mark this request as resolved?", effects, "Resolve", () =>
    order(`Resolve: ${request.request_id}`, "DELETE", placeOf("doubts", request), undefined, {
      subject: request.id,
      read,
    }),
  );
}

export function writesConcerns({ writes }) {
  if (!writes) return [];
  const concern = (level, brief, count, rest) => {
    const words = ` ${count === 1 ? "is" : "are"} ${rest}`;
    return count > 0 && { level, brief, section: "writes", name: plural(count, "request"), words };
  };
  // The overview counts only those that wait in the store, and a process may keep one for as long as it fails.
  const failing = listed.filter((request) => !isInDoubt(request) && openCalls(request).some(lastResult));
  const undoing = Math.max(writes.waiting, failing.length);
  return [
    concern("bad", "Writes in doubt", writes.in_doubt, "in doubt: a write may have been left behind"),
    concern("warn", "Writes being undone", undoing, "still being undone or sent again, after a failed attempt"),
  ];
}
