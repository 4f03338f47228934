"""The embedded broker, amqtt, as a program: `python -m coordinator.broker PORT`.

It serves loopback only: amqtt's access rules and limits are not fit for a real network. It prints one
line, its port or why it cannot listen, and ends when its standard input closes.
"""

import asyncio
import logging
import os
import sys
from typing import Any

from amqtt.broker import Broker
from amqtt.errors import BrokerError

HOST = "127.0.0.1"


class _Payload(bytes):
    """amqtt formats each message for a debug line even when logging is off, which doubles its work."""

    def __repr__(self) -> str:
        return "payload"


class _Broker(Broker):  # type: ignore[misc,unused-ignore]
    async def _broadcast_message(
        self, session: Any, topic: str, data: Any, force_qos: int | None = None
    ) -> None:
        await super()._broadcast_message(session, topic, _Payload(data or b""), force_qos)

    async def _client_message_loop(self, client_session: Any, handler: Any) -> None:
        """When a client leaves, amqtt drops what it has acknowledged but not yet passed on. So that waits."""
        wait_disconnect, queued = handler.wait_disconnect, client_session.delivered_message_queue

        async def wait_until_passed_on() -> Any:
            packet = await wait_disconnect()
            queued.put_nowait(None)  # amqtt skips it, and takes it only once it is done with the others
            while handler.session and not queued.empty():
                await asyncio.sleep(0)
            return packet

        handler.wait_disconnect = wait_until_passed_on
        await super()._client_message_loop(client_session, handler)


async def _serve(port: int) -> None:
    broker = _Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        code = getattr(error.__cause__, "errno", None)
        print(os.strerror(code) if code else error, flush=True)
        return
    server: Any = broker._servers["default"].instance
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.buffer.read)
    os._exit(0)  # it holds nothing worth an orderly shutdown


if __name__ == "__main__":
    logging.disable()
    asyncio.run(_serve(int(sys.argv[1])))
