// The screens of the features that a file may leave out, and their part in the verdict.

import { cacheConcerns, showCache } from "./cache.js";
import { h } from "./dom.js";
import { loginConcerns, showLogin } from "./login.js";
import { SEVERITY } from "./ranking.js";
import { showWrites, writesConcerns } from "./writes.js";

const sentence = ({ section, name, words }) => [h("a.concern", { href: `#${section}` }, h("strong", name)), words];

export function showFeatures(overview) {
  for (const show of [showWrites, showCache, showLogin]) show(overview);
}

/** A feature's trouble takes the headline unless an upstream's or a route's, its likely cause, is as bad. */
export function withConcerns(verdict, overview) {
  const concerns = [loginConcerns, writesConcerns, cacheConcerns].flatMap((find) => find(overview)).filter(Boolean);
  const [worst, ...others] = concerns.sort((a, b) => SEVERITY[b.level] - SEVERITY[a.level]);
  if (!worst) return verdict;
  if (SEVERITY[verdict.level] >= SEVERITY[worst.level])
    return { ...verdict, lines: [...verdict.lines, ...concerns.map(sentence)] };
  const displaced = SEVERITY[verdict.level] ? [verdict.headline, ...verdict.lines] : [];
  const lines = [...others.map(sentence), ...displaced];
  return { ...verdict, level: worst.level, brief: worst.brief, headline: sentence(worst), lines };
}
