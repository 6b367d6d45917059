"""Key files for tests. Each partner's key is made from its name."""

import json
from hashlib import sha256


def key_of(name):
    return f"gw_secret_of_{name}"


def hash_of(name):
    return sha256(key_of(name).encode()).hexdigest()


def as_partner(name, **others):
    return {"x-api-key": key_of(name)} | others


def write_keys(folder, **claims):
    """Returns the `api_keys` setting for the file."""
    entries = "".join(f"  - sha256: {hash_of(name)}\n    claims: {json.dumps(each)}\n" for name, each in claims.items())
    (folder / "partners.yaml").write_text("version: 1\nkeys:\n" + entries)
    return f"api_keys: {{file: '{folder / 'partners.yaml'}'}}"
