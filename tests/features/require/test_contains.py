import pytest

from gateway.templates.conditions import Condition
from gateway.templates.expression import expression


@pytest.mark.parametrize(
    ("roles", "has", "lacks"),
    [
        (["admin"], True, False),
        ("admin", True, False),
        (["not-admin"], False, True),
        ("guest", False, True),
        ("not-admin", False, False),
        ("store admin", False, False),
    ],
)
@pytest.mark.parametrize(
    "test",
    [
        "contains(claims.roles, 'admin')",
        "contains(claims.roles || `[]`, query.role)",
        "contains(steps.user.roles, 'admin')",
        "contains(headers.roles, 'admin')",
        "(let $roles = claims.roles in contains($roles, 'admin'))",
        "(claims.roles | contains(@, 'admin'))",
        "([claims][?contains(roles, 'admin')])",
    ],
)
def test_a_part_of_a_name_neither_grants_a_role_nor_shows_that_it_is_lacking(test, roles, has, lacks):
    holder = {"roles": roles}
    scope = {"claims": holder, "headers": holder, "steps": {"user": holder}, "query": {"role": "admin"}}
    assert [Condition(expression(source)).holds(scope) for source in (test, f"!{test}")] == [has, lacks]


@pytest.mark.parametrize(
    ("source", "holds"),
    [
        ("contains(claims.scope, 'write')", True),
        ("contains(claims.scope, 'read')", False),
        ("contains(path.tenant, claims.tenant)", False),
        ("contains(split(claims.groups, ','), 'b')", True),
        ("claims.tenant && contains(lower(body.email), '@')", True),
        ("contains(headers.accept, 'json')", True),
    ],
)
def test_a_scope_is_a_list_of_words_and_a_clients_own_text_is_searched(source, holds):
    scope = {"claims": {"scope": "read:own write", "tenant": "acme", "groups": "a,b"}, "path": {"tenant": "acme-2"}}
    scope |= {"body": {"email": "a@b"}, "headers": {"accept": "application/json"}}
    assert Condition(expression(source)).holds(scope) is holds
