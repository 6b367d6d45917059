// A section's list: filtered, capped, with rows that open, and still while someone is using it.

import { aim } from "./aim.js";
import { h, patch } from "./dom.js";

const STILL_MS = 3000;
const MOST_REVEALED = 50;
const revealers = new Map();

/** Narrow the list in the section with this id to the items with these names, and go there. */
export const reveal = (id, names) => revealers.get(id)(names);

/** An upstream's whole name finds only that upstream, though it may be a part of other names. */
export function matching(items, text, { words, names }) {
  const wanted = text.trim().toLowerCase();
  const exact = wanted ? items.filter((item) => names(item).some((name) => name.toLowerCase() === wanted)) : [];
  return exact.length ? exact : items.filter((item) => words(item).toLowerCase().includes(wanted));
}

/**
 * The filter searches `words(item)` and the upstreams in `names(item)`. `opens(item, index)` is whether a row is open
 * until someone chooses, and `view(item, row, context)` describes it. Gives the function that shows items.
 */
export function list(section, { noun, page, words, names, opens, view }) {
  const [filter, box] = ["input", ".list"].map((selector) => section.querySelector(selector));
  const chosen = new Map();
  let [items, context, limit, stillUntil] = [[], null, page, 0];
  let [shown, only] = [new Map(), null];

  // Rows keep their order and size while they are in use, or a click would land on another upstream's button.
  const { isAiming, steady } = aim(box);
  const hold = () => (stillUntil = performance.now() + STILL_MS);
  box.addEventListener("pointerdown", hold);
  box.addEventListener("keydown", hold);
  filter.addEventListener("input", () => narrow(null));
  revealers.set(section.id, (wanted) => {
    filter.value = "";
    narrow(wanted);
    box.querySelector(".toggle")?.focus({ preventScroll: true });
    section.scrollIntoView();
  });

  function narrow(wanted) {
    only = wanted;
    rearrange(wanted ? Math.min(wanted.size, MOST_REVEALED) : page);
  }

  function rearrange(most) {
    [limit, stillUntil] = [most, 0];
    draw(false);
  }

  function rows(found, isHeld) {
    const byName = new Map(found.map((item) => [item.name, item]));
    if (!isHeld) {
      const focused =
        box.contains(document.activeElement) && document.activeElement.closest("[data-name]")?.dataset.name;
      const kept = found.filter((item, index) => index < limit || item.name === focused);
      const isOpen = (item, index) => (item.name === focused && shown.get(focused)) || opens(item, index);
      shown = new Map(kept.map((item, index) => [item.name, isOpen(item, index)]));
    }
    // A row that belongs on a held list joins it at the end.
    for (const { name } of found.slice(0, limit)) if (!shown.has(name)) shown.set(name, false);
    return [...shown.keys()].filter((name) => byName.has(name)).map((name) => byName.get(name));
  }

  function row(item) {
    const open = chosen.get(item.name) ?? shown.get(item.name);
    const toggle = () => {
      chosen.set(item.name, !open);
      draw();
    };
    return view(item, { open, toggle, redraw: () => draw() }, context);
  }

  function draw(isHeld = shown.size > 0 && (isAiming() || performance.now() < stillUntil)) {
    const found = only ? items.filter((item) => only.has(item.name)) : matching(items, filter.value, { words, names });
    const visible = rows(found, isHeld);
    const more = h(
      "p.more",
      { key: "more" },
      `${visible.length} of ${found.length.toLocaleString("en")} ${noun}, trouble and traffic first`,
      h("button", { type: "button", onclick: () => rearrange(limit + 25) }, "Show more"),
    );
    const empty = h("p.empty", items.length ? `No ${noun} match.` : `There are no ${noun}.`);
    const narrowed = h(
      "p.more.narrowed",
      { key: "narrowed" },
      `Only the ${found.length} of ${items.length.toLocaleString("en")} ${noun} that the verdict named`,
      h("button", { type: "button", onclick: () => narrow(null) }, "Show all"),
    );
    patch(box, only && narrowed, visible.map(row), visible.length < found.length && more, !found.length && empty);
    steady();
  }

  return (newItems, newContext) => {
    [items, context] = [newItems, newContext];
    draw();
  };
}
