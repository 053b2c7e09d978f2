/* How bytes pass from a producer to a socket without being copied. */
#ifndef BASE_SPAN_H
#define BASE_SPAN_H

#include <stddef.h>
#include <stdint.h>

#include "base/ref.h"

/* Bytes that never change while `owner` is held. Whoever is handed a span owns one reference,
 * and retains another for each part that it splits off. */
struct span {
    const uint8_t *data;
    size_t length;
    struct ref *owner; /* NULL for static bytes. */
    /* These pages are never written again, not even after the owner is released. So the kernel
     * may keep them in a socket's queue instead of copying them (vmsplice). */
    bool spliceable;
};

/* Takes up to `limit` bytes off the front, with a reference of their own. With the last of them,
 * *rest is left empty and without an owner. */
static inline struct span span_take(struct span *rest, size_t limit)
{
    struct span front = *rest;
    if (front.length <= limit) {
        *rest = (struct span){0};
        return front;
    }
    if (front.owner)
        ref_retain(front.owner);
    front.length = limit;
    rest->data += limit;
    rest->length -= limit;
    return front;
}

/* Makes a span of a copy on the heap. False if memory runs out. */
bool span_copy(const void *bytes, size_t length, struct span *out);

/* What a producer that is asked for more can answer. */
enum flow {
    FLOW_DATA,  /* Here is a span of at least one byte. */
    FLOW_WAIT,  /* Nothing yet; the producer will say when to ask again. */
    FLOW_END,   /* All was delivered. */
    FLOW_ERROR, /* The rest will never come. */
};

#endif
