"""The command: git, its formats and exit codes, Python, and files whose secrets are not here."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gateway.cli import app

MAIN = """
version: 1
include: [teams/*.yaml]
admin: {listen: "0.0.0.0:9990", token: "${DIFF_ADMIN_TOKEN}"}
tls: {cert: /not/here.pem}
upstreams:
  users: {urls: "${DIFF_USERS_URL}", headers: {X-Key: "${DIFF_KEY}"}, tls: {ca: /not/here.pem}}
"""
TEAM = """
version: 1
routes:
  - {path: /me, auth: {secret: "${DIFF_JWT}"}, compose: {me: {upstream: users, path: "/${DIFF_HOOK}/me"}}}
  - {path: /page, compose: {page: {python: diffed_steps:page}}}
"""
FILES = {
    "gateway.yaml": MAIN,
    "teams/a.yaml": TEAM,
    "diffed_steps.py": "async def page(call):\n    from diffed_words import WORD\n    return {'word': WORD}\n",
    "diffed_words.py": "WORD = 'one'\n",
    ".gitignore": ".env\n",
    ".gitattributes": "teams/* export-ignore\n",
    ".env": "DIFF_HOOK=hook-from-the-env-file\n",
}


class Repository:
    def __init__(self, folder):
        self.folder = folder
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self.git("init", "..")
        self.git("add", ".")
        self.git("-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-m", "First")

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True).stdout

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def diff(self, *options, base="HEAD"):
        return CliRunner().invoke(app, ["diff", str(self.folder / "gateway.yaml"), "--base", base, *options])

    def codes(self):
        return [(each["code"], each["route"]) for each in json.loads(self.diff("--json").stdout)]


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "edge")


def test_no_change_needs_no_secrets_and_leaves_the_work_tree_alone(repository):
    before = repository.git("status", "--porcelain", "--ignored")
    result = repository.diff()
    assert (result.exit_code, result.stdout) == (0, "Nothing changes for clients or upstreams.\n")
    assert repository.git("status", "--porcelain", "--ignored") == before


def test_a_change_fails_until_it_is_accepted(repository):
    repository.edit("teams/a.yaml", 'auth: {secret: "${DIFF_JWT}"}', "auth: false")
    detail = "GET /me no longer has auth, so anyone may call it"
    assert json.loads(repository.diff("--json").stdout) == [
        {"kind": "security", "route": "GET /me", "code": "guard_removed", "detail": detail}
    ]
    assert repository.diff("--accept", "guard_removed").exit_code == 0
    assert repository.diff("--accept", "guard_removed:GET /me").exit_code == 0
    result = repository.diff("--accept", "guard_removed:GET /page")
    assert (result.exit_code, result.stderr) == (1, "--accept guard_removed:GET /page matches no change.\n")


@pytest.mark.parametrize(
    ("file", "old", "new", "code"),
    [
        ("teams/a.yaml", "DIFF_JWT", "DIFF_OTHER", "variable_changed"),
        ("gateway.yaml", "DIFF_ADMIN_TOKEN", "DIFF_KEY", "variable_changed"),
        ("gateway.yaml", "0.0.0.0:9990", "0.0.0.0:80", "admin_changed"),
        ("gateway.yaml", "tls: {cert: /not/here.pem}\n", "", "tls_loosened"),
        ("gateway.yaml", "ca: /not/here.pem", "ca: /not/here.pem, verify: false", "tls_loosened"),
    ],
)
def test_a_change_beside_a_missing_secret_is_seen(repository, file, old, new, code):
    repository.edit(file, old, new)
    assert code in dict(repository.codes())


def test_a_variables_value_is_not_printed(repository):
    repository.edit("teams/a.yaml", '/me"', '/you"')
    assert "from /${DIFF_HOOK}/me to /${DIFF_HOOK}/you" in repository.diff().stdout


def test_changed_python_is_named_and_a_comment_is_not(repository):
    repository.edit("diffed_steps.py", "async def", "# The page.\nasync def")
    assert repository.codes() == []
    repository.edit("diffed_words.py", "one", "two")
    assert repository.codes() == [("python_changed", "GET /page")]
    assert "diffed_steps" not in sys.modules


def test_each_version_has_its_own_module(repository):
    repository.edit("diffed_steps.py", "def page", "def sheet")
    repository.edit("teams/a.yaml", "steps:page", "steps:sheet")
    assert set(repository.codes()) == {("python_changed", "GET /page")}


def test_markdown_keeps_a_users_text_as_text(repository):
    repository.edit("teams/a.yaml", "path: /page, ", 'path: "/``<b>@all\\nx", ')
    assert "\n- ``` GET /``<b>@all\\nx is new" in repository.diff("--markdown").stdout


def test_what_cannot_be_compared_exits_with_2(repository):
    result = repository.diff(base="nowhere")
    assert (result.exit_code, "no revision nowhere" in result.stderr) == (2, True)
    repository.edit("teams/a.yaml", "auth:", "atuh:")
    result = repository.diff()
    assert (result.exit_code, "a.yaml:4" in result.stderr) == (2, True)
