// The orders that an operator gives, and their receipts.

import { ask, refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { plural } from "./format.js";
import { icon } from "./icons.js";

// The gateway waits up to 10 s for its processes to carry an order out.
const TIMEOUT = 15;
const SHOWN_MS = 8000;
const MOST_RECEIPTS = 3;
const MODES = { open: "Force open", closed: "Force closed", auto: "Hand back" };
const EFFECTS = {
  open: "Every call to it is refused until you hand the breaker back.",
  closed: "Every call goes to it, even while it fails, until you hand the breaker back.",
  auto: "The breaker closes now, so calls go to it, and opens again if they fail.",
};

const dialog = document.querySelector("#fault");
const form = dialog.querySelector("form");
const fields = form.elements;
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
  patch(document.querySelector("#receipts"), receipts.map(view));
}

function dismiss(receipt) {
  receipts = receipts.filter((each) => each !== receipt);
  drawReceipts();
}

function post(receipt) {
  // A later order about the same thing replaces an earlier one's receipt.
  if (receipts.some((each) => each.path === receipt.path && each.serial > receipt.serial)) return;
  receipts = [...receipts.filter((each) => each.path !== receipt.path), receipt].slice(-MOST_RECEIPTS);
  drawReceipts();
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
  const receipt = { serial: serial++, path: subject, title, level: "idle", words: "Waiting for the processes…" };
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

/** Asks first, and names the upstream. */
export function forceBreaker(name, mode, { redis_up: redis }) {
  const question = document.querySelector("#confirm");
  const act = () => {
    question.close();
    order(`${MODES[mode]}: ${name}`, "PUT", pathOf(name, "breaker"), { mode });
  };
  patch(
    question,
    h("h2", { id: "confirm-title" }, `${MODES[mode]} the breaker of ${name}?`),
    h("p", EFFECTS[mode]),
    h("p", { class: redis ? "muted" : "toned warn" }, lasting(mode, redis)),
    h(
      "div.buttons",
      h("button", { type: "button", onclick: () => question.close() }, "Cancel"),
      h("button.primary", { type: "button", onclick: act }, `${MODES[mode]} ${name}`),
    ),
  );
  question.showModal();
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
