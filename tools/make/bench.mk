BENCH_PROGRAMS := $(patsubst tools/bench/programs/%.c,$(BUILD)/bench/%,\
                    $(wildcard tools/bench/programs/*.c))

.PHONY: bench bench-programs

bench: ## Measure beside nginx, Redis and others; BENCH_ARGS=--help tells more
	@$(SETUP) bench
	+@$(SUBMAKE) bench-programs
	@NEARSHARD_BUILD=$(abspath $(BUILD)) $(PYTHON) -m tools.bench $(BENCH_ARGS)

test-programs: $(addprefix $(BUILD)/bench/,fetch get_load row_load row_pace)

bench-programs: all $(BENCH_PROGRAMS)
	@:

$(BUILD)/bench/%: $(BUILD)/obj/tools/bench/programs/%.o $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@
