// A list's row stays where it is while a mouse aims at it. A mouse that rests aims at nothing.

const AIM_MS = 3000;

const rowOf = (event) => event.target.closest("[data-name]");

/** Gives `isAiming()`, and `steady()`, which scrolls the page by as much as the row has moved. */
export function aim(box) {
  let [row, top, until, isMisaimed] = [null, 0, 0, false];
  const isAiming = () => performance.now() < until;
  const measure = () => (top = row?.getBoundingClientRect().top);
  const steady = () => {
    if (!isAiming() || !row?.isConnected) return;
    const moved = row.getBoundingClientRect().top - top;
    if (moved) scrollBy(0, moved);
  };
  const release = () => ([row, until] = [null, 0]);

  box.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "mouse") return;
    [row, until] = [rowOf(event), performance.now() + AIM_MS];
    measure();
  });
  box.addEventListener("pointerleave", release);
  box.addEventListener("wheel", () => (row = null), { passive: true });
  addEventListener("scroll", measure);
  new ResizeObserver(steady).observe(document.body);

  // Another row may have come under a resting mouse. The click was not meant for it.
  box.addEventListener("pointerdown", (event) => {
    isMisaimed = row !== null && row !== rowOf(event);
    if (isMisaimed) release();
  });
  box.addEventListener("click", (event) => isMisaimed && event.detail && event.stopPropagation(), { capture: true });
  return { isAiming, steady };
}
