"""The yardstick for a burst: an aiohttp loop that posts ready-made runs at one instant, and keeps no record."""

import asyncio
import json
import sys
import time

import aiohttp
import uvloop

SENDERS = 64


def _body(key: int, second: int) -> bytes:
    order = {
        "jobId": key,
        "executorHandler": "noop",
        "executorParams": str(key),
        "executorBlockStrategy": "SERIAL_EXECUTION",
        "executorTimeout": 0,
        "logId": key,
        "logDateTime": second * 1000,
        "glueType": "BEAN",
        "glueSource": "",
        "glueUpdatetime": 0,
        "broadcastIndex": 0,
        "broadcastTotal": 1,
    }
    return json.dumps(order).encode()


async def send(address: str, count: int, second: int) -> None:
    bodies = iter([_body(key, second) for key in range(count)])

    async def sender() -> None:
        for body in bodies:
            async with http.post(f"{address}run", data=body) as response:
                await response.read()

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as http:
        while (left := second - time.time()) > 0:
            await asyncio.sleep(left)
        await asyncio.gather(*(sender() for _ in range(SENDERS)))
    await asyncio.Event().wait()  # the harness still has to read this process's CPU time


if __name__ == "__main__":
    uvloop.run(send(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
