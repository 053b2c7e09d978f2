# `make` builds build/nearshard and installs nothing. `make help` lists the other targets.
# SANITIZE=address,undefined or SANITIZE=thread builds into a folder of its own.

VERSION := 0.1.0
comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))

PKG_CONFIG ?= pkg-config
# Newer systems have llhttp in place of http-parser. LLHTTP= chooses the latter all the same.
LLHTTP := $(shell $(PKG_CONFIG) --exists 'libllhttp >= 8.1' 2>/dev/null && echo libllhttp)
PACKAGES := libevent_core libevent_extra libnghttp2 openssl libcurl libxxhash jansson yaml-0.1 expat \
            libcares $(LLHTTP)
# Sanitized builds are much quicker with less optimising, and with only line numbers.
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
            $(if $(WERROR),-Werror)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
                   -fno-omit-frame-pointer)

# The user's flags come after these, and so can undo each. Fortifying needs the optimiser, hides
# calls from the sanitizers, and is left to a distribution that chooses a level itself.
accepted = $(foreach flag,$(1),$(shell $(CC) -Werror $(flag) -fsyntax-only -x c /dev/null \
           2>/dev/null && echo $(flag)))
OPTIMISING := $(filter-out -O0,$(lastword $(filter -O%,$(CFLAGS))))
FORTIFY := $(if $(OPTIMISING),$(if $(SANITIZE)$(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),, \
           -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2))
HARDENING := -fstack-protector-strong $(FORTIFY) $(call accepted,-fstack-clash-protection \
             -fcf-protection=full -mbranch-protection=standard)

ALL_CPPFLAGS = -I. -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DNEARSHARD_VERSION='"$(VERSION)"' \
               $(PACKAGE_CFLAGS) $(CPPFLAGS)
ALL_CFLAGS = -std=c17 -pthread -fPIC -fvisibility=hidden $(WARNINGS) $(HARDENING) \
             $(SANITIZER_FLAGS) $(CFLAGS)
ALL_LDFLAGS = -Wl,-z,relro,-z,now,-z,noexecstack $(LDFLAGS)
PACKAGE_CFLAGS := $(shell $(PKG_CONFIG) --cflags $(PACKAGES) 2>/dev/null)
LIBS = $(shell $(PKG_CONFIG) --libs $(PACKAGES)) $(if $(LLHTTP),,-lhttp_parser) -lm $(LDLIBS)

sources_in = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

CORE_OBJECTS := $(call objects_of,$(call sources_in,base config cache shard server))
COMMAND_OBJECTS := $(call objects_of,$(call sources_in,tools/command))
UNIT_SOURCES := $(sort $(wildcard tests/unit/test_*.c))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(UNIT_SOURCES))

.PHONY: all unit clean help
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/nearshard ## Build the command and the library

$(BUILD)/obj/%.o: %.c | $(BUILD)/.libraries-found
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/.libraries-found:
	@$(PKG_CONFIG) --print-errors --exists $(PACKAGES) || \
	    { echo "Libraries are missing. See docs/install.md, or run: tools/setup build" >&2; exit 1; }
	@mkdir -p $(@D) && touch $@

$(call objects_of,server/http/http1_parser.c): ALL_CPPFLAGS += $(if $(LLHTTP),-DHAVE_LLHTTP)

$(BUILD)/core.a: $(CORE_OBJECTS)
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/nearshard: $(COMMAND_OBJECTS) $(BUILD)/core.a
	$(CC) $(ALL_CFLAGS) -pie $(ALL_LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/core.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LIBS) -lcmocka -o $@

unit: $(UNIT_TESTS) ## Run the cmocka tests alone
	@status=0; for test in $^; do $$test || status=1; done; exit $$status

clean: ## Remove everything built
	rm -rf build

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1\t\2/p' $(MAKEFILE_LIST) | sort | expand -t 16

include $(wildcard tools/make/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
