.PHONY: docs

docs: $(BUILD)/tests/test_reference ## Rewrite the tables of settings and metrics in docs/
	$< --write
