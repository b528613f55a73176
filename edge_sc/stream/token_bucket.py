"""A rate limiter that counts time in hops, so that it is deterministic."""


class TokenBucket:
    """Allows one call per `refill_interval_s` on average, in bursts of up to `capacity`."""

    def __init__(self, capacity: float, refill_interval_s: float, hop_s: float, initial_count: float) -> None:
        self._capacity = capacity
        self._refill_interval_s = refill_interval_s
        self._hop_s = hop_s
        self._token_count = initial_count
        self._updated_hop = 0

    def try_acquire_token(self, hop_index: int) -> bool:
        refilled_count = (hop_index - self._updated_hop) * self._hop_s / self._refill_interval_s
        self._token_count = min(self._capacity, self._token_count + refilled_count)
        self._updated_hop = hop_index
        if self._token_count < 1:
            return False
        self._token_count -= 1
        return True
