/* Names that are the same on every node and after a restart. Any thread. */
#ifndef CACHE_KEY_H
#define CACHE_KEY_H

#include "base/text.h"

#define KEY_HEX_SIZE 33

/* Half of a SHA-256, since clients choose what is hashed. */
struct key {
    uint8_t bytes[16];
};

/* Each part is hashed with its length. False if memory runs out. */
bool key_derive(struct key *key, const struct text *parts, size_t count);
bool key_random(struct key *key);

static inline bool key_equals(const struct key *a, const struct key *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

static inline struct text key_text(const struct key *key)
{
    return (struct text){(const char *)key->bytes, sizeof key->bytes};
}

uint64_t key_hash(const struct key *key);

#endif
