"""For each framework, an app whose agent calls one tool. It is run twice, and the second time the recording answers."""

import re
import site
from pathlib import Path

from tests.advice import apps
from whobroke.evals.recorded import tool_answers
from whobroke.ingest.files import Reading, read_runs
from whobroke.model.settings import Settings
from whobroke.report.recipes import CONNECTING

FORECAST = """
def forecast(city: str, days: int = 1) -> str:
    '''The weather.

    Args:
        city: Where.
        days: For how long.
    '''
    open("called", "a").write("x")
    return f"Rain in {city}"
"""
SUBCLASS = """
from langchain_core.tools import BaseTool
class Forecast(BaseTool):
    name: str = "forecast"
    description: str = "The weather."
    def _run(self, city: str, run_manager=None):
        return forecast(city)
tools = [Forecast()]
"""
APPS = {
    "LangGraph": (apps.LANGGRAPH, "from langchain_core.tools import tool\ntools = [tool(forecast)]"),
    "LangGraph, a function": (apps.LANGGRAPH, "tools = [forecast]"),
    "LangGraph, a subclass": (apps.LANGGRAPH, SUBCLASS),
    "OpenAI Agents": (apps.OPENAI_AGENTS, "from agents import function_tool\ntools = [function_tool(forecast)]"),
    "Pydantic AI": (apps.PYDANTIC_AI, "import pydantic_ai\ntools = [forecast]"),
    "CrewAI": (apps.CREWAI, "from crewai.tools import tool\ntools = [tool(forecast)]"),
    "AutoGen": (apps.AUTOGEN, "import autogen_core.tools\ntools = [forecast]"),
    "Google ADK": (apps.GOOGLE_ADK, "from google.adk.tools import FunctionTool\ntools = [forecast]"),
    "LlamaIndex": (apps.LLAMAINDEX, "import llama_index.core.tools\ntools = [forecast]"),
    "smolagents": (apps.SMOLAGENTS, "from smolagents import tool\ntools = [tool(forecast)]"),
    "Strands": (apps.STRANDS, "from strands import tool\ntools = [tool(forecast)]"),
}
PLAY = """
import sys
own, sys.path = sys.path, sys.path + {packages}
from whobroke.evals.playback import Playback, ToolAnswer, divert_tools
sys.path = own
divert_tools(Playback([{answer!r}], live=["final_answer"]))
"""


def frameworks(in_peers):
    return [name for name, (app, _) in APPS.items() if bool(app.peer) == in_peers]


def check_playback(bench, framework):
    app, tools = APPS[framework]
    text = re.sub(r"(Agent\((?![^\n]*tools=)[^\n]*)\)\n", r"\1, tools=tools)\n", app.text)
    text = text.replace("gpt-6-luna", "gpt-4o-mini").replace("=client,", "=client, reflect_on_tool_use=True,")
    exports = [line for line in CONNECTING[framework.partition(",")[0]] if line.startswith("export ")]

    def answers(more=""):
        made = app._replace(text=text.replace("\nmessages = ", f"{FORECAST}{tools}{more}\nmessages = "))
        runs = read_runs(list(map(Path, bench.run(made, exports))), Settings(), Reading())
        return [each for run in runs for each in tool_answers(run.calls, str) if each.tool == "forecast"]

    (answer,) = answers()
    assert "Rain in Paris" in str(answer.result), answer
    again = answers(PLAY.format(packages=site.getsitepackages(), answer=answer))
    assert again == [answer], (again, answer)
    assert Path(bench.folder, "called").read_text() == "x"
