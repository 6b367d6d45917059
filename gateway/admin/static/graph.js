// A route's steps as a graph: each stands one column to the right of the last step that it waits for.
// A narrow window has no room for it, and gets a list in the same order.

import { NOTABLE } from "./condition.js";
import { h } from "./dom.js";
import { percent } from "./format.js";
import { isTroubled } from "./ranking.js";

const NODE = { width: 216, height: 46 };
const END = { width: 68, height: 26 };
const GAP = { x: 40, y: 10 };
// A graph shrinks this far to fit, and then scrolls.
const SMALLEST = 0.8;
const NARROW = matchMedia("(max-width: 720px)");

const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function stepsOf(route) {
  if (route.kind === "compose") return route.steps;
  return [{ name: route.kind, upstream: route.upstream, needs: [], degraded_share: route.degraded_share }];
}

function layout(steps) {
  const byName = new Map(steps.map((step) => [step.name, step]));
  const depths = new Map();
  const depth = (name) => {
    if (!depths.has(name)) depths.set(name, Math.max(-1, ...byName.get(name).needs.map(depth)) + 1);
    return depths.get(name);
  };
  const columns = [];
  for (const step of steps) (columns[depth(step.name)] ??= []).push(step);
  const pitch = NODE.height + GAP.y;
  const height = Math.max(...columns.map((column) => column.length)) * pitch;
  const left = (column) => END.width + GAP.x + column * (NODE.width + GAP.x);
  const boxes = new Map(
    columns.flatMap((column, index) =>
      column.map((step, row) => [
        step.name,
        { ...NODE, x: left(index), y: height / 2 + (row - (column.length - 1) / 2) * pitch },
      ]),
    ),
  );
  return {
    boxes,
    height,
    first: { ...END, x: 0, y: height / 2 },
    last: { ...END, x: left(columns.length), y: height / 2 },
  };
}

// An edge that skips a column runs along the gap under its source's row, so that it does not seem to enter a step there.
function edge(from, to) {
  const [start, end] = [from.x + from.width, to.x];
  const bend = (x, y1, y2) => `C${x + GAP.x / 2} ${y1} ${x + GAP.x / 2} ${y2} ${x + GAP.x - 4} ${y2}`;
  const lane = from.y + (NODE.height + GAP.y) / 2 - 1;
  const way =
    end - start > GAP.x
      ? `${bend(start, from.y, lane)}H${end - GAP.x}${bend(end - GAP.x, lane, to.y)}`
      : bend(start, from.y, to.y);
  return h("path.edge", { d: `M${start} ${from.y}${way}H${end - 1}m-4-3.5l4 3.5-4 3.5` });
}

const place = ({ x, y, height }) => `translate(${x} ${y - height / 2})`;

function describe(step, route, upstreams) {
  const upstream = upstreams.get(step.upstream);
  const hurts = upstream && isTroubled(upstream);
  const degraded = step.degraded_share >= NOTABLE;
  const state = degraded ? `${percent(step.degraded_share)} degraded` : hurts ? upstream.label.toLowerCase() : "";
  const source = step.upstream ?? { respond: "a fixed answer", login: "the gateway" }[route.kind] ?? "Python";
  const traits = [step.each && "each", route.kind === "compose" && (step.optional ? "optional" : "required")].filter(
    Boolean,
  );
  const after = step.needs.length > 0 && `after ${step.needs.join(", ")}`;
  return { name: step.name, level: degraded ? "warn" : hurts && upstream.level, state, source, traits, after };
}

const stepItem = ({ name, level, state, source, traits, after }) =>
  h(
    "li.step",
    { class: level },
    h("strong", name),
    h("span.toned", state),
    h("span.muted", [source, ...traits, after].filter(Boolean).join(" · ")),
  );

function stepNode({ name, level, state, source, traits, after }, box) {
  const room = 34 - traits.join(" · ").length - 3;
  return h(
    "g.step",
    { transform: place(box), class: level },
    h("title", [name, source, ...traits, state, after].filter(Boolean).join(", ")),
    h("rect", { ...NODE, rx: 7 }),
    h("text.name", { x: 11, y: 19 }, cut(name, 26 - state.length)),
    h("text.state", { x: NODE.width - 11, y: 19 }, state),
    h("text", { x: 11, y: 36 }, [cut(source, room), ...traits].join(" · ")),
  );
}

const endNode = (label, box) =>
  h(
    "g.end",
    { transform: place(box) },
    h("rect", { ...END, rx: END.height / 2 }),
    h("text", { x: END.width / 2, y: 17 }, label),
  );

export function graph(route, upstreams) {
  const steps = stepsOf(route);
  const { boxes, height, first, last } = layout(steps);
  if (NARROW.matches) {
    const inOrder = steps.toSorted((a, b) => boxes.get(a.name).x - boxes.get(b.name).x);
    const items = inOrder.map((step) => stepItem(describe(step, route, upstreams)));
    return h("ol.step-list", { "aria-label": `Steps of ${route.name}` }, items);
  }
  const awaited = new Set(steps.flatMap((step) => step.needs));
  const edges = steps.map(({ name, needs }) => [
    (needs.length ? needs.map((need) => boxes.get(need)) : [first]).map((from) => edge(from, boxes.get(name))),
    !awaited.has(name) && edge(boxes.get(name), last),
  ]);
  const width = last.x + last.width + 2;
  return h(
    "div.graph",
    { tabindex: 0, role: "group", "aria-label": `Steps of ${route.name}` },
    h(
      "svg",
      { width, height, viewBox: `-1 0 ${width} ${height}`, css: { minWidth: `${width * SMALLEST}px` } },
      edges,
      endNode("Request", first),
      steps.map((step) => stepNode(describe(step, route, upstreams), boxes.get(step.name))),
      endNode("Answer", last),
    ),
  );
}
