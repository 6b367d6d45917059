import asyncio

strays = []


async def orders(context):
    return (await context.call("shop", "/orders", method="POST")).json()


async def leaves_a_task(context):
    go = asyncio.Event()

    async def later():
        await go.wait()
        await context.call("shop", "/orders", method="POST")

    strays.append((go, asyncio.create_task(later())))
    return {}


async def transfers(context):
    await context.call("a", "/debits", method="POST")
    await context.call("b", "/credits", method="POST")
