// What needs an operator though no call may be failing. A notice lasts until its cause is gone.

import { forceBreaker } from "./actions.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { icon } from "./icons.js";

const notice = (key, ...content) => h("div.card.notice.warn", { key }, icon("warn"), h("div", content));

function refusedView({ refused_reload: refused, processes }) {
  if (!refused) return null;
  const where = refused.processes < processes.length ? ` in ${refused.processes} of ${processes.length} processes` : "";
  return notice(
    "reload",
    h("p", h("strong", `The last reload was refused${where}.`), " The old configuration is in force, not the file."),
    h(
      "details",
      h("summary", plural(refused.problems.length, "problem")),
      h("pre", { tabindex: 0 }, refused.problems.join("\n")),
    ),
  );
}

function droppedView([name, mode], overview) {
  const button = (label, order) =>
    h("button", { type: "button", onclick: () => forceBreaker(name, order, overview) }, label);
  return notice(
    `breaker ${name}`,
    h("p", h("strong", `The breaker of ${name} is no longer forced ${mode}.`), " A restart made it automatic."),
    h("div.actions", button(`Force ${mode} again`, mode), button("Leave it automatic", "auto")),
  );
}

export const noticesView = (overview) => [
  refusedView(overview),
  Object.entries(overview.dropped).map((each) => droppedView(each, overview)),
];
