import re
import subprocess
import sys
import time

import pytest

from tests.manual import ROOT, block
from tests.spans import T0, agent, line
from whobroke.contracts import verify_sender
from whobroke.model.findings import CATALOGUE
from whobroke.model.settings import load_settings


@pytest.mark.parametrize("page", ["commands.md", "built-in-signals.md"])
def test_a_generated_page_is_current(page):
    """In a new process, which has no signal that another test has declared."""
    made = subprocess.run([sys.executable, "-m", "tests.reference", page], cwd=ROOT, capture_output=True, check=True)
    assert (ROOT / "docs" / page).read_bytes() == made.stdout, "Run `make docs`."


def test_the_site_and_the_contents_list_every_page():
    pages = {each.name for each in ROOT.glob("docs/*.md")} - {"README.md"}
    for listing in ("mkdocs.yml", "docs/README.md"):
        assert set(re.findall(r"[a-z-]+\.md", (ROOT / listing).read_text(encoding="utf-8"))) == pages


@pytest.mark.parametrize(
    ("page", "number"),
    [
        ("docs/thresholds.md", 1),
        ("docs/your-signals.md", 1),
        ("docs/your-signals.md", 2),
        *(
            (f"docs/{name}.md", 0)
            for name in (
                "settings",
                "rules",
                "alerts",
                "store",
                "privacy",
                "evals",
                "fixes",
                "findings",
                "explain",
                "cluster",
                "pull",
            )
        ),
    ],
)
def test_the_example_settings_load(tmp_path, page, number):
    (path := tmp_path / "whobroke.toml").write_text("")
    defaults = load_settings(path)
    path.write_text(block(page, "toml", number))
    assert load_settings(path) != defaults


def test_the_recording_example_gives_its_run(whobroke):
    app = subprocess.run([sys.executable, "-c", block("docs/recording.md", "python")], capture_output=True, check=True)
    (run,) = whobroke("runs", "-", "--json", stdin=app.stdout).json["runs"]
    assert (run["agents"], run["labels"], len(run["scores"])) == (["support", "writer"], {"region": "eu"}, 2)


@pytest.mark.parametrize("page", ["docs/guards.md", "docs/fallbacks.md"])
def test_the_guards_examples_print_what_they_say(page):
    done = subprocess.run(
        [sys.executable, "-c", code := block(page, "python")], capture_output=True, check=True, text=True
    )
    assert f"# {done.stdout}" in code


def test_the_example_suite_passes_also_from_pytest(whobroke, tmp_path):
    (tmp_path / "suite.py").write_text(block("docs/evals.md", "python"))
    report = whobroke("eval", "run", "suite.py", "--json").json
    assert (report["passed"], report["components"][0]["in_place"]["value"], report["warnings"]) == (6, 1, [])
    tests = "import pytest\nfrom suite import suite\n" + block("docs/evals.md", "python", 2)
    (tmp_path / "test_it.py").write_text(tests)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-k", "not last"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3 passed" in done.stdout


def test_the_example_contract_names_what_breaks_it(tmp_path):
    (tmp_path / "one.json").write_text(block("docs/contracts.md", "json"))
    good = {"constraints": ["a"], "checked": True, "evidence": [{"as_of": "May"}]}
    verify_sender("assembly", lambda _: good, inputs=range(50), contracts=tmp_path)
    with pytest.raises(AssertionError, match=r"eligibility: evidence\[\]\.as_of: expected present"):
        verify_sender("assembly", lambda _: good | {"evidence": [{}]}, inputs=range(50), contracts=tmp_path)


def test_the_runbook_has_every_finding_with_its_control():
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    assert [kind for kind, entry in CATALOGUE.items() if f"| `{kind}` | {entry.control} |" not in page] == []


def test_the_example_signal_is_measured(whobroke, tmp_path):
    (tmp_path / "signals.py").write_text(block("docs/your-signals.md", "python"))
    rule = '[rules.loud]\nmetric = "agent:*/shouting"\nabove = 0.5\n'
    (tmp_path / "whobroke.toml").write_text(block("docs/your-signals.md", "toml") + rule)
    now = time.time() - T0
    whobroke("import", "-", stdin=line([agent(1, 0, "writer", now - 9, now - 8, "Why?", "BECAUSE")]).encode())
    assert "Rule loud" in whobroke("check").stdout


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = [
        (page.name, path, anchor)
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
        if not (target := page.parent / path if path else page).exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
