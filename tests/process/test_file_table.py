"""Growing the table of open files stops a process, so it is done before any client can wait for that."""

import re
import sys
from pathlib import Path

import pytest

from gateway.http.resources import file_limit


@pytest.mark.skipif(sys.platform != "linux", reason="the table is Linux's")
async def test_a_worker_starts_with_room_for_its_files(launch):
    gateway = await launch("routes: [{path: /, respond: {status: 204}}]")
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    assert int(re.findall(r"FDSize:\s*(\d+)", status)[0]) >= min(file_limit(), 2**16)
