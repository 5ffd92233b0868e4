"""Checks that a hand-off holds what its consumer needs. What is named here is public: see docs/contracts.md."""

from whobroke.contracts.reads import reading
from whobroke.contracts.sender import verify_sender

__all__ = ["reading", "verify_sender"]
