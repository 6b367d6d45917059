"""What CHANGELOG.md asks of those who upgrade. Any other break fails the tests."""

STEPS = [
    ('8004/jwks.json"}', '8004/jwks.json", issuer: any}'),
    ("      claims: {client_id: app}\n      optional: true\n", "      optional: true\n"),
]
"""Edits to a release's gateway.yaml: the text that it has, and the text that replaces it."""

BREAKS = {
    "config > routes > compose > * > undo > attempts changed its default from 5 to null",
    "config > steps > * > undo > attempts changed its default from 5 to null",
    "config > routes > compose > * > undo lost null from its values",
    "config > steps > * > undo lost null from its values",
}
"""The intended changes to a release's surface, as `surface.breaks` words them."""
