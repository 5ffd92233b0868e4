"""Writes JUnit XML, with the gate as one test and each case as another."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from whobroke.evals.comparison import EvalComparison
from whobroke.evals.gate import Gate
from whobroke.evals.results import Results, Trial
from whobroke.ingest.privacy import outgoing
from whobroke.model.text import printable


class Test(NamedTuple):
    name: str
    state: str = ""
    """failure or skipped, or empty for a pass."""
    message: str = ""
    seconds: float = 0.0


def _gate(gate: Gate, lines: Iterable[str]) -> Test:
    return Test("gate", "" if gate.passed else "failure", " ".join(lines))


def of_results(results: Results, gate: Gate | None, lines: Iterable[str]) -> bytes:
    by_case: defaultdict[str, list[Trial]] = defaultdict(list, {case: [] for case in results.header.cases})
    for trial in results.of():
        by_case[trial.case].append(trial)
    tests = [_gate(gate, lines)] if gate else []
    for case, trials in by_case.items():
        state, message = ("", "") if trials else ("skipped", "not run")
        for passed, name, words in ((None, "skipped", "not scored"), (False, "failure", "failed")):
            if found := [trial for trial in trials if trial.passed is passed]:
                state, message = name, f"{len(found)} of {len(trials)} {words}: {found[0].reason}"
        tests.append(Test(f"case {case}", state, message, sum(trial.seconds for trial in trials)))
    return _document(results.header.suite, tests)


def of_comparison(name: str, found: EvalComparison, lines: Iterable[str]) -> bytes:
    """Single cases move by chance, so only the verdict is a test."""
    test = _gate(found.gate, lines)
    return _document(
        name, [test._replace(state="skipped") if found.verdict == "inconclusive" and not test.state else test]
    )


def _document(name: str, tests: list[Test]) -> bytes:
    states = [test.state for test in tests]
    counts = {"tests": len(tests), "failures": states.count("failure"), "errors": 0, "skipped": states.count("skipped")}
    totals = {key: str(count) for key, count in counts.items()} | {"time": f"{sum(t.seconds for t in tests):.3f}"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=_text(name))
    for test in tests:
        case = ElementTree.SubElement(
            suite, "testcase", name=_text(test.name), classname=_text(name), time=f"{test.seconds:.3f}"
        )
        if test.state:
            ElementTree.SubElement(case, test.state, message=_text(test.message))
        elif test.message:
            ElementTree.SubElement(case, "system-out").text = _text(test.message)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _text(text: str) -> str:
    return printable(outgoing(text)).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
