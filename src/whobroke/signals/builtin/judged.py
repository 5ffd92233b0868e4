"""Declares the signal for answers that differ from those of a reference model.

`judging/second_opinion.py` asks that model.
"""

from whobroke.model.own_signals import SECOND_OPINION
from whobroke.signals.declaration import signal
from whobroke.signals.own import JUDGED, verdicts_of

# The reference model gets the agent's own input, so a bad input is no excuse.
signal(SECOND_OPINION, on="run", label="answers that differ from the reference model's", worse="higher", **JUDGED)(
    verdicts_of(SECOND_OPINION)
)
