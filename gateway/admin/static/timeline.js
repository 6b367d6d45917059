// The changes of state, newest first.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { icon } from "./icons.js";
import { moment, requestLink } from "./mentions.js";

const TOGETHER = 2;
const REQUEST_ID = /(?<=\brequest )([\w.:/=+@-]+)(?= on \S| failed)/;

/** Each process logs its own copy of a change. Copies within TOGETHER seconds make one line. */
function merged(events) {
  const lines = [];
  const latest = new Map();
  for (const event of [...events].reverse()) {
    const twin = latest.get(event.message);
    if (twin && event.at - twin.at < TOGETHER && !twin.processes.includes(event.process)) {
      twin.processes.push(event.process);
      twin.repeats += event.repeats;
      twin.last_at = Math.max(twin.last_at ?? twin.at, event.last_at ?? event.at);
    } else {
      lines.unshift({ ...event, processes: [event.process] });
      latest.set(event.message, lines[0]);
    }
  }
  return lines;
}

function levelOf({ level, message }) {
  if (level === "error" || level === "critical" || /^breaker \S+ is open/.test(message)) return "bad";
  if (level === "warning") return "warn";
  return /^breaker \S+ is closed: the probe| is (healthy|back)/.test(message) ? "ok" : "note";
}

const linked = (message) => message.split(REQUEST_ID).map((part, at) => (at % 2 ? requestLink(part) : part));

export function timelineView({ events, processes }) {
  if (!events.length) return h("li.empty", "Nothing has changed yet.");
  return merged(events).map((line) => {
    const who = line.processes.length > 1 ? plural(line.processes.length, "process", "processes") : line.process;
    return h(
      "li",
      { key: `${line.at} ${line.process}` },
      moment(line.at),
      icon(levelOf(line)),
      h(
        "span",
        linked(line.message.replace(" is half_open:", " is half-open:")),
        line.repeats > line.processes.length &&
          h("small.muted", `${line.repeats} times, last at `, moment(line.last_at, line.at)),
        processes.length > 1 && h("small.muted", who),
      ),
    );
  });
}
