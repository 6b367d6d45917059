"""The target that looks for slow inputs is worth running only while its seeds get through the gateway."""

import gzip

import pytest

from loadtests.fuzz.cost import SEEDS, rig
from loadtests.fuzz.pumping import WIRE, exchange


@pytest.mark.parametrize("seed", SEEDS, ids=range(len(SEEDS)))
def test_each_seed_passes_its_route(seed):
    status, _ = rig().run(seed, scale=0)
    assert status in ((400, 415) if b"urlencoded" in seed else ()) or 200 <= status < 400


@pytest.mark.parametrize(("coding", "unpack", "size"), [(b"identity", bytes, 64_000), (b"gzip", gzip.decompress, 9e6)])
def test_a_body_is_pumped_as_far_as_the_wire_allows(coding, unpack, size):
    request = exchange(b"POST /\nContent-Encoding: %b\n\n\xfe[\xfe1\xfe]\xfe" % coding).request
    body = unpack(request.partition(b"\r\n\r\n")[2])
    assert len(request) <= WIRE
    assert len(body) > size
    assert body.count(b"[") == body.count(b"]")
