# PYTEST_ARGS adds to pytest's command line, as in `make test PYTEST_ARGS="-k ranges"`.

# The tests mostly wait, so more of them than cores run at once.
TEST_WORKERS ?= 3
PYTEST = NEARSHARD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -ra $(PYTEST_ARGS)

THREADED_UNIT_TESTS := $(patsubst %,$(BUILD)/tests/test_%,loader metrics pins roster turns)

.PHONY: test test-deploy test-interop test-programs test-threads threaded-programs threaded-tests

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

test-deploy: ## Check what is in deploy/ with the real tools, and run nodes from it
	@$(SETUP) deploy
	+@$(SUBMAKE) all
	$(PYTEST) -n $(TEST_WORKERS) --maxschedchunk=1 tests/deploy

test-threads: ## Run the tests that race most under ThreadSanitizer
	@$(SETUP) test
	+@TSAN_OPTIONS="halt_on_error=1 second_deadlock_stack=1 $$TSAN_OPTIONS" \
	    $(SUBMAKE) threaded-tests SANITIZE=thread

threaded-programs: $(BUILD)/nearshard $(BUILD)/tests/disk_faults.so $(THREADED_UNIT_TESTS)
	@:

threaded-tests: threaded-programs
	@for test in $(THREADED_UNIT_TESTS); do $$test || exit; done
	$(PYTEST) -n $(TEST_WORKERS) --maxschedchunk=1 @tests/threaded.txt

test-programs: all $(UNIT_TESTS)
	@:
