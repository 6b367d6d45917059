import pytest


@pytest.mark.parametrize(
    ("step", "target"),
    [
        ("path: /l, pages: {next: page}", "/l?page=1"),
        ("path: /l, query: {skip: 5, n: 2}, pages: {next: offset, param: skip}", "/l?skip=0&n=2"),
        ("path: '/l/{{ cursor }}', pages: {next: page}", "/l/1"),
    ],
)
async def test_explain_shows_the_url_of_the_first_page(cli, step, target):
    text = (
        "upstreams: {up: {urls: 'http://up'}}\n"
        f"routes: [{{path: /, compose: {{s: {{upstream: up, into: s, {step}}}}}}}]"
    )
    assert f"{target}\n" in (await cli("explain", text, "GET", "/")).stdout
