"""Defines the settings for the user's own signals, and for the models that judge runs."""

from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct, structs

from whobroke.model.text import short_id

Text = Annotated[str, Meta(min_length=1, max_length=2000)]
SignalName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,59}$")]
Category = Annotated[str, Meta(pattern=r"^\w(?:[\w -]{0,38}\w)?$")]
SECOND_OPINION: Final = "reference_mismatch"
"""The name of the score, and of the signal, that says whether an answer differs from the reference model's."""
SUITE_PREFIX: Final = "passes_"
"""Before a check's name, it names the score that the check gives."""


class JudgeSettings(Struct, frozen=True):
    """A model that is asked about runs, and the most that it may be used in a day (UTC)."""

    model: Text
    base_url: Annotated[str, Meta(pattern=r"^https?://")] | None = None
    api_key_env: str | None = None
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 60.0
    max_tokens: Annotated[int, Meta(ge=16, le=10**6)] = 4096
    """Of one answer, with any thinking."""
    max_calls_per_day: Annotated[int, Meta(ge=1, le=10**9)] = 1000
    max_usd_per_day: Annotated[float, Meta(gt=0, le=1e9)] | None = None


class OwnSignal(Struct, frozen=True, omit_defaults=True):
    """One entry under [signals]: a Python file, a pattern, a question for the judge, or a ready question's name."""

    file: Text | None = None
    pattern: Text | None = None
    question: Text | None = None
    ready: Literal["supported", "task_done", "user_frustrated"] | None = None
    on: Literal["agent", "run", "request", "tool"] | None = None
    only: Text | None = None
    """The agents or tools that it applies to, as a name with wildcards."""
    bad: Category | list[Category] | None = None
    categories: Annotated[list[Category], Meta(min_length=2, max_length=12)] | None = None
    scale: tuple[Annotated[int, Meta(ge=0)], Annotated[int, Meta(le=10)]] | None = None
    label: Text | None = None
    runs_per_day: Annotated[int, Meta(ge=1, le=10**6)] | None = None

    def __post_init__(self) -> None:
        answers = self.categories or (["low", "high"] if self.scale else ["yes", "no"])
        problems = {
            "a signal needs exactly one of 'file', 'pattern', 'question' and 'ready'": sum(
                map(bool, (self.file, self.pattern, self.question, self.ready))
            )
            != 1,
            "'file' stands alone, since the functions in it declare the rest": self.file
            and any(structs.astuple(self)[1:]),
            "'categories' and 'scale' go with 'question', one at a time": (self.categories or self.scale)
            and (not self.question or (self.categories and self.scale)),
            "'scale' goes from a lower whole number to a higher one, as in [1, 5]": self.scale
            and self.scale[0] >= self.scale[1],
            "'runs_per_day' goes with a question, since a pattern is tried on every run": self.runs_per_day
            and self.pattern,
            "a question is asked about an 'agent' or about the 'run'": not self.pattern
            and self.on in ("request", "tool"),
            "'only' goes with on = 'agent' or on = 'tool'": self.only and self.on in ("run", "request"),
            f"'bad' must say which answer is the bad one: {' or '.join(map(repr, answers))}": (
                (self.question or self.bad) and not set() < set(self.bad_answers) < set(map(str.lower, answers))
            ),
        }
        for problem, present in problems.items():
            if present:
                raise ValueError(problem)

    @property
    def bad_answers(self) -> list[str]:
        return [each.lower() for each in ([self.bad] if isinstance(self.bad, str) else self.bad or ())]

    @property
    def choices(self) -> list[str]:
        """What the judge may answer."""
        numbers = range(self.scale[0], self.scale[1] + 1) if self.scale else ("yes", "no")
        return [str(each).lower() for each in self.categories or numbers]

    def as_score(self, answer: str) -> tuple[float | None, str | None]:
        """The value and the label under which one of the `choices` is kept."""
        return (
            (None, answer)
            if self.categories
            else (float(answer), None)
            if self.scale
            else (float(answer == "yes"), answer)
        )

    @property
    def in_full(self) -> "OwnSignal":
        """With a ready question spelt out, and with `on` filled in."""
        if self.file:
            return self
        given = {name: value for name, value in structs.asdict(self).items() if value and name != "ready"}
        usual: dict[str, Any] = structs.asdict(READY[self.ready]) if self.ready else {}
        usual |= {"on": "agent"} if self.only or not usual else {}
        return OwnSignal(**usual | given)

    def judge_id(self, judge: JudgeSettings | None) -> str:
        """A verdict counts only for the question and the model that gave it."""
        return "j" + short_id(self.in_full.question, self.choices, judge and judge.model)


READY: Final = {
    "supported": OwnSignal(
        question=(
            "Is every statement of fact in the output supported by the input, the earlier turns or the tools' results? "
            "Answer yes if the output states no facts."
        ),
        bad="no",
        on="agent",
        label="outputs that their sources support",
    ),
    "task_done": OwnSignal(
        question=(
            "Was the request carried out, or answered, in full? An action counts only if a tool's result confirms it. "
            "Answer yes if the output asks for something that is really needed to go on."
        ),
        bad="no",
        on="run",
        label="tasks that were done",
    ),
    "user_frustrated": OwnSignal(
        question=(
            "Does the input show that the user is frustrated with the answers so far? "
            "Being unhappy about something else, such as the problem that they came with, does not count."
        ),
        bad="yes",
        on="run",
        label="frustrated users",
    ),
}
