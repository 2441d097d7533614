PYTHON ?= python3
# More workers than cores, since tests spend part of their time waiting for processes and servers.
WORKERS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) * 3 / 2)))

.PHONY: demo test lint integration oldest newest bench faults

demo: .venv-demo/ready
	mkdir -p demo && cd demo && ../.venv-demo/bin/python ../examples/demo.py

test: .venv-test/ready
	.venv-test/bin/pytest -n $(WORKERS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports
	npx --yes @biomejs/biome@2.3.11 ci --error-on-warnings

integration: .venv-integration/ready
	.venv-integration/bin/pytest -n $(WORKERS) tests/integration

oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -n $(WORKERS) tests/integration/test_board_in_browser.py \
		$(patsubst %,tests/board/test_%.py,averages board hparams links)

# What runs inside the training process is what a new Python can break.
.venv-newest/ready: PYTHON = $(or $(PYTHON_3_14),python3.14)
newest: .venv-newest/ready
	.venv-newest/bin/pytest -n $(WORKERS) tests/record tests/isolation tests/launch/test_start_run.py

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.peers

faults: .venv-test/ready
	TEST_CAMPAIGN=long .venv-test/bin/pytest tests/faults --timeout 3600 -rP --show-capture stdout

# Each target has a virtual environment of its own, with the extra of the same name.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable ".[$*]"
	touch $@
