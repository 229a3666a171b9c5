"""A hashed timing wheel with one-second slots, which gives each item back at its own millisecond."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Wheel(Generic[T]):
    def __init__(self) -> None:
        self._slots: dict[int, dict[int, list[T]]] = {}
        self.earliest: int | None = None

    def add(self, at: int, item: T) -> None:
        try:
            self._slots[at // 1000][at].append(item)
        except KeyError:
            self._slots.setdefault(at // 1000, {})[at] = [item]
            if self.earliest is None or at < self.earliest:
                self.earliest = at

    def pop(self, now: int) -> list[T]:
        """The items of the earliest millisecond, if that has come. Call it until it is empty to sweep after a stall."""
        at = self.earliest
        if at is None or at > now:
            return []
        slot = self._slots[at // 1000]
        items = slot.pop(at)
        if not slot:
            del self._slots[at // 1000]
            slot = self._slots[min(self._slots)] if self._slots else slot
        self.earliest = min(slot, default=None)
        return items
