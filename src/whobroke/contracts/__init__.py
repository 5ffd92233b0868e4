"""What consumers need of a hand-off. What is named here is public: see docs/contracts.md."""

from whobroke.contracts.reads import reading
from whobroke.contracts.sender import verify_sender

__all__ = ["reading", "verify_sender"]
