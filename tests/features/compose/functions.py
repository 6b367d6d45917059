"""Functions that misbehave."""

import asyncio
import sys
import threading

release = threading.Event()


def hangs(context):
    release.wait()
    return {}


def works(context):
    return {"ok": True}


def exits(context):
    sys.exit(3)


async def exits_async(context):
    sys.exit(3)


def cancels(context):
    raise asyncio.CancelledError


async def cancels_async(context):
    task = asyncio.create_task(asyncio.sleep(1))
    task.cancel()
    await task


def stops(context):
    next(iter(()))


async def hangs_async(context):
    await asyncio.Event().wait()
