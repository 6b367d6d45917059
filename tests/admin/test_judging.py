"""The verdict for given figures. The page's own modules judge an idle gateway's overview, with the figures put in."""

import asyncio
import random

import pytest

from tests.admin.test_verdicts import ADMIN

SYSTEM = """
upstreams:
  plain: {urls: URL, mirror: {upstream: copy, rate: 1}}
  copy: {urls: URL}
  stable: {urls: URL}
  canary: {urls: URL}
  orders: {split: {stable: 75, canary: 25}}
routes:
  - {path: /fine, respond: {status: 204}}
  - {path: /gone, respond: {status: 410}}
  - {path: /plain, proxy: {upstream: plain}}
  - {path: /composed, compose: {only: {upstream: plain, path: /}}}
  - {path: /orders, proxy: {upstream: orders}}
"""
JUDGE = """
const [overviews, order, done] = arguments;
Promise.all(["assess", "verdict", "dom", "effects"].map((name) => import(`/static/${name}.js`))).then((modules) => {
  const { assess, judge, patch, effects } = Object.assign({}, ...modules);
  const text = (view) => { const box = document.createElement("p"); patch(box, view); return box.textContent; };
  let assessed;
  return overviews.map((overview) => {
    assessed = assess(overview, assessed);
    const { level, headline, lines } = judge(assessed);
    return {
      verdict: [level, text(headline)],
      lines: lines.map(text),
      labels: Object.fromEntries(assessed.upstreams.map((each) => [each.name, each.label])),
      failed: Object.fromEntries(assessed.upstreams.map((each) => [each.name, each.failed_share])),
      shares: Object.fromEntries(assessed.splits[0].sides.map((side) => [side.name, side.now])),
      effects: order && effects(...order, assessed),
    };
  });
}).then(done, (error) => done(error.stack));
"""


class Figures:
    def __init__(self, page, overview):
        self.page, self.overview = page, overview
        self.route("/fine", {"2xx answered": 100})

    def upstream(self, name, *seconds, **figures):
        """`seconds` are the outcomes in the latest seconds, the oldest first."""
        upstream = self.overview["upstreams"][name]
        for point, outcomes in zip(upstream["history"][::-1], seconds[::-1], strict=False):
            point |= {"outcomes": outcomes, "rate": sum(outcomes.values())}
        outcomes = {key: sum(each.get(key, 0) for each in seconds) for second in seconds for key in second}
        upstream |= {"outcomes": outcomes, "rate": sum(outcomes.values()) / 10, **figures}

    def breaker(self, name, mode="auto", **processes):
        self.overview["upstreams"][name]["breaker"] |= {"state": "open", "mode": mode, "processes": processes}

    def route(self, name, outcomes):
        total = sum(outcomes.values())
        failed = sum(count for outcome, count in outcomes.items() if outcome.startswith("5xx"))
        (route,) = [each for each in self.overview["routes"] if each["name"] == name]
        route |= {"outcomes": outcomes, "rate": total / 10, "failed_share": failed / total}

    def calls(self, *causes):
        return [{"at": self.overview["now"] - 14, "cause": cause} for cause in causes]

    async def judge_each(self, overviews, order=None):
        found = await asyncio.to_thread(self.page.driver.execute_async_script, JUDGE, overviews, order)
        assert isinstance(found, list), found
        return found

    async def judge(self, order=None):
        return (await self.judge_each([self.overview], order))[0]


@pytest.fixture
async def figures(page, serve, dead_url):
    gateway = await serve(ADMIN + SYSTEM.replace("URL", dead_url))
    await asyncio.to_thread(page.driver.get, f"{gateway.admin_url}/health/live")
    return Figures(page, (await gateway.admin("/overview")).json())


async def test_an_upstream_that_is_seldom_called_is_judged_by_its_last_calls(figures):
    for causes, words in (
        (["connect_failed"] * 6, "plain failed its last 6 calls (could not connect), 14 s ago"),
        (["timeout", "404"], "plain failed its last call (timed out), 14 s ago"),
        (["bad_status"] * 20, "plain failed its last 20 or more calls"),
        (["401"] * 5, "plain answered 401 to its last 5 calls, 14 s ago"),
        (["404", "timeout"], "All is well"),
        ([], "All is well"),
    ):
        figures.upstream("plain", since_success=figures.calls(*causes))
        level, headline = (await figures.judge())["verdict"]
        assert headline.startswith(words)
        assert level == ("ok" if words == "All is well" else "warn")


