"""Edits to forms, files, lists of headers, `errors`, a step's `require` and `login`."""

import pytest

from gateway.tools.diff.compare import compare
from gateway.tools.diff.version import Version

PHOTO = "photo: {types: [image/png, text/*], max_size: 1MiB, max_count: 2}"
FORM = "form: {type: object, properties: {n: {type: integer, maximum: 5}}}, "
RULE = '[{that: "{{ steps.a.owner == claims.sub }}"}]'
BASE = f"""
version: 1
limits: {{file: 2MiB}}
login: {{issuer: 'https://id.test', client_id: shop, client_secret: one, url: 'https://shop.test', idle: 1h}}
upstreams: {{up: {{urls: 'https://up.test'}}}}
routes:
  - path: /photos
    methods: POST
    auth: {{login: true}}
    request: {{{FORM}files: {{{PHOTO}}}}}
    headers: {{Link: [first, second]}}
    errors: [{{body: {{code: oops}}}}]
    compose: {{a: {{upstream: up, path: /a, require: {RULE}}}}}
  - {{path: /r, respond: {{headers: {{Link: [r1, r2]}}}}}}
"""
LOOSER, TIGHTER, BOTH = {"security"}, {"breaking"}, {"security", "breaking"}


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ("maximum: 5", "maximum: 6", LOOSER),
        ("maximum: 5", "maximum: 4", TIGHTER),
        (FORM, "", LOOSER),
        ("1MiB", "2MiB", LOOSER),
        ("1MiB", "1KiB", TIGHTER),
        ("max_size: 1MiB, ", "", LOOSER),
        ("max_count: 2", "max_count: 3", LOOSER),
        ("max_count: 2", "max_count: 1", TIGHTER),
        ("max_count: 2", "max_count: 2, required: false", LOOSER),
        ("image/png", "image/*", LOOSER),
        ("text/*", "text/csv", TIGHTER),
        ("image/png", "image/gif", BOTH),
        ("types: [image/png, text/*], ", "", LOOSER),
        (PHOTO, PHOTO + ", more: {required: false}", LOOSER),
        (PHOTO, PHOTO + ", more: {}", BOTH),
        (PHOTO, "", BOTH),
        (f"{FORM}files: {{{PHOTO}}}", "query: {type: object}", BOTH),
        ("file: 2MiB", "file: 3MiB", LOOSER),
        ("file: 2MiB", "file: 1MiB", TIGHTER),
        ("limits: {file: 2MiB}", "", LOOSER),
        ("file: 2MiB", "file: 2MiB, form_parts: 2000", LOOSER),
        ("file: 2MiB", "file: 2MiB, spool: 500MiB", {"resilience"}),
        ("second", "'{{ claims.sub }}'", LOOSER),
        ("r2", "'{{ headers.cookie }}'", LOOSER),
        ("[first, second]", "[first]", {"info"}),
        ("code: oops", "code: '{{ error.body }}'", BOTH),
        (RULE, "[]", LOOSER),
        ("== claims.sub", "!= claims.sub", BOTH),
        ("idle: 1h", "idle: 2h", LOOSER),
        ("idle: 1h", "idle: 1h, max_age: 8d", LOOSER),
        ("idle: 1h", "idle: 1h, leeway: 0s", TIGHTER),
        ("idle: 1h", "idle: 1h, params: {prompt: none}", LOOSER),
        ("client_secret: one", "client_secret: two", {"info"}),
        ("{login: true}", "{login: true, optional: true}", LOOSER),
    ],
)
def test_an_edit_has_its_kinds(tmp_path, old, new, kinds):
    (tmp_path / "old").write_text(BASE)
    (tmp_path / "new").write_text(BASE.replace(old, new))
    changes = compare(Version(tmp_path / "old"), Version(tmp_path / "new"))
    assert {each.kind for each in changes} == kinds, changes


@pytest.mark.parametrize(
    ("old", "new", "skipping"),
    [
        ("needs: check", "needs: []", ["b", "c"]),
        ("needs: b", "needs: []", ["c"]),
        ("needs: b", "needs: check", []),
        ("check", "renamed", []),
    ],
)
def test_a_read_that_stops_waiting_for_a_require_is_for_review(tmp_path, old, new, skipping):
    steps = f"""
      check: {{upstream: up, path: /a, require: {RULE.replace("steps.a", "steps.check")}}}
      b: {{upstream: up, path: /b, needs: check}}
      c: {{upstream: up, path: /c, needs: b}}"""
    text = BASE.replace(f" {{a: {{upstream: up, path: /a, require: {RULE}}}}}", steps)
    (tmp_path / "old").write_text(text)
    (tmp_path / "new").write_text(text.replace(old, new))
    changes = compare(Version(tmp_path / "old"), Version(tmp_path / "new"))
    found = [each.detail for each in changes if (each.kind, each.code) == ("security", "guard_loosened")]
    assert [name for name in "bc" if any(f"its step {name} " in each for each in found)] == skipping
