"""Three simulated agents, each right nine times in ten, and one hand-off that loses a field.

whobroke eval run examples/lossy_handoff.py:lossy
whobroke eval run examples/lossy_handoff.py:intact
"""

import random

from whobroke import agent
from whobroke.evals import Case, Component, Suite, checks


def slips(name, order):
    """Stands in for a model's mistakes. Each agent has its own digit of the order's number, and trips over a 7."""
    return order["id"][{"reader": -1, "pricer": -2, "writer": -3}[name]] == "7"


@agent
def reader(order):
    items = order["items"][:-1] if slips("reader", order) else order["items"]
    return {"id": order["id"], "items": items, "discount": order["discount"]}


@agent
def pricer(order):
    total = sum(order["items"]) - order.get("discount", 0)
    return {"id": order["id"], "total": total + 1000 * slips("pricer", order)}


@agent
def writer(quote):
    return f"Please pay {quote['total']} {'dollars' if slips('writer', quote) else 'euros'}."


def over_the_queue(message):
    """The fault: a message has room for so much, and a long order pushes the last field out."""
    return message if len(message["items"]) <= 7 else {"id": message["id"], "items": message["items"]}


def orders(name, count):
    rng = random.Random(name)
    for number in range(count):
        items = [rng.randrange(20, 90) for _ in range(rng.randrange(2, 10))]
        yield {"id": f"{name}-{number:03}", "items": items, "discount": rng.randrange(5, 15)}


def due(order):
    return sum(order["items"]) - order["discount"]


def keeps_the_order(input, output):
    return output == input


def adds_up(input, output):
    return output["total"] == sum(input["items"]) - input.get("discount", 0)


def states_the_total(input, output):
    return f"{input['total']} euros" in output


components = [
    Component("reader", target=reader, cases=[Case(each) for each in orders("r", 1000)], checks=[keeps_the_order]),
    Component("pricer", target=pricer, cases=[Case(each) for each in orders("p", 1000)], checks=[adds_up]),
    Component(
        "writer",
        target=writer,
        cases=[Case({"id": each["id"], "total": due(each)}) for each in orders("w", 1000)],
        checks=[states_the_total],
    ),
]
cases = [Case(each, f"Please pay {due(each)} euros.", id=each["id"]) for each in orders("order", 1000)]

lossy = Suite(
    "lossy",
    target=lambda order: writer(pricer(over_the_queue(reader(order)))),
    cases=cases,
    checks=[checks.exact()],
    components=components,
)
intact = Suite(
    "intact",
    target=lambda order: writer(pricer(reader(order))),
    cases=cases,
    checks=[checks.exact()],
    components=components,
)
