PYTHON ?= $(shell command -v python3.11 >/dev/null && python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PEERS := adk chat crewai frameworks mlflow phoenix sdks vercel
# These start the service, a browser or other frameworks, or judge weeks of simulated runs.
SLOW := advice batch cli engine improve live pages server sources evals/test_layers.py guard/test_in_the_loop.py

.PHONY: demo test test-quick test-peers test-cluster browser lint bench docs site

demo: .venv/.installed
	$(BIN)/whobroke demo
	@echo "To run these, first: . $(BIN)/activate"

test: .venv/.developing
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-quick: .venv/.developing
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(SLOW:%=--ignore tests/%)

test-peers: .venv/.developing $(PEERS:%=.peers/%/.installed)
	$(BIN)/pytest tests/peers --ignore tests/peers/test_bucket.py

test-cluster: .venv/.developing .peers/s3/.installed
	$(BIN)/pytest tests/peers/test_bucket.py

browser: .venv/.developing
	$(BIN)/playwright install chromium

lint: .venv/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.developing .peers/mlflow/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks.side_by_side
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.service
	$(BIN)/python -m benchmarks.pages
	$(BIN)/python -m benchmarks.million
	$(BIN)/python -m benchmarks.guards

docs: .venv/.developing
	for page in commands.md built-in-signals.md; do $(BIN)/python -m tests.reference $$page > docs/$$page; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.developing: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[all,dev]'
	@touch $@ .venv/.installed

.peers/s3/.installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.peers/s3 --channel conda-forge seaweedfs=4.18
	@touch $@

.peers/vercel/.installed: tests/peers/vercel.json
	mkdir -p $(@D)
	cp $< $(@D)/package.json
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error
	@touch $@

# Each peer is large, and has pins of its own.
.peers/%/.installed: tests/peers/%.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

site: .venv/.developing
	$(BIN)/pip install --quiet "mkdocs>=1.6,<2"
	$(BIN)/mkdocs build
