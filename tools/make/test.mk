# PYTEST_ARGS adds to pytest's command line, as in `make test PYTEST_ARGS="-k ranges"`.

TEST_WORKERS ?= 2
PYTEST = NEARSHARD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -ra $(PYTEST_ARGS)

.PHONY: test test-interop test-programs

test: ## Set up, build, and run the unit, model and end-to-end tests
	@$(SETUP) test
	+@$(SUBMAKE) test-programs
	+@$(SUBMAKE) unit
	$(PYTEST) -n $(TEST_WORKERS) tests/model tests/e2e

# The environment reaches pytest whole, so the Hugging Face client sees HF_HOME and HF_HUB_*.
test-interop: ## Test with real models, servers and clients (downloads the models once)
	@$(SETUP) interop
	+@$(SUBMAKE) all
	$(PYTEST) tests/interop

test-programs: all $(UNIT_TESTS)
	@:
