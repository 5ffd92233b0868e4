"""The second opinion on real models' answers, laid on a simulated timeline.

python -m benchmarks.second_opinion ANSWERS.jsonl.gz [--pairs 60] [--reference MODEL]

Each line of the file is one model's answer to one question, with `task`, `model`, `input`, `output` and `correct`.
Every model must have answered every question. A server on loopback plays the reference model from its recorded
answers. In each history one agent's model is swapped, in half of them under an unchanged name, and then
`whobroke check --judge` is run.
"""

import argparse
import gzip
import json
import random
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from tests.model_server import ModelServer
from tests.spans import T0, agent, chat, line
from whobroke.stats.intervals import share_in_words

DAYS, BASELINE_DAYS = 20, 10
KINDS = {
    "worse by 10 points or more": lambda loss: loss >= 0.1,
    "worse by 5 to 10 points": lambda loss: 0.05 <= loss < 0.1,
    "harmless (better, or within 1 point)": lambda loss: loss <= 0.01,
}


def read_answers(path):
    answers = defaultdict(dict)
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for row in map(json.loads, file):
            answers[row["model"]][row["task"]] = row
    return answers


@contextmanager
def served(answers, reference):
    """A folder whose settings name a server that plays the reference model, and that server."""
    server, rows = ModelServer(), answers[reference].values()
    by_question = {" ".join(row["input"].split()): row["output"] for row in rows}
    server.read = lambda text: " ".join(text.split())
    server.answer = lambda _, asked: by_question.get(asked, "I have no recording of this.")
    with TemporaryDirectory() as folder:
        Path(folder, "whobroke.toml").write_text(f'[second_opinion]\nmodel = "reference"\nbase_url = "{server.url}"\n')
        yield folder, server
    server.server.shutdown()
    server.server.server_close()


def history(answers, old, new, silent, seed):
    """No question is asked twice. Times and token counts are made up, by the same rule for every model."""
    rng, tasks = random.Random(seed), sorted(answers[old])
    onset = rng.uniform(11, 14)
    days = sorted(rng.uniform(0, DAYS) for _ in tasks)
    for task, day in zip(rng.sample(tasks, len(tasks)), days, strict=True):
        row, trace = answers[new if day >= onset else old][task], f"{rng.getrandbits(128):032x}"
        times = day * 86400, day * 86400 + rng.lognormvariate(1, 0.3)
        call = {
            "gen_ai.request.model": old if silent else row["model"],
            "gen_ai.usage.input_tokens": 700 + len(row["input"]) // 4,
            "gen_ai.usage.output_tokens": 10 + len(row["output"]) // 4,
        }
        yield line(
            [
                agent(1, 0, "assistant", *times, row["input"], row["output"], trace=trace),
                chat(2, 1, *times, call, trace=trace),
            ]
        )


def trial(answers, reference, old, new, seed):
    """Whether the second opinion opened an incident for the swapped agent or its model, and how many calls it took."""
    silent = bool(seed % 2)
    with served(answers, reference) as (folder, server):
        Path(folder, "h.jsonl").write_text("".join(history(answers, old, new, silent, seed)))
        words = ["check", "h.jsonl", "--judge", "--baseline-until", str(T0 + BASELINE_DAYS * 86400), "--json"]
        done = subprocess.run([sys.executable, "-m", "whobroke", *words], cwd=folder, capture_output=True, check=False)
    causes = [
        each["causes"][0]
        for each in json.loads(done.stdout or sys.exit(done.stderr.decode()))["incidents"]
        if any(row["breached"] and row["metric"].endswith("/reference_mismatch") for row in each["evidence"])
    ]
    print(
        old,
        "->",
        new,
        "silent" * silent,
        [(c["component"], c["confidence"]) for c in causes],
        len(server.requests),
        flush=True,
    )
    return silent, any(each["component"] in ("assistant", old, new) for each in causes), len(server.requests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=Path)
    parser.add_argument("--reference", default="gpt-4o-2024-08-06")
    parser.add_argument("--pairs", type=int, default=60, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--command", help="run only this, in a folder whose settings name the reference model")
    given = parser.parse_args()
    answers, lines = read_answers(given.answers), []
    if given.command:
        with served(answers, given.reference) as (folder, server):
            subprocess.run(shlex.split(given.command), cwd=folder, check=False)
        return print(f"{len(server.requests)} calls")
    right = {model: fmean(row["correct"] for row in rows.values()) for model, rows in answers.items()}
    for kind, fits in KINDS.items():
        pairs = [
            (a, b) for a, b in permutations(sorted(right.keys() - {given.reference}), 2) if fits(right[a] - right[b])
        ]
        pairs = random.Random(given.seed).sample(pairs, min(given.pairs, len(pairs)))
        with ThreadPoolExecutor(given.workers) as pool:
            found = list(
                pool.map(
                    lambda each: trial(answers, given.reference, *each[1], each[0]), enumerate(pairs, 1000 * given.seed)
                )
            )
        rates = [[named for silent, named, _ in found if silent == side] for side in (False, True)]
        visible, silent = (share_in_words(sum(each), len(each), "swap") for each in rates)
        calls = [count for _, _, count in found]
        lines.append(
            f"{kind}: named in {visible} in plain view, and {silent} under the old name; "
            f"a median of {median(calls):.0f} calls, and at most {max(calls)}"
        )
    return print("\n".join(lines))


if __name__ == "__main__":
    main()
