// The orders that an operator gives, and their receipts.

import { ask, refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { effects } from "./effects.js";
import { plural } from "./format.js";
import { icon } from "./icons.js";

// The gateway waits up to 10 s for its processes to carry an order out.
const TIMEOUT = 15;
const SHOWN_MS = 8000;
const MOST_RECEIPTS = 3;
const MODES = { open: "Force open", closed: "Force closed", auto: "Hand back" };

const dialog = document.querySelector("#fault");
const form = dialog.querySelector("form");
const fields = form.elements;
const tray = document.querySelector("#receipts");
let receipts = [];
let serial = 0;

function drawReceipts() {
  const view = (receipt) =>
    h(
      "div.card.receipt",
      { key: receipt.serial },
      icon(receipt.level),
      h(
        "div",
        h("strong", receipt.title),
        h("p", receipt.words),
        receipt.problems?.length > 0 && h("pre", { tabindex: 0 }, receipt.problems.join("\n")),
      ),
      h("button", { type: "button", onclick: () => dismiss(receipt) }, "Dismiss"),
    );
  patch(tray, receipts.map(view));
  // The page leaves room for the receipts at its foot, so that they do not cover what has the focus.
  document.documentElement.style.setProperty("--receipts", `${tray.offsetHeight + 24}px`);
}

function dismiss(receipt) {
  receipts = receipts.filter((each) => each !== receipt);
  if (tray.contains(document.activeElement)) receipt.opener.focus({ preventScroll: true });
  drawReceipts();
}

function post(receipt) {
  // A later order about the same thing replaces an earlier one's receipt.
  if (receipts.some((each) => each.path === receipt.path && each.serial > receipt.serial)) return;
  receipts = [...receipts.filter((each) => each.path !== receipt.path), receipt].slice(-MOST_RECEIPTS);
  drawReceipts();
  document.querySelector("main :focus-visible")?.scrollIntoView({ block: "nearest" });
}

function result(answer) {
  if (answer.json?.applied === undefined) return { level: "bad", words: `Refused. ${refusal(answer)}` };
  const { processes, applied, problems, needs_restart: keys } = answer.json;
  const reach = `${applied} of ${plural(processes, "process", "processes")}`;
  if (problems.length)
    return {
      level: "bad",
      words: applied
        ? `Applied in only ${reach}. The file has problems in the others, which keep the old configuration.`
        : "The file has problems, so the old configuration stays.",
      problems,
    };
  const where = applied < processes ? `in only ${reach} so far` : `in ${reach}`;
  if (keys) {
    const words = `The change to ${keys.join(", ")} needs a restart, and is not in force. The rest is applied ${where}.`;
    return { level: "warn", words };
  }
  return { level: applied < processes ? "warn" : "ok", words: `Applied ${where}.` };
}

/** A receipt that tells of trouble stays until it is dismissed or replaced. `read` words an accepted order's outcome. */
export async function order(title, method, path, body, { subject = path, read } = {}) {
  const [opener, words] = [document.activeElement, "Waiting for the processes…"];
  const receipt = { serial: serial++, path: subject, title, opener, level: "idle", words };
  post(receipt);
  const unknown = { level: "bad", words: "No answer came. The order may or may not have been carried out." };
  const outcome = (answer) => (read && answer.ok ? read(answer) : result(answer));
  post(Object.assign(receipt, await ask(path, { method, body, timeout: TIMEOUT }).then(outcome, () => unknown)));
  if (receipt.level === "ok") setTimeout(dismiss, SHOWN_MS, receipt);
}

const pathOf = (name, part) => `upstreams/${encodeURIComponent(name)}/${part}`;

export const reload = () => order("Reload the configuration", "POST", "reload");

function lasting(mode, redis) {
  if (redis === false)
    return "Redis is down, so this reaches only this replica, and a restart forgets it, until Redis is back.";
  if (mode === "auto") return "";
  return redis
    ? "It holds in every replica, and across restarts."
    : "There is no Redis, so a restart forgets this, and the breaker starts closed and automatic.";
}

/** Whether an upstream's breaker has opened by itself. */
export const isTripped = ({ breaker }) => breaker?.mode === "auto" && breaker.state !== "closed";

function wording(name, mode, { upstreams }) {
  const upstream = upstreams.find((each) => each.name === name);
  if (mode === "auto" && isTripped(upstream)) return ["Try again", `Try ${name} again?`, `Try ${name} again`];
  return [MODES[mode], `${MODES[mode]} the breaker of ${name}?`, `${MODES[mode]} ${name}`];
}

/** Asks first, and names the upstream. */
export function forceBreaker(name, mode, overview) {
  const redis = overview.redis_up;
  const [verb, title, label] = wording(name, mode, overview);
  const body = [
    h("p", effects(name, mode, overview)),
    h("p", { class: redis ? "muted" : "toned warn" }, lasting(mode, redis)),
  ];
  askFirst(title, body, label, () => order(`${verb}: ${name}`, "PUT", pathOf(name, "breaker"), { mode }));
}

/** Calls `act` if the operator presses the button named `label`. */
export function askFirst(title, body, label, act) {
  const question = document.querySelector("#confirm");
  const agree = () => {
    question.close();
    act();
  };
  patch(
    question,
    h("h2", { id: "confirm-title" }, title),
    body,
    h(
      "div.buttons",
      h("button", { type: "button", onclick: () => question.close() }, "Cancel"),
      h("button.primary", { type: "button", onclick: agree }, label),
    ),
  );
  question.showModal();
}

export const clearFault = (name) => order(`Clear fault: ${name}`, "DELETE", pathOf(name, "fault"));

export function openFaultForm(name) {
  const problem = form.querySelector(".problem");
  form.querySelector("h2").textContent = `Inject a fault into ${name}`;
  problem.textContent = "";
  form.reset();
  form.onsubmit = (event) => {
    event.preventDefault();
    const [delay, effect] = [fields.delay.valueAsNumber, fields.effect.value];
    if (!delay && effect === "call") {
      problem.textContent = "A fault needs a delay, an error or a dropped connection.";
      return;
    }
    dialog.close();
    order(`Inject fault: ${name}`, "PUT", pathOf(name, "fault"), {
      delay: delay ? `${delay}ms` : undefined,
      status: effect === "status" ? fields.status.valueAsNumber : undefined,
      drop: effect === "drop",
      rate: fields.rate.valueAsNumber / 100,
      expires: fields.expires.value,
    });
  };
  fields.effect.onchange();
  dialog.showModal();
}

fields.effect.onchange = () => (fields.status.disabled = fields.effect.value !== "status");
fields.cancel.onclick = () => dialog.close();
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && receipts.length && !document.querySelector("dialog[open]")) dismiss(receipts.at(-1));
});
