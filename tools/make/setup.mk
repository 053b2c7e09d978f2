# Targets that install what they need run $(SETUP), and then do their work in a $(SUBMAKE): this
# make asked pkg-config before the libraries were there.

VENV ?= build/venv
JOBS ?= $(shell nproc)
PURPOSES ?= build test lint

PYTHON = $(VENV)/bin/python
SETUP = VENV=$(VENV) tools/setup
SUBMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

.PHONY: setup

setup: ## Install what building, testing and linting need (Debian 12)
	@$(SETUP) $(PURPOSES)
