# `make lint` checks everything; `make lint FILES="cache base/text.c"` only those folders and files.

FILES ?= .ci base config cache shard server tools tests deploy
LINT_DIR := build/lint
lint_files = $(sort $(shell find $(wildcard $(FILES)) -name build -prune -o -type f $(1) -print))
LINT_C = $(call lint_files,-name '*.[ch]')
LINT_PYTHON = $(call lint_files,-name '*.py')
LINT_SHELL = $(shell grep -lIE '^#!/.*\b(ba)?sh$$' /dev/null $(call lint_files,-perm -u+x)) \
             $(call lint_files,-name '*.bash')
TYPED_PYTHON = $(filter-out tests/%,$(LINT_PYTHON))

# The analyser's default of 225,000 steps per function takes four times as long.
TIDY_FLAGS = $(ALL_CPPFLAGS) -std=c17 $(WARNINGS) \
             -Xclang -analyzer-config -Xclang max-nodes=50000

.PHONY: lint format lint-checks lint-format lint-layering lint-python lint-types lint-shell \
        lint-tidy

lint: ## Check format, layering and types, and run the linters; FILES="..." chooses
	@$(SETUP) lint
	+@$(SUBMAKE) --keep-going --output-sync lint-checks

format: ## Reformat C and Python in place; FILES="..." chooses
	@$(SETUP) lint
	@$(if $(LINT_C),clang-format -i $(LINT_C))
	@$(if $(LINT_PYTHON),$(VENV)/bin/ruff check -q --select I --fix $(LINT_PYTHON))
	@$(if $(LINT_PYTHON),$(VENV)/bin/ruff format -q $(LINT_PYTHON))

lint-checks: lint-format lint-layering lint-python lint-types lint-shell lint-tidy
	@echo "lint: no findings"

lint-format:
	@$(if $(LINT_C),clang-format --dry-run --Werror $(LINT_C))
	@$(if $(LINT_PYTHON),$(VENV)/bin/ruff format -q --diff $(LINT_PYTHON))

lint-layering:
	@tools/lint/layering $(LINT_C)

lint-python:
	@$(if $(LINT_PYTHON),$(VENV)/bin/ruff check -q $(LINT_PYTHON))

lint-types:
	@$(if $(TYPED_PYTHON),$(VENV)/bin/mypy --no-error-summary $(TYPED_PYTHON))

lint-shell:
	@$(if $(strip $(LINT_SHELL)),shellcheck $(LINT_SHELL))

lint-tidy: $(patsubst %.c,$(LINT_DIR)/%.tidy,$(filter %.c,$(LINT_C)))

$(LINT_DIR)/%.tidy: %.c .clang-tidy tools/make/lint.mk
	@mkdir -p $(@D)
	@$(CC) $(ALL_CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(TIDY_FLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@mv $@.log $@

-include $(shell find $(LINT_DIR) -name '*.d' 2>/dev/null)
