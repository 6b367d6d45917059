"""Importing text, and running the result."""

import textwrap
from contextlib import chdir
from pathlib import Path

from gateway.config.document import parse
from gateway.config.loading import validate
from gateway.tools.zuul import import_files
from tests.virtual import Service, Simulated


class Result:
    def __init__(self, imported):
        self.text = imported.text
        self.notes = "\n".join(map(str, imported.notes))
        self.exposes = any(note.exposes for note in imported.notes)

    def config(self, **environment):
        return validate(parse(self.text, environment), "gateway.yaml", Path())

    def upstream(self, name, **environment):
        return self.config(**environment).upstreams[name]

    def urls(self, name, **environment):
        return [entry.url for entry in self.upstream(name, **environment).urls]

    @property
    def paths(self):
        return [route.path for route in self.config().routes]

    def simulated(self, **services):
        """By default, each upstream answers with its name and the target that it got."""
        echoes = {
            name: Service(lambda request, name=name: [name, request.target.decode()])
            for name in self.config().upstreams
        }
        text = self.text.replace("version: 1\n", "", 1)
        return Simulated(text if echoes else text + "upstreams: {}\n", **echoes | services)


class Importer:
    def __init__(self, folder):
        self._folder = folder

    def __call__(self, *texts, ending="properties", profiles=()):
        """The files are named a, b, c. Bytes are written as they are."""
        paths = [Path(f"{name}.{ending}") for name, _ in zip("abc", texts, strict=False)]
        with chdir(self._folder):
            for path, text in zip(paths, texts, strict=True):
                path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
            return Result(import_files(paths, profiles))


async def reached(gateway, target):
    """The upstream and the target that it got, or the gateway's own status."""
    outcome = await gateway.get(target)
    return tuple(outcome.json()) if outcome.status == 200 else outcome.status
