PYTHON ?= python3
# More workers than cores, since tests spend part of their time waiting for processes and servers.
WORKERS ?= $(shell echo $$(($$(getconf _NPROCESSORS_ONLN) * 3 / 2)))

.PHONY: demo test docs transcripts pictures lint integration oldest newest bench faults
.PHONY: oldest-tensorboard oldest-libraries oldest-typer

demo: .venv-demo/ready
	mkdir -p demo && cd demo && ../.venv-demo/bin/python ../examples/demo.py

test: .venv-test/ready
	.venv-test/bin/pytest -n $(WORKERS)

# The site is build/site. The pages keep their places, so that their links also work in the repository.
docs: .venv-docs/ready
	.venv-docs/bin/python -m tools.reference
	rm -rf build/pages && mkdir -p build/pages
	cp -R README.md CHANGELOG.md docs examples build/pages
	.venv-docs/bin/mkdocs build

transcripts: .venv-integration/ready
	TEST_REWRITE_DOCS=1 .venv-integration/bin/pytest -k in_the_manual tests/project tests/integration

pictures: .venv-integration/ready
	.venv-integration/bin/python -m tools.pictures

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports
	npx --yes @biomejs/biome@2.3.11 ci --error-on-warnings

integration: .venv-integration/ready
	.venv-integration/bin/pytest -n $(WORKERS) tests/integration

oldest: oldest-tensorboard oldest-libraries oldest-typer

oldest-tensorboard: .venv-old-tensorboard/ready
	.venv-old-tensorboard/bin/python -m pytest -n $(WORKERS) \
		tests/integration/test_board_in_browser.py \
		$(patsubst %,tests/board/test_%.py,averages board hparams links) \
		-k "not (jupyterhub or terminal or killed_owner)"

oldest-libraries: .venv-old-libraries/ready
	.venv-old-libraries/bin/python -m pytest -n $(WORKERS) @tests/oldest/tests.txt

oldest-typer: .venv-old-typer/ready
	.venv-old-typer/bin/python -m pytest tests/tracking/adapters/test_parsers.py \
		tests/tracking/adapters/test_passing_back.py -k "typer and not typed_flags"

# What runs inside the training process is what a new Python can break.
.venv-newest/ready: PYTHON = $(or $(PYTHON_3_14),python3.14)
newest: .venv-newest/ready
	.venv-newest/bin/pytest -n $(WORKERS) tests/common tests/tracking tests/workspace tests/launch/test_start_run.py

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.peers

faults: .venv-test/ready
	TEST_CAMPAIGN=long .venv-test/bin/pytest tests/faults --timeout 3600 -rP --show-capture stdout

# Each target has a virtual environment of its own, with the extra of the same name.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable ".[$*]"
	touch $@

# Old versions are installed over links to the integration packages, so PyTorch is on disk once.
.venv-old-%/ready: tests/oldest/%.txt .venv-links/ready
	$(PYTHON) -m venv --clear --without-pip $(@D)
	echo "import site; site.addsitedir('$(CURDIR)/.venv-links')" \
		> "$$(echo $(@D)/lib/python*/site-packages)/links.pth"
	cp -R .venv-integration/etc $(@D) # which turns on Jupyter's proxy
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --requirement $<
	touch $@

# TensorFlow cannot run beside the old versions, nor can the model hub and the plugins that need it.
.venv-links/ready: .venv-integration/ready
	rm -rf $(@D) && mkdir $(@D)
	ln -s "$(CURDIR)"/.venv-integration/lib/python*/site-packages/* $(@D)
	rm -f $(@D)/tensorflow* $(@D)/huggingface_hub* $(@D)/kernels* $(@D)/datasets*
	touch $@
