"""Sorts what arrives on a WebSocket into lanes, each of which takes its own turns.

A lane exists while it has something to do. Frames from the upstream wait in their lane, so a lane
that a fault stalls does not hold up the others.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from tapdeck.pipeline import Exchange
from tapdeck.server.websocket.link import Frame


@dataclass(eq=False)
class Lane:
    name: str | None
    """None for the lane of the turns that name none."""
    turns: deque[tuple[Exchange, bytes]] = field(default_factory=deque)
    """Those that have not begun."""
    frames: deque[Frame] = field(default_factory=deque)
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    awaits_upstream: bool = False
    """The upstream was sent a turn, and the lane has not yet taken the frame that ends it."""
    relays: bool = False
    """The answer to its current turn comes from the upstream."""


class Lanes:
    """The lanes of one socket. Together they hold about `limit` bytes of frames at most."""

    def __init__(self, limit: int) -> None:
        self.open: dict[str | None, Lane] = {}
        self._bytes_left, self._has_room = limit, asyncio.Event()
        self._upstream_names_lanes = self._upstream_ended = False

    def addressed(self, name: str | None) -> Lane | None:
        """Return the open lane that a frame from the upstream is for, given the name in it."""
        self._upstream_names_lanes |= name is not None
        if name in self.open or self._upstream_names_lanes:
            return self.open.get(name)
        # A gateway that knows nothing of lanes answers the turns in order.
        return next((lane for lane in self.open.values() if lane.awaits_upstream), None)

    async def put(self, lane: Lane, frame: Frame) -> None:
        """Queue a frame, and then wait until there is room for another."""
        lane.frames.append(frame)
        lane.arrived.set()
        self._bytes_left -= _size(frame)
        while self._bytes_left < 0:
            self._has_room.clear()
            await self._has_room.wait()

    async def take(self, lane: Lane) -> Frame | None:
        """Return the lane's next frame, or None if the upstream will send no more."""
        while not lane.frames:
            if self._upstream_ended:
                return None
            lane.arrived.clear()
            await lane.arrived.wait()
        frame = lane.frames.popleft()
        self._bytes_left += _size(frame)
        self._has_room.set()
        return frame

    def end(self) -> None:
        """Note that the upstream will send no more."""
        self._upstream_ended = True
        for lane in self.open.values():
            lane.arrived.set()


def _size(frame: Frame) -> int:
    return len(frame.text or frame.base64 or "") + 100  # an empty frame takes memory too
