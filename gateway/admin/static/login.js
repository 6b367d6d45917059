// Whether the login provider works, and how logins and refreshes end.

import { h, patch } from "./dom.js";
import { ago, plural } from "./format.js";
import { figuresTable, statusLine } from "./panel.js";

const section = document.querySelector("#logins");
const ROWS = [
  ["Logins completed", "logins", "success"],
  ["Logins refused", "logins", "refused"],
  ["Logins failed", "logins", "failure"],
  ["Refreshes completed", "refreshes", "success"],
  ["Refreshes refused, ending a login", "refreshes", "refused"],
  ["Refreshes failed", "refreshes", "failure"],
];

const isProviderFailing = (login) => login.failed_at > login.answered_at;

function providerLine(login, now) {
  const line = (level, words) => statusLine(level, [h("code", login.issuer), words]);
  if (isProviderFailing(login))
    return line("bad", ` failed its latest call, ${ago(login.failed_at, now)}. The timeline says why.`);
  if (login.answered_at) return line("ok", ` answered its latest call, ${ago(login.answered_at, now)}.`);
  return line("idle", " has not been called yet.");
}

export function showLogin({ login, now, window }) {
  section.hidden = !login;
  if (!login) return;
  const row = ([label, kind, outcome]) => [
    label,
    ...[login.recent, login.total].map(({ [kind]: { [outcome]: count } }) =>
      h("span", { class: outcome === "failure" && count > 0 && "toned bad" }, count.toLocaleString("en")),
    ),
  ];
  patch(section.querySelector(".figures"), providerLine(login, now), figuresTable(window, ROWS.map(row)));
}

/** Anyone can have a login refused, by sending a made-up answer, so refusals raise no concern. */
export function loginConcerns({ login, window }) {
  if (!login) return [];
  const concern = (level, brief, name, words) => [{ level, brief, section: "logins", name, words }];
  if (isProviderFailing(login)) {
    const words = " failed its latest call: users may be unable to log in or stay logged in";
    return concern("bad", "Login provider failing", "The login provider", words);
  }
  const failures = [
    [login.recent.logins.failure, "login", "logins"],
    [login.recent.refreshes.failure, "refresh", "refreshes"],
  ].filter(([count]) => count);
  const words = ` is failing: ${failures.map((each) => plural(...each)).join(" and ")} failed in the last ${window} s`;
  return failures.length ? concern("warn", "Login failing", "Login", words) : [];
}
