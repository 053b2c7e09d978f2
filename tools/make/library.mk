# libnearshard, the loader, the row client and the packer as a library. Both forms export only what nearshard.h declares.

LIBRARY_ABI := 0
LIBRARY_PACKAGES := libcurl libcrypto expat jansson libxxhash
LIBRARY_SONAME := libnearshard.so.$(LIBRARY_ABI)
# A cross compiler knows where its own is.
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)

.PHONY: library
all: library

library: $(addprefix $(BUILD)/,libnearshard.so libnearshard.a nearshard.pc include/nearshard.h) ## Build libnearshard alone

# It builds without the server's libraries, as pip does it.
LIBRARY_SOURCES := $(filter-out base/loop.c base/transfer.c,$(call sources_in,base shard))

$(BUILD)/obj/library-parts.a: $(call objects_of,$(LIBRARY_SOURCES))
	@rm -f $@
	$(AR) qcs $@ $^

# One object with only the parts that the API needs, and their names made local, so that they
# cannot clash with those of a program that links statically.
$(BUILD)/obj/library.o: $(call objects_of,$(sort $(wildcard shard/loader/api*.c))) \
                        $(BUILD)/obj/library-parts.a
	$(CC) -r -nostdlib $^ -o $@
	$(OBJCOPY) --localize-hidden $@

$(BUILD)/libnearshard.a: $(BUILD)/obj/library.o
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/$(LIBRARY_SONAME): $(BUILD)/obj/library.o
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -shared -Wl,-soname,$(LIBRARY_SONAME) \
	    $(if $(SANITIZE),,-Xlinker --no-undefined) $^ \
	    $(shell $(PKG_CONFIG) --libs $(LIBRARY_PACKAGES)) -lm -o $@

$(BUILD)/libnearshard.so: $(BUILD)/$(LIBRARY_SONAME)
	ln -sf $(LIBRARY_SONAME) $@

$(BUILD)/include/nearshard.h: shard/loader/nearshard.h
	@mkdir -p $(@D)
	cp $< $@

# $(call print_pc,LIBDIR,INCLUDEDIR). Libs.private, not Requires.private, which would ask for the
# static forms of everything that libcurl links with.
print_pc = printf '%s\n' 'libdir=$(1)' 'includedir=$(2)' '' \
    'Name: nearshard' 'Description: Model loader and embedding table client' 'Version: $(VERSION)' \
    'Cflags: -I$${includedir}' 'Libs: -L$${libdir} -lnearshard' \
    'Libs.private: $(filter-out -L%,$(shell $(PKG_CONFIG) --libs $(LIBRARY_PACKAGES))) -lm -pthread'

# For use where it lies.
$(BUILD)/nearshard.pc: Makefile tools/make/library.mk | $(BUILD)/.libraries-found
	$(call print_pc,$${pcfiledir},$${pcfiledir}/include) > $@
