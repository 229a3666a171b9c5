"""An executor inside a FastAPI program. With TICKWHEEL_SERVER and TICKWHEEL_TOKEN set: uvicorn fastapi_app:app"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from tickwheel import Executor, Run

executor = Executor("web")
rates: dict[str, str] = {}


@executor.job(every="1s", route="broadcast")
async def refresh_rates(run: Run) -> None:
    """Runs on the web program's own event loop, in each of its processes."""
    rates["as_of"] = run.due_at.isoformat()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with executor:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/rates")
async def read_rates() -> dict[str, str]:
    return rates
