PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
PACKAGES := import site; print(site.getsitepackages()[0])

.PHONY: run test test-slow drills lint docs install

run: .venv/installed  ## Run the demo. ARGS="--steps 200" passes options on.
	@$(BIN)/bert-pipeline run $(ARGS)

test: .venv/installed-dev  ## Run the quick tests. ARGS="tests/corpus" picks some.
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder $(ARGS)

test-slow:  ## Run the other tests: whole runs, Ray, torchrun, the compiler and the browser.
	$(MAKE) test ARGS="-m slow $(ARGS)"

drills: .venv/installed-dev .venv/cluster/installed .venv/wheel/installed  ## Clusters in network namespaces, as root. ARGS="-k slurm" picks some.
	@# The manual's commands name this model, and the drills have no network.
	$(BIN)/python -c 'from bert_core.hub import locate_model; locate_model("google/bert_uncased_L-2_H-128_A-2")'
	unshare --net --mount $(BIN)/python -m pytest tests/drills $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: .venv/installed  ## Rewrite the settings reference.
	$(BIN)/python docs/write_settings.py > docs/settings.md

install: .venv/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. This takes a few minutes, once."
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, with the test tools. This takes a few minutes, once."
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

# What a drill's Ray nodes have: our dependencies and Ray's dashboard, but none of our code.
.venv/cluster/installed: constraints.txt | .venv/installed-dev
	$(BIN)/python -m venv .venv/cluster
	$(BIN)/python -c '$(PACKAGES)' > "$$(.venv/cluster/bin/python -c '$(PACKAGES)')/dependencies.pth"
	.venv/cluster/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt 'ray[default]'
	@touch $@

# The project as users get it: built into a wheel, and installed beside the dependencies with no way to the checkout.
.venv/wheel/installed: $(shell find bert_cli bert_core bert_pipeline corpus flows tasks training -type f -not -name '*.pyc') prefect.yaml pyproject.toml | .venv/installed-dev
	$(BIN)/python -m venv --clear .venv/wheel
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir .venv/wheel .
	.venv/wheel/bin/python -m pip install --quiet --disable-pip-version-check --no-deps .venv/wheel/*.whl
	$(BIN)/python -c '$(PACKAGES)' > "$$(.venv/wheel/bin/python -c '$(PACKAGES)')/dependencies.pth"
	sed '1s|.venv/bin|.venv/wheel/bin|' $(BIN)/prefect > .venv/wheel/bin/prefect && chmod +x .venv/wheel/bin/prefect
	@touch $@
