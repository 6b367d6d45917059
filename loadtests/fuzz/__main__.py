"""Fuzzes one target with atheris. An input that fails is saved in the working directory as crash-*."""

import argparse
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["gateway"]):
    from loadtests.fuzz import cost, meter, text, wire

ROOT = Path(__file__).parents[2]
_ZUUL = b"""zuul.prefix=/api
zuul.routes.a=/a/**
zuul.routes.b.path=/b/*/x/**
zuul.routes.b.url=${URL:http://b:80}
zuul.routes.b.sensitiveHeaders=Cookie
zuul.ignoredPatterns=/a/private/**
a.ribbon.listOfServers=a:1,b:2
zuul.retryable=true
ribbon.MaxAutoRetries=2
hystrix.command.default.execution.isolation.thread.timeoutInMilliseconds=900
"""
_ZUUL_YAML = (
    b"zuul:\n  routes:\n    a: {path: /a/**, serviceId: a}\n---\nspring.profiles: p\neureka.client.enabled: true\n"
)
_HEADERS = (
    b"Host: a:1\r\nX-Forwarded-For: 1.1.1.1, [::1]:2\r\nX-Forwarded-Host: b\r\nX-Forwarded-Port: 8\r\nOrigin: c\r\n"
)
SEEDS = {
    text.templates: [
        b"a/{{ query.v }}?b={{ steps.a[0].n }}\0../x",
        b"{{ sort_by(steps.a, &n)[?n > `1`].{x: to_string(n), y: [s, ceil(n)]} | [::2] }}",
        b"{{ join(',', [to_string(sum(steps.a[*].n)), to_string(floor(steps.big))]) || to_number(query.v) }}\0001",
        b"{{ let $v = query.v in steps.a[?n * 2 > 1 && s != null].[$v, -n // 0.3, s ? $.steps.o.* : true] }}\0a",
        b"{{ format_time(from_epoch(to_epoch(now()) + 0.5), query.v, 'Asia/Tokyo') }}\0%d/%m",
        b"{{ lookup(from_items(zip(split(pad_left(query.v, 3), ''), steps.a)), 'a') || from_json(query.v) }}\0[1]",
    ],
    text.patterns: [b"/a/7;x/%2Fb\n/a/{n:int}/**\n/a/{s}\n/**\n/a/b/"],
    text.configuration: [
        file.read_bytes() for file in (ROOT / "services/eats/gateway.yaml", *ROOT.glob("examples/*/gateway.yaml"))
    ],
    text.importer: [_ZUUL, _ZUUL_YAML],
    wire.responses: [
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n\xffok",
        b"HTTP/1.1 100 C\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2;a\r\nok\r\n\xff0\r\nA: b\r\n\r\n",
        b"hHTTP/1.0 304 N\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n",
    ],
    wire.requests: [
        b"GET /p/a%20b?c=1 HTTP/1.1\r\n"
        + _HEADERS
        + b"Cache-Control: max-age=1\r\nIf-Modified-Since: 1 Jan 2020 0:0\r\n\r\n",
        b'POST /c/1?a=b HTTP/1.1\r\nHost: a\r\nContent-Encoding: identity\r\nContent-Length: 7\r\n\r\n\xff{"a":1}',
        b"PUT http://a/p/ HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        b"OPTIONS /a HTTP/1.0\r\nMax-Forwards: 1\r\nAuthorization: Bearer eyJhbGciOiJIUzI1NiJ9.e30.YQ\r\n\r\n",
    ],
    meter.exchanges: cost.SEEDS,
}
TARGETS = {target.__name__: target for target in SEEDS}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--seconds", type=int, default=180)
parser.add_argument("--memory", type=int, default=1024, help="the cap on each process's address space, in MiB")
options = parser.parse_args()
resource.setrlimit(resource.RLIMIT_AS, (options.memory * 2**20,) * 2)
with TemporaryDirectory(prefix="corpus-") as corpus:
    for number, seed in enumerate(SEEDS[TARGETS[options.target]]):
        Path(corpus, str(number)).write_bytes(seed)
    limits = ["-seed=1", f"-max_total_time={options.seconds}", "-max_len=4096", "-timeout=10", "-verbosity=0"]
    atheris.Setup([sys.argv[0], corpus, *limits, "-print_final_stats=1"], TARGETS[options.target])
    atheris.Fuzz()
