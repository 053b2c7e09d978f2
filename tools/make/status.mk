# The assembler embeds these, so the compiler does not list them.
$(BUILD)/obj/server/status/page.o: $(wildcard server/status/page/*)