async def test_a_route_that_is_seldom_called_is_judged_by_its_last_requests(figures):
    (route,) = [each for each in figures.overview["routes"] if each["name"] == "/composed"]
    for causes, verdict in (
        (["bad_body"] * 6, ["warn", "/composed failed its last 6 requests (a step gave an unusable answer), 14 s ago"]),
        (["internal"], ["warn", "/composed failed its last request (internal), 14 s ago"]),
        (
            ["degraded bad_body"] * 2 + ["internal"],
            ["warn", "/composed was degraded in its last 2 requests (a step gave an unusable answer), 14 s ago"],
        ),
        (["408"], ["warn", "/composed failed its last request (a step got 408), 14 s ago"]),
        ([], ["ok", "All is well: no upstream is hurting"]),
    ):
        route["since_success"] = figures.calls(*causes)
        assert (await figures.judge())["verdict"] == verdict


async def test_logins_own_routes_are_in_trouble_when_they_fail_but_not_when_they_refuse(figures):
    figures.overview["routes"].append(figures.overview["routes"][0] | {"name": "/auth/user", "kind": "login"})
    figures.route("/auth/user", {"4xx unauthorized": 50})
    assert (await figures.judge())["verdict"][0] == "ok"
    figures.route("/auth/user", {"5xx login_unavailable": 50})
    words = "100% of answers fail on /auth/user, one of login's own routes"
    assert (await figures.judge())["verdict"] == ["bad", words]


async def test_an_incident_does_not_count_calls_that_never_ran_as_failed(page, serve):
    await page.open(await serve(ADMIN + "routes: [{path: /, respond: {status: 204}}]"))
    script = "import('/static/incidents.js').then(({ size }) => arguments[1](size(arguments[0])))"
    incident = {"calls": 75, "failures": 55, "reasons": {"bad_status": 20, "circuit_open": 35}}
    words = await asyncio.to_thread(page.driver.execute_async_script, script, incident)
    assert words == "20 of 40 calls failed (50%). 35 calls were rejected before reaching it."


async def test_a_canary_that_answers_4xx_to_every_call_is_named(figures):
    figures.upstream("stable", {"success": 75})
    figures.upstream("canary", {"client_error": 25}, client_errors={"401": 5, "404": 20})
    figures.route("/orders", {"2xx answered": 75, "4xx answered": 25})
    words = "canary answers 401 or 404 to 100% of its calls: 25% of answers are 4xx on /orders"
    assert (await figures.judge())["verdict"] == ["warn", words]


async def test_a_4xx_that_fails_a_composition_is_put_down_to_its_upstream(figures):
    figures.upstream("plain", {"client_error": 20}, client_errors={"401": 20}, failed_answers=20)
    figures.route("/composed", {"5xx bad_status": 20})
    words = "plain answers 401 to 100% of its calls: 100% of answers fail on /composed"
    assert (await figures.judge())["verdict"] == ["bad", words]


async def test_some_4xx_are_shown_and_are_no_trouble(figures):
    figures.upstream("plain", {"success": 60, "client_error": 40}, client_errors={"404": 40})
    figures.route("/plain", {"2xx answered": 60, "4xx answered": 40})
    figures.route("/gone", {"4xx answered": 100})
    found = await figures.judge()
    assert found["verdict"][0] == "ok"
    assert "plain answers 404 to 40% of its calls" in found["lines"]


async def test_a_lookup_that_mostly_answers_404_is_shown_and_is_trouble_only_if_it_finds_nothing(figures):
    (route,) = [each for each in figures.overview["routes"] if each["name"] == "/plain"]
    for found, missed, is_usual, level in ((10, 90, 0, "ok"), (1, 99, 0, "ok"), (0, 8, 1, "ok"), (0, 100, 0, "warn")):
        figures.upstream("plain", {"success": found, "client_error": missed}, client_errors={"404": missed})
        figures.route("/plain", {"4xx answered": missed} | ({"2xx answered": found} if found else {}))
        route["refusals_are_usual"] = figures.overview["upstreams"]["plain"]["refusals_are_usual"] = bool(is_usual)
        judged = await figures.judge()
        assert judged["verdict"][0] == level
        share = f"plain answers 404 to {missed / (found + missed):.0%} of its calls"
        assert share in (judged["lines"] if level == "ok" else judged["verdict"][1])


async def test_a_seldom_called_lookup_may_miss_several_times_in_a_row(figures):
    figures.upstream("plain", since_success=figures.calls(*["404"] * 20), refusals_are_usual=True)
    assert (await figures.judge())["verdict"][0] == "ok"


async def test_an_upstream_whose_many_4xx_fail_answers_is_named_although_some_calls_succeed(figures):
    figures.upstream("plain", {"success": 5, "client_error": 95}, client_errors={"401": 95}, failed_answers=95)
    figures.route("/composed", {"2xx answered": 5, "5xx bad_status": 95})
    words = "plain answers 401 to 95% of its calls: 95% of answers fail on /composed"
    assert (await figures.judge())["verdict"] == ["bad", words]


