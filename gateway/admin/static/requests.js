// Recent failed, degraded and slow requests, and the search for one by its id.

import { ask, refusal } from "./api.js";
import { h, patch, path } from "./dom.js";
import { milliseconds } from "./format.js";
import { icon } from "./icons.js";
import { incidentView } from "./incidents.js";
import { moment, requestHash } from "./mentions.js";
import { LEVELS, summary, waterfall } from "./waterfall.js";

const POLL_MS = 2000;
const SHOWN = 8;

const section = document.querySelector("#requests");
const [choice, box] = ["select", ".list"].map((selector) => section.querySelector(selector));
const form = document.querySelector("#find");
const dialog = document.querySelector("#request");
let askedAt = -Infinity;
// Closing a row gives it the focus again, which must not hold the rows still until the reader moves on.
let isJustClosed = false;

function row(request) {
  return h(
    "a.request-row",
    { key: `${request.id} ${request.at}`, href: requestHash(request.id) },
    moment(request.at),
    icon(LEVELS[request.kind]),
    h("span", path(`${request.method} ${request.path}`)),
    h("span.muted", summary(request)),
    h("b", milliseconds(request.duration_ms)),
  );
}

/** All that is left of a request whose record has been pushed out. */
function outline({ at, kind, route, status, reason }) {
  const why = reason ? ` (${reason.replaceAll("_", " ")})` : "";
  return [
    h("h3", path(route ?? "No route")),
    h("p", `It was ${kind === "failed" ? "a failure" : kind}, with status ${status}${why}, on `, moment(at), "."),
    h("p.muted", "Its steps are not kept this long."),
  ];
}

function requestView(request) {
  const incidents = request.incidents.map((incident) => incidentView(incident, Date.now() / 1000));
  return [request.steps ? waterfall(request) : outline(request), incidents.length > 0 && h("h3", "Part of"), incidents];
}

/** Called after each overview, so it has the token. The rows hold still under the pointer and the keyboard. */
export async function refreshRequests({ now = false } = {}) {
  const isInUse = () => !now && !isJustClosed && box.querySelector("a:hover, a:focus-visible");
  if (askedAt === -Infinity) openLinked();
  if (!now && (performance.now() - askedAt < POLL_MS || isInUse())) return;
  askedAt = performance.now();
  const kind = choice.value;
  const response = await ask(`requests?limit=${SHOWN}${kind && `&kind=${kind}`}`).catch(() => null);
  if (!response?.ok || isInUse() || kind !== choice.value) return;
  const none = h("p.empty", `No ${kind || "failed, degraded or slow"} request has been recorded.`);
  patch(box, response.json.length ? response.json.map(row) : none);
}

async function openLinked() {
  const linked = location.hash;
  const id = new URLSearchParams(linked.slice(1)).get("request");
  if (!id) return dialog.close();
  const show = (...body) => patch(dialog.querySelector(".body"), h("p.muted", h("code", id)), body);
  show(h("p.empty", "Looking…"));
  if (!dialog.open) dialog.showModal();
  const response = await ask(`requests/${encodeURIComponent(id)}`, { timeout: 8 }).catch(() => null);
  if (location.hash !== linked) return;
  if (response?.ok && response.json?.id) show(requestView(response.json));
  else show(h("p.empty", response ? refusal(response) : "The admin port does not answer."));
}

form.onsubmit = (event) => {
  event.preventDefault();
  const id = form.elements.request.value.replace(/^\s*x-request-id:/i, "").trim();
  form.elements.request.value = "";
  form.querySelector("button").focus(); // the dialog gives the focus back, but not the caret
  if (id) location.hash = requestHash(id);
};
choice.onchange = () => refreshRequests({ now: true });
for (const name of ["pointerleave", "keydown"]) box.addEventListener(name, () => (isJustClosed = false));
dialog.querySelector("button").onclick = () => dialog.close();
dialog.onclose = () => {
  if (dialog.open) return;
  isJustClosed = box.contains(document.activeElement);
  history.replaceState(null, "", location.pathname + location.search);
};
addEventListener("hashchange", openLinked);
