// How the page mentions a time or a request.

import { h } from "./dom.js";
import { clock } from "./format.js";

const day = (at) => new Date(at * 1000).toLocaleDateString("en-GB", { day: "numeric", month: "short" });

/** A time with its date, unless that is the date of `since`. */
export function moment(at, since = null) {
  const date = new Date(at * 1000);
  const words = since !== null && day(at) === day(since) ? clock(at) : `${day(at)} ${clock(at)}`;
  return h("time", { datetime: date.toISOString(), title: date.toString() }, words);
}

export const requestHash = (id) => `#request=${encodeURIComponent(id)}`;

export const requestLink = (id, words = id) => h("a.mention", { href: requestHash(id), title: `Request ${id}` }, words);
