"""One event loop for the process, so that a client made in one call still works in the next."""

import asyncio
import threading
from collections.abc import Awaitable
from typing import Any

_LOOP = asyncio.new_event_loop()
threading.Thread(target=_LOOP.run_forever, name="streamlet-asyncio", daemon=True).start()


def wait_for(awaitable: Awaitable[Any]) -> Any:
    async def awaited() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), _LOOP).result()
