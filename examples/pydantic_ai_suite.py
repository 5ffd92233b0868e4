"""A suite for a real Pydantic AI app, with a judge. It needs an OpenAI-compatible server, such as:

transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --device cpu --dtype float32

pip install 'pydantic-ai-slim[openai]' '.[llm]'
whobroke eval run examples/pydantic_ai_suite.py

MODEL and MODEL_URL choose another model and server.
"""

import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from whobroke.evals import Case, Component, Judge, Suite, checks

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
URL = os.environ.get("MODEL_URL", "http://127.0.0.1:8000/v1")

Agent.instrument_all()
model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=URL, api_key="none"))
short = {"extra_body": {"max_tokens": 40}}
researcher = Agent(model, name="researcher", instructions="Answer in one sentence.", model_settings=short)
editor = Agent(model, name="editor", instructions="Repeat the sentence, and add nothing.", model_settings=short)


async def research(question):
    return (await researcher.run(question)).output


async def edit(draft):
    return (await editor.run(draft)).output


async def app(question):
    return await edit(await research(question))


CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Kenya": "Nairobi", "Australia": "Canberra"}
questions = [Case(f"What is the capital of {country}?", city, id=country) for country, city in CAPITALS.items()]
drafts = [Case(f"The capital of {country} is {city}.", city) for country, city in CAPITALS.items()]

suite = Suite(
    "capitals",
    target=app,
    cases=questions,
    checks=[
        checks.pattern(),
        checks.route("researcher", "editor", exact=True),
        checks.budget(steps=4, tokens=400),
        Judge("The output is one plain sentence.", model=MODEL, base_url=URL, options={"max_tokens": 120}),
    ],
    components=[
        Component("researcher", target=research, cases=questions, checks=[checks.pattern()]),
        Component("editor", target=edit, cases=drafts, checks=[checks.pattern()]),
    ],
    concurrency=1,
)
