// Polls the overview, and shows it, the token prompt or the loss of the connection.

import { reload } from "./actions.js";
import { ask, hasToken, refusal, setToken } from "./api.js";
import { assess, byName, upstreamsOf } from "./assess.js";
import { h, patch } from "./dom.js";
import { showFeatures, withConcerns } from "./features.js";
import { clock, milliseconds, plural } from "./format.js";
import { icon } from "./icons.js";
import { refreshIncidents } from "./incidents.js";
import { list } from "./list.js";
import { noticesView } from "./notices.js";
import { isTroubled } from "./ranking.js";
import { refreshRequests } from "./requests.js";
import { releasesView } from "./releases.js";
import { routeView } from "./routes.js";
import { timelineView } from "./timeline.js";
import { upstreamView } from "./upstreams.js";
import { judge, pinnedView, verdictView } from "./verdict.js";

const POLL_MS = 500;
const HIDDEN_POLL_MS = 5000;
const LONGEST_PRESS_MS = 2000;
const LAGGING_MS = 100;

const $ = (selector) => document.querySelector(selector);
let pressedUntil = 0;
let heardAt = null;
let assessed = null;
let wake = () => {};

const showUpstreams = list($("#upstreams"), {
  noun: "upstreams",
  page: 8,
  words: (upstream) => upstream.name,
  names: (upstream) => [upstream.name],
  opens: (upstream, index) => index < (isTroubled(upstream) ? 3 : 2),
  view: upstreamView,
});
const showRoutes = list($("#routes"), {
  noun: "routes",
  page: 12,
  words: (route) => [route.name, ...upstreamsOf(route), ...route.reaches].join(" "),
  names: (route) => [...upstreamsOf(route), ...route.reaches],
  opens: (route, index) => index < 3 && (route.kind === "compose" || isTroubled(route)),
  view: routeView,
});

function fleetView({ processes, redis_up: redis, needs_restart: keys }) {
  const draining = processes.filter((each) => each.draining).length;
  const lag = Math.max(...processes.map((each) => each.lag_ms));
  return [
    h("span.pill.ok", "Live"),
    h("span", plural(processes.length, "process", "processes")),
    draining > 0 && h("span.pill.warn", `${draining} draining`),
    lag >= LAGGING_MS && h("span.pill.warn", `Event loop lags ${milliseconds(lag)}`),
    redis != null && (redis ? h("span", "Redis up") : h("span.pill.bad", "Redis down")),
    keys.length > 0 && h("span.pill.warn", `Restart needed for ${keys.join(", ")}`),
  ];
}

function show(overview) {
  const verdict = withConcerns(judge(overview), overview);
  document.title = `${verdict.brief} · Gateway`;
  document.body.classList.remove("stale");
  $("main").hidden = false;
  patch($("#lost"));
  patch($("#fleet"), fleetView(overview));
  patch($("#notices"), noticesView(overview));
  patch($("#verdict"), verdictView(verdict, overview));
  patch($("#pinned"), pinnedView(verdict));
  patch($("#announcement"), verdict.brief);
  patch($("#span"), `Figures cover the last ${overview.window} s`);
  const upstreams = byName(overview);
  $("#releases").hidden = !overview.splits.length && !overview.mirrors.length;
  patch($("#releases .list"), releasesView(overview, upstreams));
  showUpstreams(overview.upstreams, overview);
  showRoutes(overview.routes, upstreams);
  showFeatures(overview);
  patch($("#timeline ol"), timelineView(overview));
}

function showLost(cause) {
  const age = heardAt ? ` What you see is from ${clock(heardAt)}.` : "";
  document.title = "Connection lost · Gateway";
  document.body.classList.add("stale");
  patch($("#fleet"), h("span.pill.bad", "Offline"));
  patch($("#lost"), h("p", icon("bad"), h("span", h("strong", "Connection lost."), ` ${cause}${age} Trying again…`)));
}

async function askForToken() {
  const form = $("#login");
  form.querySelector(".problem").textContent = hasToken() ? "The gateway refused that token." : "";
  setToken(null);
  document.title = "Token needed · Gateway";
  patch($("#lost"));
  patch($("#fleet"));
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  $("main").hidden = $("#reload").hidden = true;
  form.hidden = false;
  form.elements.token.focus();
  await new Promise((resolve) => (form.onsubmit = resolve));
  setToken(form.elements.token.value.trim());
  form.reset();
  form.hidden = true;
  $("#reload").hidden = false;
}

async function refresh() {
  const answer = await ask("overview").catch(() => null);
  if (answer?.status === 401) return askForToken().then(refresh);
  // Nothing moves between a press and its release, or the click would be lost.
  if (performance.now() < pressedUntil) return;
  if (!answer?.ok || !answer.json) return showLost(answer ? refusal(answer) : "The admin port does not answer.");
  heardAt = answer.json.now;
  refreshIncidents(heardAt);
  assessed = assess(answer.json, assessed);
  show(assessed);
  refreshRequests();
}

// A link cannot carry the token, so the page fetches the metrics and opens its copy.
async function openMetrics(event) {
  if (!hasToken()) return;
  event.preventDefault();
  const answer = await ask("metrics").catch(() => null);
  if (!answer) return;
  const url = URL.createObjectURL(new Blob([answer.text], { type: "text/plain;charset=utf-8" }));
  open(url);
  setTimeout(() => URL.revokeObjectURL(url), 60000);
}

$("#reload").onclick = reload;
$("#metrics").onclick = openMetrics;
$("#login").addEventListener("submit", (event) => event.preventDefault());
addEventListener("pointerdown", () => (pressedUntil = performance.now() + LONGEST_PRESS_MS));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (pressedUntil = 0));
new IntersectionObserver((seen) => ($("#pinned").hidden = seen.at(-1).boundingClientRect.top >= 0), {
  threshold: [0, 1],
}).observe($("#verdict"));
document.addEventListener("visibilitychange", () => wake());

for (;;) {
  await refresh().catch((error) => {
    console.error(error);
    showLost("The page cannot read the gateway's answer.");
  });
  await new Promise((resolve) => setTimeout((wake = resolve), document.hidden ? HIDDEN_POLL_MS : POLL_MS));
}
