"""Many short tasks."""

import asyncio


async def handle(number):
    body = b"%d" % number * 1000
    await asyncio.sleep(0.01)
    return len(body)


async def serve():
    for _ in range(150):
        await asyncio.gather(*map(handle, range(300)))


asyncio.run(serve())
