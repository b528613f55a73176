"""The streaming state of one MCLNN stream, which stays in GPU memory between hops."""

import weakref
from collections import deque
from collections.abc import Callable


class DeviceState:
    """A handle that an engine updates in place. It has no memory until its first run, which starts from zeros."""

    def __init__(self) -> None:
        self.address: int | None = None


class StatePool:
    """Reuses the memory of garbage-collected states, so a long-running process allocates only for its peak count."""

    def __init__(self, allocate: Callable[[], int]) -> None:
        self._allocate = allocate
        self._free_addresses: deque[int] = deque()  # finalisers append to it from any thread

    def assign_memory(self, state: DeviceState) -> int:
        """The memory is not initialised."""
        state.address = self._free_addresses.pop() if self._free_addresses else self._allocate()
        weakref.finalize(state, self._free_addresses.append, state.address)
        return state.address
