PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
TORCH := $(shell grep '^torch==' constraints.txt)
SUITES ?= step kernels secure-sum footprint rounds scale
INVENTORY ?= hwtests/hil/inventory.toml
HWTESTS ?= hwtests/hil hwtests/boot
HWTEST = $(BIN)/pytest -v --tb=short -o junit_family=xunit1 --junitxml=build/$@/junit.xml

.PHONY: demo test test-slow test-cluster hwtest hwtest-arm fuzz lint bench install develop classic peers constraints

demo: install
	$(BIN)/wayside demo --out demo-run

test: develop classic
	$(BIN)/pytest -q --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-slow: develop classic
	$(BIN)/pytest -q -m slow

test-cluster: develop build/rabbitmq/bin/rabbitmq-server
	PATH="$$PATH:$(CURDIR)/build/rabbitmq/bin" unshare -rn sh -c 'ip link set lo up && exec "$$@"' sh \
	  $(BIN)/pytest -q -m slow tests/coordinator/cluster

build/rabbitmq/bin/rabbitmq-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/build/rabbitmq --channel conda-forge 'rabbitmq-server=4.2'

hwtest: develop
	$(HWTEST) $(HWTESTS) $(if $(findstring hwtests/hil,$(HWTESTS)),--inventory='$(INVENTORY)')

hwtest-arm: develop
	$(HWTEST) hwtests/hil --inventory=hwtests/hil/emulated.toml -m smoke

fuzz: develop
	$(PIP) atheris
	set -e; for target in frames messages artifacts; do $(BIN)/python -m hwtests.fuzz $$target -max_total_time=60; done

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/wayside phone check

bench: develop classic peers
	mkdir -p build
	set -e; for suite in $(SUITES); do $(BIN)/python -m hwtests.bench $$suite --json build/$$suite.json; done

install: .venv/.simulate
develop: .venv/.dev
peers: .venv-peers/.installed

# On Linux the usual torch brings gigabytes of CUDA, so ask for the CPU build by name: from pip's own
# sources if they have it, else from PyTorch's.
.venv/.torch:
	$(PYTHON) -m venv .venv
	if [ "$$(uname -s)" = Linux ]; then \
	  $(PIP) '$(TORCH)+cpu' 2>/dev/null || \
	  $(BIN)/pip install --quiet --no-deps '$(TORCH)+cpu' --index-url https://download.pytorch.org/whl/cpu; \
	fi
	touch $@

.venv/.simulate .venv/.dev: .venv/.%: pyproject.toml constraints.txt | .venv/.torch
	$(PIP) --editable '.[$*]'
	$(BIN)/python -m fleet_core.kernels.warm
	touch $@ .venv/.simulate

# onnxruntime-training has wheels for these platforms only. Elsewhere its test skips.
classic:
	@if $(PYTHON) -c 'import sys, platform; sys.exit(sys.version_info >= (3, 13) or platform.machine() != "x86_64" or sys.platform != "linux")'; \
	then $(MAKE) --no-print-directory --silent .venv-classic/.installed; fi

.venv-classic/.installed: model_export/classic/requirements.txt
.venv-peers/.installed: hwtests/peers/requirements.txt
.venv-classic/.installed .venv-peers/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $^
	touch $@

# Pins what .venv now holds.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
