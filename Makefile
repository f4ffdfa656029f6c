PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
CONSTRAINTS := --constraint constraints.txt --build-constraint constraints.txt
# The shell reads SOURCE and OUT from the environment, so a path may hold spaces or quotes.
export SOURCE OUT

.PHONY: audit lab example test test-unit test-real bench update-constraints

audit: .venv/.installed
	@$(BIN)/cronloop audit $${OUT:+--out "$$OUT"} $${SOURCE:+-- "$$SOURCE"}

lab: .venv/.installed
	@$(BIN)/cronloop lab $${SOURCE:+-- "$$SOURCE"}

example: .venv/.installed
	JUPYTER_PREFER_ENV_PATH=1 $(BIN)/jupyter nbconvert notebooks/00_aug2_worked_example.ipynb --to notebook --execute \
		--ExecutePreprocessor.record_timing=False --output-dir reports/example

test: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST)

test-unit: .venv/.installed-test
	$(PYTEST) tests/unit

# These drive whichever of hermes, openclaw and Debian's cron are on the PATH, with no network but loopback.
test-real: .venv/.installed-test
	unshare --net $$([ $$(id -u) = 0 ] || echo --map-root-user) sh -c 'ip link set lo up && $(BIN)/pytest -m real'

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks.drift
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.staggering
	$(BIN)/python -m benchmarks.explorer
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.tables

# Resolves the latest releases in a temporary environment. The next target that uses .venv installs them.
update-constraints:
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; \
	$(PYTHON) -m venv "$$directory"; \
	"$$directory/bin/python" $(PIP_INSTALL) --no-compile --editable ".[test,bench]"; \
	versions=$$("$$directory/bin/python" -m pip freeze --exclude-editable); \
	header=$$(grep '^#' constraints.txt); \
	printf '%s\n' "$$header" "$$versions" > constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) $(CONSTRAINTS) --editable .
	$(BIN)/python -m compileall -q cronloop
	@touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/python $(PIP_INSTALL) $(CONSTRAINTS) --editable ".[$*]"
	@touch $@
