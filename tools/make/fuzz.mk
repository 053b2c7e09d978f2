# `make fuzz FUZZ_TARGETS="npy gguf" FUZZ_SECONDS=60`. `make unit` replays the same targets' seeds.

FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
FUZZ_OBJECTS = $(call objects_of,tests/fuzz/target.c $(wildcard tests/fuzz/targets/*.c \
               tools/command/list_*.c)) $(FAULT_OBJECTS) $(BUILD)/core.a
FUZZ_LIBS = -Wl,--wrap=secret_read_file $(FAULT_LIBS)

.PHONY: fuzz fuzzer

fuzz: fuzzer ## Fuzz each parser for FUZZ_SECONDS; FUZZ_TARGETS="..." chooses
	tests/fuzz/run build/fuzz $(FUZZ_SECONDS) $(JOBS) $(FUZZ_TARGETS)

fuzzer:
	@$(SETUP) fuzz
	+@$(SUBMAKE) BUILD=build/fuzz CC=clang SANITIZE=fuzzer-no-link,address,undefined WERROR= \
	    CFLAGS="-O1 -gline-tables-only" build/fuzz/fuzzer

$(BUILD)/fuzzer: $(BUILD)/obj/tests/fuzz/fuzzer.o $(FUZZ_OBJECTS)
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) $^ $(FUZZ_LIBS) -o $@

$(BUILD)/tests/test_fuzz_seeds: $(BUILD)/obj/tests/fuzz/replay.o $(FUZZ_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(FUZZ_LIBS) -lcmocka -o $@

unit test-programs: $(BUILD)/tests/test_fuzz_seeds
