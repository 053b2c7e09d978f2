# For test programs that use tests/faults/allocations.h: link $(FAULT_OBJECTS), and $(FAULT_LIBS) in
# place of $(LIBS). The linker cannot wrap a shared library's calls, so the parsers come as archives.

FAULT_OBJECTS = $(call objects_of,tests/faults/allocations.c)
FAULT_WRAPPED := malloc calloc realloc reallocarray aligned_alloc posix_memalign strdup strndup \
                 asprintf vasprintf __asprintf_chk __vasprintf_chk mmap64 pthread_create eventfd
FAULT_LIBS = $(FAULT_WRAPPED:%=-Wl,--wrap=%) -l:libjansson.a -l:libyaml.a -l:libexpat.a \
             $(filter-out -ljansson -lyaml -lexpat,$(LIBS))
