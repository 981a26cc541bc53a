"""The error for what a client may not have."""

from signrt.runtime.errors import SignrtError


class Refusal(SignrtError):
    """Something that the server will not do for a client.

    Args:
        reason: One word, for programs and metrics.
        status: The HTTP status, if the client came over HTTP.
        message: A sentence for people.
    """

    def __init__(self, reason: str, status: int, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.status = status
