"""Grades one attempt, whether it was run just now or recorded. Code checks go first, and judges last."""

from functools import cached_property
from itertools import product
from typing import Any, Final

from whobroke.evals.calling import call, described
from whobroke.evals.capture import apart_from_trials
from whobroke.evals.cases import Case
from whobroke.evals.checks.base import Attempt, Check, CheckResult, OwnCode
from whobroke.evals.checks.outcome import finding_of
from whobroke.evals.data import ABSENT, as_text, digest, pick, plain, typed
from whobroke.evals.judge import MAX_CHARACTERS, Choice
from whobroke.evals.results import AgentTry, Material, Trial, Verdict, together
from whobroke.evals.steps import bill, shape_of, steps_of
from whobroke.evals.suite import SYMPTOM, Part, Suite
from whobroke.ingest.jsontext import as_number
from whobroke.ingest.privacy import redactor_for
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.text import shorten
from whobroke.pricing import call_cost

NOT_ASKED: Final = "the judge has not been asked"
_KEPT: Final = 400
_BEST_FIRST: Final = (True, False, None)


class Grader:
    def __init__(self, suite: Suite, settings: Settings) -> None:
        self._suite, self._settings, self.prices = suite, settings, settings.prices
        self._judges = {judge.id: judge for _, judge in suite.all_judges()}
        self.redactor = redactor_for(settings.privacy)

    def kept(self, text: str) -> str:
        """For the results file. It is redacted before it is cut, since half a secret matches no pattern."""
        return text and shorten(self.redactor.text(text[: 20 * _KEPT]), _KEPT)

    async def trial(self, part: Part, number: int, attempt: Attempt, error: str | None) -> Trial:
        """Its judges have yet to be asked."""
        case, run = attempt.case, attempt.run
        trial = Trial(case=case.id, trial=number, agent=part.agent, error=error and self.kept(error))
        traced = None
        if run:
            bill(trial, run, self.prices)
            called = [each for each in run.calls if each.kind == "model"]
            trial.run, trial.models = run.id, sorted({each.served_by or each.name for each in called})
            billed = (each for each in called if trial.usd is None and (each.usage or not each.error))
            trial.unpriced = sorted({each.name for each in billed if call_cost(each, self.prices) is None})
            trial.steps = await self._steps(part, case, run)
            traced = next((turn.input for turn in run.turns if turn.agent == part.agent), run.input)
        given = plain(case.input) if traced is None else traced
        trial.shape, trial.size = shape_of(given), 0 if given is None else len(as_text(given))
        labels = {**(run.labels if run else {}), **case.labels}
        trial.labels = {str(name): self.kept(as_text(value)) for name, value in labels.items()}
        if error is None:
            trial.verdicts = await self.verdicts(part, attempt)
            try:
                trial.output = self.kept(as_text(attempt.output))
                trial.confidence = None if part.agent else self._confidence(attempt.output)
            except Exception as problem:  # The user's own objects and function.
                trial.output = trial.output or f"({described(problem)})"[:_KEPT]
        return trial

    async def recorded(self, run: Run, *, judges: bool = True) -> Trial:
        attempt = Attempt(Case(run.input, id=run.id), run.output, run, self._settings, recorded=True)
        trial = await self.trial(self._suite, 0, attempt, (run.error or "error") if run.status == "error" else None)
        for verdict in () if judges else list(trial.for_judges()):
            verdict.material = None
        return trial

    def _confidence(self, output: Any) -> float | None:
        stated = self._suite.confidence
        value = stated(output) if callable(stated) else pick(output, stated) if stated else None
        number = None if value is ABSENT or type(value) is bool else as_number(value)
        return number if number is not None and 0 <= number <= 1 else None

    async def _steps(self, part: Part, case: Case, run: Run) -> list[AgentTry]:
        steps = []
        for step, given, output in steps_of(run, self.prices):
            step.error = step.error and self.kept(step.error)
            if part is self._suite and (component := self._suite.components.get(step.agent)) and not step.error:
                expected = case.expected_of.get(step.agent, self._known[step.agent].get(step.given))
                attempt = Attempt(Case(given, expected, id=case.id), output, run, self._settings, recorded=True)
                step.verdicts = await self.verdicts(component, attempt, layer="outcome")
            steps.append(step)
        return steps

    @cached_property
    def _known(self) -> dict[str, dict[str, Any]]:
        """What each component should give, for the inputs that are among its own cases."""
        return {
            agent: {
                digest(given): case.expected for case in component.cases for given in (case.input, as_text(case.input))
            }
            for agent, component in self._suite.components.items()
        }

    async def verdicts(self, part: Part, attempt: Attempt, layer: str | None = None) -> list[Verdict]:
        verdicts = [
            Verdict(check.name, found.passed, self.kept(found.reason), check.layer, found.at)
            for check in part.checks
            if layer in (None, check.layer) and (found := await self._finding(check, attempt))
        ]
        outcome = [verdict for verdict in verdicts if verdict.layer == "outcome"]
        if part.judges and together(outcome) is not False:
            verdicts += [self._question(judge.name, judge.id, attempt) for judge in part.judges]
        elif not (outcome or attempt.recorded):  # Or the trial would pass on its trajectory alone.
            first = next((check for check in part.checks if check.layer == "outcome"), None)
            if limits := attempt.case.signal_limits:
                lack = f"the trial's spans give no value for {limits[0].metric}; trace the target, or add a check"
                verdicts.append(Verdict(SYMPTOM, None, lack))
            elif first:
                verdicts.append(Verdict(first.name, None, "the case has no expected value"))
        return verdicts

    def _question(self, name: str, judge: str, attempt: Attempt) -> Verdict:
        if attempt.recorded and attempt.output is None:
            return Verdict(name, None, "the trace does not hold the content")
        given, output, expected = (
            None if each is None else self.redactor.text(as_text(each)[: MAX_CHARACTERS + 1])
            for each in (attempt.case.input, attempt.output, attempt.case.expected)
        )
        return Verdict(name, None, NOT_ASKED, material=Material(judge, given, output or "", expected))

    async def _finding(self, check: Check, attempt: Attempt) -> CheckResult | None:
        """A trace holds the number 7 and the text "7" alike, so a function is given either before it fails one."""
        found = await self._tried(check, attempt)
        if attempt.recorded and check.kind == "function" and found and not found.passed:
            given, output = attempt.case.input, attempt.output
            for one, other in product((given, typed(given)), (output, typed(output))):
                if one is not given or other is not output:
                    again = attempt._replace(case=Case(one, attempt.case.expected, id=attempt.case.id), output=other)
                    found = min(
                        found, await self._tried(check, again) or found, key=lambda f: _BEST_FIRST.index(f.passed)
                    )
        return found

    async def _tried(self, check: Check, attempt: Attempt) -> CheckResult | None:
        try:
            found = check.test(attempt)
            if not isinstance(found, OwnCode):
                return found
            with apart_from_trials():
                answer, error = await call(found.call, seconds=self._suite.timeout)
            if error is None:
                return finding_of(answer, found.asserts)
        except Exception as raised:
            error = raised
        if isinstance(error, AssertionError):
            return CheckResult(False, str(error) or "an assertion failed")
        return CheckResult(None, f"the check itself failed: {described(error)}")

    def connect(self) -> None:
        for judge in self._judges.values():
            judge.model.connect()

    async def ask_judges(self, trial: Trial) -> None:
        for verdict in list(trial.for_judges()):
            assert verdict.material
            judge = self._judges[verdict.material.judge]
            with apart_from_trials():  # The client tries three times, and waits in between.
                answer, error = await call(
                    judge.decide, verdict.material, self.prices, seconds=6 * judge.model.timeout + 5
                )
            choice = answer if error is None else Choice(None, described(error))
            verdict.passed = None if choice.answer is None else choice.answer == "pass"
            verdict.reason = self.kept(choice.reason)
            trial.judge_usd, trial.judge_calls = trial.judge_usd + (choice.usd or 0), trial.judge_calls + choice.calls
            if choice.usd is None and judge.model.model not in trial.unpriced:
                trial.unpriced = [*trial.unpriced, judge.model.model]
