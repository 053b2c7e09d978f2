/* A reference count that lives inside what it counts. Any thread. */
#ifndef BASE_REF_H
#define BASE_REF_H

#include <stdatomic.h>
#include <stdbool.h>

struct ref {
    atomic_uint count;
    void (*destroy)(struct ref *ref); /* Runs on the thread that lets go last. */
};

static inline void ref_init(struct ref *ref, void (*destroy)(struct ref *))
{
    atomic_init(&ref->count, 1);
    ref->destroy = destroy;
}

static inline void ref_retain(struct ref *ref)
{
    atomic_fetch_add_explicit(&ref->count, 1, memory_order_relaxed);
}

/* For an index that does not own its items: fails if the item is already being destroyed. */
static inline bool ref_try_retain(struct ref *ref)
{
    unsigned count = atomic_load_explicit(&ref->count, memory_order_relaxed);
    while (count != 0)
        if (atomic_compare_exchange_weak(&ref->count, &count, count + 1))
            return true;
    return false;
}

/* Accepts NULL. */
static inline void ref_release(struct ref *ref)
{
    if (ref && atomic_fetch_sub_explicit(&ref->count, 1, memory_order_acq_rel) == 1)
        ref->destroy(ref);
}

#endif
