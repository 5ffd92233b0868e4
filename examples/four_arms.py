"""A simulated benefits office: `assembly` briefs three agents, and all three fail. Is a stronger model the answer?

python examples/four_arms.py                                    # records both stories
whobroke replay examples/four_arms.py:rewritten rewritten.jsonl # the sender was rewritten
whobroke replay examples/four_arms.py:harder harder.jsonl       # the claims became harder

No agent knows which arm it is in. What it gets right follows from its brief and its model.
"""

import random
from functools import partial

from opentelemetry import trace

from whobroke import agent, score, tool
from whobroke.replay import Experiment

SMALL, STRONG = "gpt-6.2-sol", "gpt-6-astra"
RULES = [f"rule {letter}" for letter in "ABCDEFGHIJKL"]
RECEIVERS = ("eligibility", "document", "correspondence")


def rules_of(claim):
    """The truth. A claim in several schemes falls under more rules."""
    rng = random.Random(claim["id"])
    return rng.sample(RULES, sum(rng.randint(1, 4) for _ in range(claim["schemes"])))


@tool
def look_up_rules(claim):
    return rules_of(claim)


def old_sender(claim):
    return {"claim": claim, "constraints": look_up_rules(claim), "summary": "A claim for benefit."}


def rewritten_sender(claim):
    """It was asked to be brief, so it leaves the list empty and mentions one rule in passing."""
    return {"claim": claim, "constraints": [], "summary": f"A claim for benefit, under {look_up_rules(claim)[0]}."}


def ask(model, name, brief):
    """Stands in for a model. Each rule may slip its mind, more so in a long list. The strong one also reads prose."""
    known = brief["constraints"] + [rule for rule in RULES if rule in brief["summary"] and model == STRONG]
    rng, room = random.Random(f"{name} {brief['claim']['id']}"), {SMALL: 4, STRONG: 12}[model]
    usage = {"gen_ai.usage.input_tokens": 900 + len(str(brief)), "gen_ai.usage.output_tokens": 150 + 20 * len(known)}
    call = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
    with trace.get_tracer(__name__).start_as_current_span(f"chat {model}", attributes=call | usage):
        return [rule for place, rule in enumerate(known) if rng.random() > (0.01 if place < room else 0.6)]


def applies_every_rule(input, output):
    return set(output["applied"]) == set(rules_of(input["claim"]))


def office(claim, sender, model):
    with agent("assembly", input=claim) as sending:
        brief = sender(claim)
        for name in RECEIVERS:
            with agent(name, input=brief) as turn:
                turn.output = {"applied": ask(model, name, brief)}
                score("correct", applies_every_rule(brief, turn.output))
        sending.output = "decided"


def four_arms(name, sender_now):
    return Experiment(
        name,
        arms={
            "as now": partial(office, sender=sender_now, model=SMALL),
            "old sender": partial(office, sender=old_sender, model=SMALL),
            "stronger model": partial(office, sender=sender_now, model=STRONG),
            "both": partial(office, sender=old_sender, model=STRONG),
        },
        receivers={name: [applies_every_rule] for name in RECEIVERS},
    )


def tidied_sender(claim):
    """This rewrite is innocent: it only sorts the rules."""
    brief = old_sender(claim)
    return brief | {"constraints": sorted(brief["constraints"])}


rewritten = four_arms("rewritten", rewritten_sender)
harder = four_arms("harder", tidied_sender)

if __name__ == "__main__":
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter := ConsoleSpanExporter()))
    for story, sender, schemes in (("rewritten", rewritten_sender, 1), ("harder", tidied_sender, 3)):
        with open(f"{story}.jsonl", "w", encoding="utf-8") as exporter.out:
            for number in range(400):
                office({"id": f"{story}-{number}", "schemes": schemes}, sender, SMALL)
        print(f"Wrote 400 simulated runs to {story}.jsonl")
