# A cmocka program like the others, but linked with what makes allocations and disk calls fail.

FAILURES_SOURCES := tests/unit/test_failures.c $(wildcard tests/faults/cache/*.c) \
                    tests/support/disk_faults.c

$(BUILD)/tests/test_failures: $(call objects_of,$(FAILURES_SOURCES) tests/faults/allocations.c) \
                              $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(FAULT_LIBS) -lcmocka -ldl -o $@
