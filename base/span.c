#include "base/span.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

struct copy {
    struct ref ref;
    uint8_t bytes[];
};

static void free_copy(struct ref *ref)
{
    free(CONTAINER_OF(ref, struct copy, ref));
}

bool span_copy(const void *bytes, size_t length, struct span *out)
{
    struct copy *copy = malloc(sizeof *copy + length);
    if (!copy)
        return false;
    ref_init(&copy->ref, free_copy);
    *out = (struct span){memcpy(copy->bytes, bytes, length), length, &copy->ref, false};
    return true;
}
