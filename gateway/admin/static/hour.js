// Which span the charts show, and the last hour's points, which are fetched only for the charts on the page.

import { ask } from "./api.js";

const POLL_MS = 10000;
const choice = document.querySelector("#chart-span");
const fetched = new Map();

// The address keeps the choice, so a reload or a shared link shows the same span.
choice.value = new URLSearchParams(location.search).get("charts") === "hour" ? "hour" : "minute";
choice.addEventListener("change", () => {
  const address = new URL(location);
  address.searchParams.set("charts", choice.value);
  history.replaceState(null, "", address);
  fetched.clear();
});

export const showsHour = () => choice.value === "hour";

/** The points so far known, or null before the first come. The page is drawn again with each overview. */
export function hourOf(name) {
  const known = fetched.get(name) ?? { points: null, dueAt: 0 };
  fetched.set(name, known);
  if (performance.now() >= known.dueAt) {
    known.dueAt = performance.now() + POLL_MS;
    ask(`upstreams/${encodeURIComponent(name)}/history`).then(
      (answer) => answer.ok && (known.points = answer.json),
      () => {},
    );
  }
  return known.points;
}
