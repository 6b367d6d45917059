import pytest

from tests.virtual import Simulated, virtual

ORIGIN = {"origin": "https://app.test"}


def gateway(cors):
    return Simulated(f"cors: {{{cors}}}\nroutes: [{{path: /, respond: {{headers: {{X-Total: 3}}}}}}]")


@pytest.mark.parametrize("cors", ["origins: 'https://app.test', credentials: true", "origins: '*'"])
@virtual
async def test_a_star_allows_what_was_asked_for(cors):
    asked = {"access-control-request-method": "PUT", "access-control-request-headers": "authorization,x-a"}
    answer = await gateway(f"{cors}, methods: '*', headers: '*'").get("/", "OPTIONS", ORIGIN | asked)
    assert answer.header("access-control-allow-methods") == "PUT"
    assert answer.header("access-control-allow-headers") == "authorization,x-a"


@virtual
async def test_with_credentials_a_star_exposes_each_header_by_name():
    answer = await gateway("origins: 'https://app.test', credentials: true, expose: '*'").get(headers=ORIGIN)
    assert "x-total" in answer.header("access-control-expose-headers").split(", ")


@pytest.mark.parametrize(("port", "allowed"), [(443, "https://app.test"), (80, None), (4430, None)])
@virtual
async def test_an_origin_may_be_written_with_its_default_port(port, allowed):
    answer = await gateway(f"origins: 'https://app.test:{port}'").get(headers=ORIGIN)
    assert answer.header("access-control-allow-origin") == allowed
