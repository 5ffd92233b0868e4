"""Says whether contracts hold, and how the fields of each hand-off are used."""

from collections.abc import Sequence

from whobroke.contracts.tally import Verification
from whobroke.contracts.usage import FieldUse, Sent
from whobroke.model.text import listing, plural
from whobroke.report.blocks import Block, Facts, Grid, Headline
from whobroke.report.words import figure


def verification_blocks(found: Verification) -> list[Block]:
    counts = {state: sum(each.state == state for each in found.contracts) for state in ("broken", "holds", "unknown")}
    total = plural(len(found.contracts), "contract")
    if found.broken:
        senders, consumers = (
            [*dict.fromkeys(getattr(b, side) for b in found.broken)] for side in ("sender", "consumer")
        )
        text = f"{counts['broken']} of {total}: "
        text += (
            f"{listing(senders)} {'does' if len(senders) == 1 else 'do'} not give {listing(consumers)} what is needed"
        )
        headline = Headline("BROKEN", text, "bold red")
    elif counts["holds"]:
        headline = Headline("HOLDS", f"{counts['holds']} of {total}, and none is broken", "bold green")
    else:
        headline = Headline("UNKNOWN", f"not enough evidence: too few payloads were seen for the {total}")
    broken = [(f"{b.sender} → {b.consumer}", b.path or "(the payload)", b.expected, b.found) for b in found.broken]
    return [
        headline,
        Grid(["Hand-off", "Path", "Expected", "Actual (likely range)"], broken),
        Facts([("As in", list(dict.fromkeys(each.example for each in found.broken))[:3])]),
        Grid(
            ["Contract", ">Payloads", "State"],
            [(f"{each.sender} → {each.consumer}", f"{each.payloads:,}", each.state) for each in found.contracts],
        ),
    ]


def usage_blocks(boundaries: Sequence[FieldUse]) -> list[Block]:
    def lines(fields: Sequence[Sent] | None) -> list[str]:
        return [] if fields is None else [f"{f.path}: sent in {figure(f.sent)}" for f in fields[:30]] or ["nothing"]

    blocks: list[Block] = []
    for each in boundaries:
        sent = listing([field.path for field in each.sent], 20) or "text, with no fields"
        blocks += [
            Headline(f"{each.sender} → {each.consumer}", f"{plural(each.payloads, 'payload')}; reads are {each.reads}"),
            Facts(
                [
                    ("Sent", [sent] * (each.reads == "unknown")),
                    ("Sent but never read", lines(each.never_read)),
                    ("Read but not sent", lines(each.not_sent)),
                ]
            ),
        ]
    if any(each.reads == "unknown" and each.sent for each in boundaries):
        advice = "List `reads` in the contract, or wrap the payload in `whobroke.contracts.reading`."
        blocks.append(Facts([("To know the reads", [advice])]))
    return blocks or [Headline("UNKNOWN", "No hand-off has a recorded payload. See `whobroke doctor`.")]
