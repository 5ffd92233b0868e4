"""Checks a run's hand-offs against contracts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from whobroke.contracts.contract import Contract, Outcome, Requirement
from whobroke.model.run import Handoff, Run, Turn
from whobroke.model.text import same_name

_RARELY_EMPTY = 0.1


class Delivery(NamedTuple):
    run: Run
    handoff: Handoff

    @property
    def sender(self) -> Turn:
        return self.run.turns[self.handoff.sender]

    @property
    def consumer(self) -> Turn:
        return self.run.turns[self.handoff.receiver]

    def falls_under(self, contract: Contract) -> bool:
        terms = contract.terms
        between = same_name(terms.sender, self.sender.agent) and same_name(terms.consumer, self.consumer.agent)
        return between and terms.workflow in (None, self.run.workflow, self.run.workflow_key)

    def charged(self, contract: Contract, rule: Requirement) -> str:
        """Who broke the rule: the first whose own output did, and else the one who handed it over."""
        for agent in (each for each in contract.senders_of(rule.path) if not same_name(each, self.sender.agent)):
            earlier = (self.run.turns[index] for index in range(self.handoff.receiver - 1, -1, -1))
            turn = next((each for each in earlier if each.agent == agent), None)
            if turn and (turn.output is None or rule in contract.check(turn.output).broken):
                return agent
        return self.sender.agent


def deliveries(run: Run) -> Iterator[Delivery]:
    """Those whose payload was recorded. What a sender gave as it failed is a failure, and no broken contract."""
    for handoff in run.handoffs:
        delivery = Delivery(run, handoff)
        failed = delivery.sender.error and handoff.kind != "delegate"
        if handoff.payload is not None and not failed and delivery.sender.agent != delivery.consumer.agent:
            yield delivery


def checked(run: Run, contracts: Sequence[Contract]) -> Iterator[tuple[Delivery, Contract, Outcome]]:
    for delivery in deliveries(run):
        for contract in filter(delivery.falls_under, contracts):
            yield delivery, contract, contract.check(delivery.handoff.payload)


def fidelity(run: Run, contracts: Sequence[Contract]) -> dict[tuple[str, str], bool]:
    """By sender and consumer: whether every payload kept the rules that nearly all must keep."""
    kept: dict[tuple[str, str], bool] = {}
    for delivery, contract, outcome in checked(run, contracts):
        strict = (rule for rule in outcome.broken if not rule.is_fill or rule.tolerance <= _RARELY_EMPTY + 1e-9)
        blamed = {delivery.charged(contract, rule) for rule in strict}
        for sender in (each for each in contract.senders if each != contract.terms.consumer):
            key = delivery.sender.agent if sender == contract.terms.sender else sender, delivery.consumer.agent
            kept[key] = kept.get(key, True) and key[0] not in blamed
    return kept
