"""Notices a server that drops part of a request and answers as if it had read it all, as Ollama does."""

_SMALLEST_WINDOW = 1024


class TruncationWatch:
    """Holds one endpoint's own counts of input tokens against the fewest that its requests could have had.

    Some proxies report one made-up count whatever they are sent, so a low count is believed only if it is a usual
    size of window, or if a far smaller request was given another.
    """

    def __init__(self) -> None:
        self._smallest: tuple[int, int] | None = None

    def needs_a_small_request(self, sent: int, counted: int) -> bool:
        has_one = self._smallest is not None and 2 * self._smallest[0] < sent
        return _is_short(sent, counted) and counted % _SMALLEST_WINDOW != 0 and not has_one

    def is_truncated(self, sent: int, counted: int) -> bool:
        if counted:
            self._smallest = min(self._smallest or (sent, counted), (sent, counted))
        varies = self._smallest is not None and self._smallest[1] != counted
        return _is_short(sent, counted) and (varies or counted % _SMALLEST_WINDOW == 0)


def _is_short(sent: int, counted: int) -> bool:
    return _SMALLEST_WINDOW <= counted < 0.95 * sent
