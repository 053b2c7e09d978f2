# Never sanitized, so that it can be loaded ahead of any sanitizer's runtime.
$(BUILD)/tests/disk_faults.so: tests/support/disk_faults.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -std=c17 -fPIC -shared $(WARNINGS) $(CFLAGS) $< -ldl -o $@

test-programs: $(BUILD)/tests/disk_faults.so
