# Each target installs what it lacks, and says what. ARGS passes flags to the command that it runs.

export MODEL
# Tests and benchmarks start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help eval test test-all lint bench train lock

help:
	@echo 'make eval    run the sample tasks with no key; MODEL=NAME runs a real model'
	@echo 'make test    run the quick tests; make test-all adds those that are slow or need Docker, a browser or a real server'
	@echo 'make lint    run ruff and mypy'
	@echo 'make bench   measure speed and memory beside stock Verifiers; ARGS=--help lists the rows'
	@echo 'make train   tune a 135M model on a CPU until it calls the tools, take a GRPO step, and evaluate it'
	@echo 'make lock    pin the dependencies again after a change to pyproject.toml'

eval:
	@scripts/setup eval
ifeq ($(MODEL),)
	.venv/bin/harvey-lab eval run -m oracle --tasks samples $(ARGS)
	.venv/bin/harvey-lab eval run -m nop --tasks samples $(ARGS)
else
	.venv/bin/harvey-lab eval run -m "$$MODEL" --tasks samples $(ARGS)
endif

test:
	@scripts/setup test
	PATH="$$PWD/.venv/bin:$$PATH:$$PWD/.tools/bin" pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow" $(ARGS)

# One test at a time: those that kill an engine or fill memory should not share a small machine with the rest.
test-all: test
	PATH="$$PWD/.venv/bin:$$PATH:$$PWD/.tools/bin" pytest -m slow $(ARGS)

lint:
	@scripts/setup lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench:
	@scripts/setup bench
	scripts/with-docker .venv/bin/python benchmarks $(ARGS)

train:
	@scripts/setup eval
	@scripts/trainers trl
	@scripts/llama install
	HF_HUB_DISABLE_TELEMETRY=1 PYTHONPATH=tests .tools/trl/bin/python -m real_training $(ARGS)

lock:
	@scripts/setup uv
	scripts/lock $(ARGS)
