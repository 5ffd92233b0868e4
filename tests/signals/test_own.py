"""Signals of the user's own, from the settings to the values of one run."""

import pytest

from tests.scripts import Does, Use, spans_of
from tests.spans import one_run
from whobroke.measure.record import record_of
from whobroke.model.errors import InputError
from whobroke.model.run import Score
from whobroke.model.settings import Settings, load_settings
from whobroke.signals.metric import Metric
from whobroke.signals.own import install

JUDGE = '[judge]\nmodel = "openai:m"\n'
FILE = """
from whobroke import signal

@signal("mine", {traits})
def mine(turn){returns}:
    return {value} if turn.agent == "clerk" else None
"""


@pytest.fixture
def values(tmp_path):
    def measure(table, verdict=None, **code):
        (tmp_path / "mine.py").write_text(FILE.format(**{"traits": "", "returns": "", "value": 0} | code))
        (tmp_path / "whobroke.toml").write_text(f"{JUDGE}[signals.mine]\n{table}")
        settings = load_settings(tmp_path / "whobroke.toml")
        turns = Does("clerk", Use("stock", {}, "Out of stock"), says="So SORRY."), Does("mailer", says="Sent.")
        run = one_run(tmp_path, spans_of("Get me a human", *turns))
        if verdict:
            own = settings.signals["mine"]
            value, label = own.as_score(verdict)
            run.scores += [
                Score("mine", value, 0, "clerk", label, judge=judge) for judge in (own.judge_id(settings.judge), "old")
            ]
            run.scores.append(Score("mine", 0.5, 0, "clerk", by="ann"))
        found = {Metric(*key): value for key, value in record_of(run, settings).values.items()}
        return {m.name: (value, m.spec.worse) for m, value in found.items() if "mine" in m.name}

    yield measure
    install(Settings())


CATEGORIES = {"agent:clerk/mine": (1, "higher"), "agent:clerk/mine:calm": (0, None), "agent:clerk/mine:rude": (1, None)}


@pytest.mark.parametrize(
    ("table", "more", "expected"),
    [
        ('pattern = "sorry"', {}, {"agent:clerk/mine": (1, "higher"), "agent:mailer/mine": (0, "higher")}),
        ('pattern = "sent"\nonly = "mail*"\nbad = "no"', {}, {"agent:mailer/mine": (1, "lower")}),
        ('pattern = "human"\non = "request"', {}, {"run/mine": (1, "higher")}),
        ('pattern = "out of"\non = "tool"', {}, {"tool:stock@clerk/mine": (1, "higher")}),
        ('question = "Q?"\nbad = "yes"', {"verdict": "yes"}, {"agent:clerk/mine": (1, "higher")}),
        ('ready = "supported"', {"verdict": "no"}, {"agent:clerk/mine": (0, "lower")}),
        ('question = "Q?"\nscale = [1, 5]\nbad = "low"', {"verdict": "4"}, {"agent:clerk/mine": (4, "lower")}),
        ('question = "Q?"\ncategories = ["Calm", "Rude"]\nbad = "Rude"', {"verdict": "rude"}, CATEGORIES),
        ('file = "mine.py"', {"value": 7, "returns": " -> float"}, {"agent:clerk/mine": (7, "higher")}),
        ('file = "mine.py"', {"value": "'rude'", "traits": "categories=['calm', 'rude'], bad=['rude']"}, CATEGORIES),
        ('file = "mine.py"', {"value": 7}, {"run/_crashed:mine": (1, None)}),
    ],
)
def test_values(values, table, more, expected):
    assert values(table, **more) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('question = "Q?"', "which answer is the bad one"),
        ('question = "Q?"\ncategories = ["a", "b"]\nbad = "c"', "'a' or 'b'"),
        ('question = "Q?"\npattern = "p"', "exactly one of"),
        ('pattern = "("', "cannot be read"),
        ('file = "other.py"', "FileNotFoundError"),
        ('pattern = "p"\n[signals.refusal]\npattern = "p"', "has this name already"),
    ],
)
def test_a_signal_that_is_wrong(values, table, message):
    with pytest.raises(InputError, match=message):
        values(table)
