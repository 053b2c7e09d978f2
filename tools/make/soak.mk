SOAK_SECONDS ?= 1200
SOAK_CRASHES ?= 200
SOAK_SEED ?= $(shell date +%s)

.PHONY: soak

# Never sanitized, so that it can be loaded ahead of any sanitizer's runtime.
$(BUILD)/tests/power_loss.so: tests/support/power_loss.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -std=c17 -pthread -fPIC -shared $(WARNINGS) $(CFLAGS) $< -ldl -o $@

test-programs: $(BUILD)/tests/power_loss.so

soak: ## Run the model test for 20 minutes, and 200 kills and losses of power
	@$(SETUP) test
	+@$(SUBMAKE) test-programs
	SOAK_SEED=$(SOAK_SEED) SOAK_SECONDS=$(SOAK_SECONDS) SOAK_CRASHES=$(SOAK_CRASHES) \
	    $(PYTEST) -s tests/model
