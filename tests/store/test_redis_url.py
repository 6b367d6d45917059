import os

import pytest

from gateway.config import ConfigError
from gateway.store.redis_url import parse


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("http://:hunter2@a", "redis+sentinel://"),
        ("sentinel://:hunter2@a/shop", "redis+sentinel://"),
        ("redis://:hunter2@a,b", "redis+cluster://"),
        ("redis://:hunter2@a/shop", "redis://host:6379/0"),
        ("redis://:hunter2@a:port", "redis://host:6379/0"),
        ("redis://:123/hunter2@a", "%2F"),
        ("redis://:123?hunter2@a", "%3F"),
        ("redis+cluster://:123#hunter2@a", "%23"),
        ("redis://a?sentinel_password=hunter2", "does not take"),
        ("redis+sentinel://:hunter2@a,b", "NAME"),
        ("redis+sentinel://:hunter2@a,b/shop/first", "NAME"),
        ("redis+sentinel://:hunter2@a,,b/shop", "host:26379,host:26379"),
        ("redis+sentinel://:hunter2@a, b/shop", "host:26379,host:26379"),
        ("redis+sentinel://a:hunter2/shop", "host:26379"),
        ("redis+sentinel://a/shop?sentinel_pass=hunter2", "sentinel_password"),
        ("redis+sentinel://:hunter2@a/shop?ssl=true", "rediss+sentinel"),
        ("redis+cluster://:hunter2@a?ssl_cert_reqs=none", "rediss"),
        ("redis+cluster://:hunter2@a/1", "only database 0"),
        ("rediss+cluster://:hunter2@a?ssl_ca_certs=missing.pem", "ssl_ca_certs: expected the path of a PEM file"),
        ("rediss://:hunter2@a?ssl_certfile=g.yaml", "ssl_certfile: expected the path of a PEM file"),
    ],
)
async def test_check_refuses_a_wrong_url_with_the_remedy_and_without_its_password(cli, url, remedy):
    with pytest.raises(ConfigError) as refusal:
        await cli("check", f"redis: '{url}'\nroutes: [{{path: /, respond: {{}}}}]")
    assert remedy in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_each_part_of_a_sentinels_url_is_read():
    url = parse("redis+sentinel://ann:p%40ss@a,[::1]:7/my%20shop/3?sentinel_username=bob&sentinel_password=x+y%26")
    assert (url.seeds, url.name, url.tls) == ((("a", 26379), ("::1", 7)), "my shop", {})
    assert [url.options[name] for name in ("username", "password", "db")] == ["ann", "p@ss", 3]
    assert url.sentinel_login == {"username": "bob", "password": "x+y&"}
    assert url.hide(f"AUTH p@ss x+y& {url!r}").count("***") == 2


def test_connections_share_a_tls_context_until_a_certificate_is_renewed(tmp_path):
    (file := tmp_path / "own.pem").touch()
    url = parse(f"rediss+cluster://a?ssl_certfile={file}")
    one, other = url.connector(("a", 1))(), url.connector(("b", 2))()
    os.utime(file, (1, 1))
    assert one.ssl_context is other.ssl_context is not url.connector(("a", 1))().ssl_context
