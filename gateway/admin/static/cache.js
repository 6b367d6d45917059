// Where the cache's answers come from, whether purges get through, and the purge by tag.

import { askFirst, order } from "./actions.js";
import { h, patch } from "./dom.js";
import { NONE, percent, plural, sum } from "./format.js";
import { figuresTable, statusLine } from "./panel.js";

const section = document.querySelector("#cache");
const form = section.querySelector("form");

function figures({ recent, total, has_redis: hasRedis }, window) {
  const lookups = (counts) => sum(Object.values(counts));
  const row = (label, part) => [
    label,
    ...[recent, total].map((counts) => (lookups(counts) ? percent(part(counts) / lookups(counts)) : NONE)),
  ];
  return figuresTable(window, [
    ["Lookups", ...[recent, total].map((counts) => lookups(counts).toLocaleString("en"))],
    row("Hits", (counts) => counts.memory + counts.redis),
    hasRedis && row("Hits from memory", (counts) => counts.memory),
    hasRedis && row("Hits from Redis", (counts) => counts.redis),
  ]);
}

export function cacheConcerns({ cache }) {
  if (!cache) return [];
  const concern = (brief, words) => ({ level: "warn", brief, section: "cache", name: "The cache", words });
  const purges = plural(cache.undelivered, "undelivered purge");
  const processes = plural(cache.uninformed, "process", "processes");
  return [
    cache.undelivered > 0 &&
      concern("Purges undelivered", ` has ${purges}: other replicas may serve old data until Redis is told`),
    cache.uninformed > 0 &&
      concern("Cache cut off", ` cannot learn of purges in ${processes}: what can be purged is not served from it`),
  ];
}

export function showCache(overview) {
  const { cache, window } = overview;
  section.hidden = !cache;
  if (!cache) return;
  const troubles = cacheConcerns(overview).filter(Boolean);
  patch(
    section.querySelector(".figures"),
    troubles.map(({ level, name, words }) => statusLine(level, `${name}${words}.`)),
    !troubles.length && cache.has_redis && cache.tags.length > 0 && statusLine("ok", "No purge is waiting for Redis."),
    figures(cache, window),
  );
  form.hidden = !cache.tags.length;
  const known = cache.tags.map((tag, at) => [at > 0 && ", ", h("code", tag)]);
  patch(form.querySelector(".known"), "The file's tags: ", known);
}

const purged = ({ json }) =>
  json.delivered
    ? { level: "ok", words: "Every process has dropped the entries with this tag, if it had any." }
    : { level: "warn", words: "Redis cannot be reached, so other replicas keep their entries until it is back." };

form.onsubmit = (event) => {
  event.preventDefault();
  const tag = form.elements.tag.value.trim();
  const effect = h("p", "Every entry with the tag ", h("code", tag), " is dropped, and must be fetched again.");
  askFirst("Purge this tag?", effect, "Purge", () =>
    order(`Purge: ${tag}`, "POST", "cache/purge", { tags: [tag] }, { subject: `purge ${tag}`, read: purged }),
  );
};
