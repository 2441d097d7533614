PYTHON ?= python3

.PHONY: demo test lint integration

demo: .venv-demo/ready
	mkdir -p demo && cd demo && ../.venv-demo/bin/python ../examples/demo.py

test: .venv-test/ready
	.venv-test/bin/pytest -n auto

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

integration: .venv-integration/ready
	.venv-integration/bin/pytest -n auto tests/integration

# Each target has a virtual environment of its own, with the extra of the same name.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable ".[$*]"
	touch $@
