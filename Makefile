PYTHON ?= python3

.PHONY: demo test lint

demo: .venv-demo/ready
	.venv-demo/bin/xpc demo

test: .venv-test/ready
	.venv-test/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

.venv-test/ready: EXTRAS = [test,lint]

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --editable '.$(EXTRAS)'
	touch $@
