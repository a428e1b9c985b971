"""How many steps to ask of one compiled call."""

CALL_SECONDS = 0.2  # signals and the display wait for a call to end


class CallLength:
    """Keeps a call to about `CALL_SECONDS`.

    Results never depend on a call's length, so this may go by the clock.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self.steps = 1

    def update(self, steps: int, seconds: float) -> None:
        """Choose the next length from the time that a call of `steps` took."""
        self.steps = max(1, min(self.most, int(CALL_SECONDS * steps / max(seconds, 1e-9))))
