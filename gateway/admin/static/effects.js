// What an order to a breaker will do, in words, for the operator to confirm.

import { upstreamsOf } from "./assess.js";
import { percent, plural } from "./format.js";
import { admitting, sidesOf } from "./splits.js";

const sharesIn = (name, { splits }) =>
  splits.flatMap((split) => {
    const side = split.sides.find((each) => each.name === name && each.share);
    return side ? [{ split, share: side.share }] : [];
  });

function divertedTo(name, { name: splitName, sides }, { upstreams }) {
  const shares = Object.fromEntries(sides.map((side) => [side.name, side.share]));
  const admits = (side) => (side === name ? 0 : admitting(upstreams.find((each) => each.name === side)));
  const takers = sidesOf(shares, admits).filter((side) => side.share && admits(side.name));
  if (!takers.length) return `No other side of ${splitName} can take its calls, so they are refused.`;
  if (takers.length === 1) return `All calls to ${splitName} go to ${takers[0].name}.`;
  return `Calls to ${splitName} go to ${takers.map((side) => `${side.name} (${percent(side.now)})`).join(" and ")}.`;
}

function opening(name, overview) {
  const shares = sharesIn(name, overview);
  if (!shares.length) return ["Every call to it is refused until you hand the breaker back."];
  const direct = overview.routes.filter((route) => upstreamsOf(route).includes(name)).length;
  const refused = `The calls of ${plural(direct, "route that names", "routes that name")} it directly are refused.`;
  return [
    "It gets no calls until you hand the breaker back.",
    ...shares.map(({ split }) => divertedTo(name, split, overview)),
    ...(direct ? [refused] : []),
  ];
}

export function effects(name, mode, overview) {
  if (mode === "open") return opening(name, overview).join(" ");
  const shares = sharesIn(name, overview).map(({ split, share }) => `${percent(share)} of ${split.name}`);
  const share = shares.join(" and ");
  if (mode === "closed")
    return share
      ? `It gets ${share} even while it fails: there is no rollback until you hand the breaker back.`
      : "Every call goes to it, even while it fails, until you hand the breaker back.";
  return share
    ? `The breaker closes now, so it gets ${share}, and gives that away again if its calls fail.`
    : "The breaker closes now, so calls go to it, and opens again if they fail.";
}
