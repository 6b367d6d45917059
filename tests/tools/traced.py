"""Functions for the steps of a trace."""


async def fetch(context):
    return (await context.call("up", "/a")).json()