async def test_a_route_that_the_gateway_itself_always_refuses_is_named(figures):
    figures.route("/plain", {"4xx unauthorized": 50})
    assert (await figures.judge())["verdict"] == ["warn", "100% of answers are 4xx on /plain (unauthorized)"]


async def test_calls_that_never_ran_are_no_failures_of_the_upstream(figures):
    for reason, latest, words in (
        ("circuit_open", {"circuit_open": 8, "success": 2}, "answers again, after its breaker rejected 98 calls"),
        ("circuit_open", {"circuit_open": 10}, "has not answered since its breaker closed"),
        ("bulkhead_full", {"bulkhead_full": 8, "success": 2}, "is not sent 98% of its calls (met a full bulkhead)"),
    ):
        figures.upstream("plain", *[{reason: 10}] * 9, latest)
        found = await figures.judge()
        assert found["verdict"][1].startswith(f"plain {words}")
        assert found["failed"]["plain"] == 0


async def test_an_answer_that_reports_a_failure_is_put_down_to_its_upstream(figures):
    figures.upstream("plain", {"success": 20}, failed_answers=20)
    figures.route("/composed", {"5xx bad_body": 20})
    words = "plain gives answers that report a failure or cannot be read: 100% of answers fail on /composed"
    assert (await figures.judge())["verdict"] == ["bad", words]


async def test_a_breaker_that_is_open_in_some_processes_says_in_how_many(figures):
    figures.breaker("canary", open=1, closed=1)
    found = await figures.judge()
    assert (
        "has given its share of orders to stable, since its breaker opened in 1 of 2 processes" in found["verdict"][1]
    )
    assert found["labels"]["canary"] == "Rolled back in 1 of 2"
    assert found["shares"] == {"stable": 0.875, "canary": 0.125}


async def test_a_stable_side_that_is_cut_off_is_not_called_rolled_back(figures):
    figures.breaker("stable", "open", open=1)
    found = await figures.judge()
    assert found["labels"]["stable"] == "Diverted"
    assert found["verdict"][1].startswith("stable has given its share of orders to canary")


async def test_a_question_about_a_splits_side_says_where_the_calls_go(figures):
    async def effects(*order):
        return (await figures.judge(order))["effects"]

    assert (await effects("stable", "open")).endswith("All calls to orders go to canary.")
    assert "there is no rollback" in await effects("canary", "closed")
    assert (await effects("plain", "open")).startswith("Every call to it is refused")
    figures.breaker("canary", open=1)
    assert (await effects("stable", "open")).endswith("can take its calls, so they are refused.")
    assert "it gets 25% of orders, and gives that away again" in await effects("canary", "auto")


async def test_a_failing_mirror_is_only_a_warning(figures):
    figures.upstream("copy", {"connect_failed": 50})
    words = "copy fails 100% of its calls: it gets only a mirror's copies, so no client is affected"
    assert (await figures.judge())["verdict"] == ["warn", words]


async def test_all_is_not_well_while_the_gateway_itself_needs_attention(figures):
    changes = {
        "1 worker is not reporting": {"silent_workers": 1},
        "Redis is down": {"redis_up": False},
        "the last reload was refused": {"refused_reload": {"processes": 1, "problems": ["no"]}},
        "a restart dropped a forced breaker": {"dropped": {"plain": "open"}},
        "a change needs a restart": {"needs_restart": ["listen"]},
    }
    found = await figures.judge_each([figures.overview | change for change in changes.values()])
    assert [each["verdict"] for each in found] == [["warn", f"No upstream is hurting, but {why}"] for why in changes]


async def test_the_names_in_the_verdict_hold_still_until_one_is_clearly_worse(figures):
    chance, (route,) = random.Random(1), [each for each in figures.overview["routes"] if each["name"] == "/plain"]
    figures.upstream("plain", {"timeout": 450}, failed_answers=450)

    def with_failures(counts):
        failing = [{"outcomes": {"5xx timeout": count}, "rate": count / 10, "failed_share": 1} for count in counts]
        return figures.overview | {"routes": [route | each | {"name": f"/r{n}"} for n, each in enumerate(failing)]}

    wavering = [with_failures([chance.randint(40, 60) for _ in range(9)]) for _ in range(20)]
    *steady, last = await figures.judge_each([*wavering, with_failures([50] * 8 + [200])])
    assert all(each == steady[0] for each in steady)
    assert last["verdict"][1].endswith("on /r8, and 8 more routes are affected")
    assert last["lines"][-1] == "and 6 more routes"
