"""An app that uses each part of whobroke that the light install promises. It prints "done" if they all work."""

import dataclasses
import re
import tempfile
from decimal import Decimal
from pathlib import Path

from whobroke import agent, score, tool
from whobroke.contracts import reading, verify_sender
from whobroke.guard import Guard, Refused, cached_on_timeout, disclaim_empty, retry_on_schema


@dataclasses.dataclass
class Brief:
    order: int


def refusal(action):
    try:
        action()
    except Refused as refused:
        return refused.reason
    return None


@agent("billing")
def billing(brief):
    score("paid", tool("pay")(bool)(reading(brief)["order"]))


def main(folder):
    page = (Path(__file__).parents[1] / "docs/contracts.md").read_text(encoding="utf-8")
    (folder / "contract.json").write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    good = {"constraints": ["a"], "checked": True, "evidence": [{"as_of": "May"}]}
    verify_sender("assembly", lambda _: good, inputs=range(50), contracts=folder)

    (settings := folder / "whobroke.toml").write_text("[guard]\nbudget_usd = 0.5")
    guard = Guard.from_settings(settings, leases=folder / "leases.db", schemas={("boss", "billing"): Brief})
    with guard.run() as run:
        billing({"order": 7})
        run.write("order:7", agent="billing")
        run.board.write("note", "Paid.", agent="billing")
        run.charge({"model": "gpt-6-luna", "usage": {"prompt_tokens": 10_000, "completion_tokens": 1000}})
        assert run.spent_usd == Decimal("0.0015")
        assert refusal(lambda: run.handoff("boss", "billing", {"order": "seven"})) == "bad_handoff"
    with Guard(contracts=folder).run() as run:
        assert refusal(lambda: run.handoff("assembly", "eligibility", {})) == "bad_handoff"

    assert disclaim_empty()(list)().degraded
    assert cached_on_timeout(5)(lambda: "fresh")().value == "fresh"
    assert retry_on_schema(Brief, example=Brief(1))(lambda prompt: '{"order": 7}')("Go.").value == Brief(7)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
    print("done")
