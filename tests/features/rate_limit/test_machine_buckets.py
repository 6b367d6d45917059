import asyncio
import multiprocessing
import os
import signal
from collections import Counter

from gateway.features.rate_limit.machine_buckets import ROWS, BucketFile, take_among_workers
from gateway.resilience.rate import Bucket, BucketStore
from tests.virtual import virtual


async def admits(file, key, burst=1):
    admitted, _ = await take_among_workers([file], [Bucket(BucketStore(), key, 3600, burst)], None)
    return admitted


def race(folder, start, admitted):
    async def count():
        file = BucketFile(folder, "limit")
        start.wait()
        return sum([await admits(file, None, 3000) for _ in range(3000)])

    admitted.put(asyncio.run(count()))


def die_with_the_lock(folder):
    file = BucketFile(folder, "limit")
    asyncio.run(admits(file, "spent"))
    file.lock()
    os.kill(os.getpid(), signal.SIGKILL)


def test_processes_that_race_admit_the_limit_between_them(tmp_path):
    spawn = multiprocessing.get_context("spawn")
    start, admitted = spawn.Barrier(2), spawn.Queue()
    processes = [spawn.Process(target=race, args=(tmp_path, start, admitted)) for _ in range(2)]
    for process in processes:
        process.start()
    assert sum(admitted.get(timeout=60) for _ in processes) == 3000
    for process in processes:
        process.join()


def test_a_worker_that_dies_leaves_its_counts_and_no_lock(tmp_path):
    process = multiprocessing.get_context("spawn").Process(target=die_with_the_lock, args=(tmp_path,))
    process.start()
    process.join()
    file = BucketFile(tmp_path, "limit")
    assert file.lock()
    assert [asyncio.run(admits(file, key)) for key in ("spent", "other")] == [False, True]


@virtual
async def test_a_frozen_worker_delays_the_others_once(tmp_path):
    frozen, file, clock = BucketFile(tmp_path, "limit"), BucketFile(tmp_path, "limit"), asyncio.get_running_loop().time
    frozen.lock()
    assert await admits(file, "a")
    assert 0.9 < (waited := clock()) < 1.1
    assert not await admits(file, "a")
    assert clock() == waited


@virtual
async def test_a_flood_of_new_keys_refills_no_bucket_and_the_file_keeps_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.features.rate_limit.machine_buckets.ROWS", 2)
    file = BucketFile(tmp_path, "limit")
    counts = Counter([key for key in [*range(500)] * 4 if await admits(file, key, 2)])
    assert max(counts.values()) <= 2
    assert counts.keys() >= set(range(24))
    assert [each.stat().st_size for each in tmp_path.iterdir()] == [2 * 4 * 2**20 // ROWS]
