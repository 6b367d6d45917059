"""The `gateway` command with a short lease on writes, so that a test need not wait 20 s to see a killed request.

Workers import the main module too, so they get the same settings.
"""

import runpy

from gateway.features.writes import journal, lease

lease.LEASE = 4
journal.SWEEP_INTERVAL = 1

if __name__ == "__main__":
    runpy.run_module("gateway", run_name="__main__")
