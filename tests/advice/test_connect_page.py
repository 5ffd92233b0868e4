"""What the connect page prints, taken from the real page and run against the service that printed it."""

import html
import re
import shlex
import subprocess
import sys

from tests.advice import apps
from tests.advice.running import Bench
from tests.servers import eventually
from whobroke.report.recipes import CONNECTING, EXPORTER


def snippets(page):
    blocks = re.findall(r"<pre[^>]*>(.*?)</pre>", page, re.DOTALL)
    return [html.unescape(re.sub(r"<[^>]+>", "", block)).splitlines() for block in blocks]


def test_following_the_page_delivers_a_run_and_nothing_on_it_is_untested(serve, whobroke, tmp_path):
    service = serve(env={"WHOBROKE_TOKEN": "the-token"})
    variables, *recipes, (importing, demo) = snippets(service.http.get("/connect").text)
    tested = [line for lines in (EXPORTER, *CONNECTING.values()) for line in lines]
    assert sorted(line for lines in recipes for line in lines) == sorted(tested)

    (folder := tmp_path / "app").mkdir()
    bench, app = Bench(folder), apps.NO_FRAMEWORK.with_code(agent=apps.code_of(CONNECTING["No framework"]))
    try:
        bench.run(app, [*EXPORTER, *(line.replace("YOUR_TOKEN", "the-token") for line in variables)])
        (sent,) = bench.run(app)
    finally:
        bench.backend.close()
    eventually(lambda: service.get("stats")["runs"] == 1, 30)
    (run,) = whobroke("runs", "--json").json["runs"]
    assert (run["workflow"], run["llm_calls"]) == ("my-app/researcher", 1)

    (folder / sent).rename(tmp_path / "traces")
    assert whobroke(*shlex.split(importing, comments=True)[1:]).returncode == 0
    eventually(lambda: service.get("stats")["runs"] == 2)

    # The demo takes long and has tests of its own. Here its options are parsed, with --help to stop it after that.
    words = shlex.split(demo, comments=True)
    assert subprocess.run([sys.executable, "-m", *words, "--help"], capture_output=True).returncode == 0
