"""Has whichever `gateway` and `eats` are importable write the files that later releases must open.

At a release, copy the last release's folder, add the new keys to its gateway.yaml, and with the new code on PYTHONPATH:

    python tests/released/stored.py tests/released/RELEASE

This file imports nothing from `tests`, so that it also runs against another checkout.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from eats.launcher import System

SERVICES = ("monolito", "distancia")
DRILLED = ["/profile/7", "POST /orders", "--body", '{"item": 3}']
UPDATES = [{"nome": "Long Fu São João", "cep": "71503510"}, {"tipoDeCozinha": {"id": 2}, "taxaDeEntregaEmReais": 7.5}]
ADDED = {"id": 99, "cep": "01310100", "tipoDeCozinhaId": 3}


def write_drill(release):
    drill = [sys.executable, "-P", "-m", "gateway", "drill", "drill.yaml", *DRILLED]
    subprocess.run([*drill, "--answers", "answers.json", "--save", "drill.json"], cwd=release, check=True)


def write_databases(release, folder):
    with System.isolated(folder) as system, httpx.Client(trust_env=False, timeout=30) as client:
        system.start(*SERVICES)
        monolito, distancia = map(system.url, SERVICES)
        session = client.post(f"{monolito}/auth", json={"username": "longfu", "password": "123456"}).json()
        owner = {"Authorization": f"Bearer {session['token']}"}
        for update in UPDATES:
            restaurant = client.get(f"{monolito}/restaurantes/1").json() | update
            client.put(f"{monolito}/parceiros/restaurantes/1", json=restaurant, headers=owner).raise_for_status()
        client.post(f"{distancia}/restaurantes", json=ADDED).raise_for_status()
    for name in SERVICES:
        shutil.copy(folder / f"{name}.sqlite3", release / f"{name}.db")  # Git ignores *.sqlite3


if __name__ == "__main__":
    write_drill(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        write_databases(Path(sys.argv[1]), Path(scratch))
