COVERAGE_BUILD := build/coverage
COVERAGE_FOLDERS := cache shard server
COVERAGE_FLOOR := 90

.PHONY: coverage coverage-report

# Counters are atomic, or threads would lose each other's counts. The report also follows a failed
# test, since the run is long.
coverage: ## Run the tests, and check that they cover 90% of the lines
	@$(SETUP) coverage
	@[ ! -d $(COVERAGE_BUILD) ] || find $(COVERAGE_BUILD) -name '*.gcda' -delete
	+@$(SUBMAKE) test BUILD=$(COVERAGE_BUILD) CFLAGS="-O0 --coverage -fprofile-update=atomic" \
	    LDFLAGS=-Wl,--exclude-libs,libgcov.a; \
	    status=$$?; $(SUBMAKE) coverage-report && exit $$status

# Counts that a killed node saved while its threads ran may not add up, and then come out negative.
coverage-report:
	@mkdir -p $(COVERAGE_BUILD)/report
	@$(VENV)/bin/gcovr -j $(JOBS) $(COVERAGE_FOLDERS:%=--filter %/) --merge-lines \
	    --gcov-ignore-parse-errors negative_hits.warn_once_per_file \
	    --gcov-suspicious-hits-threshold 0 --json-summary $(COVERAGE_BUILD)/report/summary.json \
	    --html-details $(COVERAGE_BUILD)/report/index.html --no-html-syntax-highlighting \
	    $(COVERAGE_BUILD)/obj 2>$(COVERAGE_BUILD)/report/log || \
	    { cat $(COVERAGE_BUILD)/report/log; exit 1; }
	@echo "Each line is shown in $(COVERAGE_BUILD)/report/index.html"
	@$(PYTHON) -m tools.coverage_report $(COVERAGE_BUILD)/report/summary.json $(COVERAGE_FLOOR) \
	    $(COVERAGE_FOLDERS)

$(COVERAGE_BUILD)/nearshard: $(COVERAGE_BUILD)/obj/tests/support/coverage_dump.o
