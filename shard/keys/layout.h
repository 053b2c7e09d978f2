/* What the reader and the writer of a key index agree on. Private to this folder. */
#ifndef SHARD_KEYS_LAYOUT_H
#define SHARD_KEYS_LAYOUT_H

#include <endian.h>

#include "base/checksum.h"
#include "shard/keys/index.h"

#define KEYS_VERSION 1
#define KEYS_PAGE 4096

#define KEYS_PREFIX "nearshard.keys."
#define KEYS_TEXT KEYS_PREFIX "text"
#define KEYS_STARTS KEYS_PREFIX "starts"
#define KEYS_BUCKETS KEYS_PREFIX "buckets"
#define KEYS_META_VERSION KEYS_PREFIX "version"
#define KEYS_META_SEED KEYS_PREFIX "seed"
#define KEYS_META_HOMES KEYS_PREFIX "homes"

/* A bucket: a check of the rest, a byte that is 1 if the next bucket must be searched too, and
 * entries up to a zero byte or the end. */
#define BUCKET_SPILLS_AT 4
#define BUCKET_ENTRIES_AT 5
#define BUCKET_VISITS_MAX 64 /* In one look-up. */

/* An entry: a kind, which is a key's length or ENTRY_APART, then the row, then the key or the
 * fields below. */
#define ENTRY_ROW_AT 1
#define ENTRY_KEY_AT 5
#define ENTRY_APART 0xff
#define APART_LENGTH_AT 5
#define APART_TAG_AT 7
#define APART_CHECK_AT 11
#define APART_START_AT 15
#define APART_SIZE 23

static inline size_t entry_size(size_t key_length)
{
    return key_length <= KEY_INLINE_MAX ? ENTRY_KEY_AT + key_length : APART_SIZE;
}

/* Little-endian numbers of up to 8 bytes. */
static inline uint64_t field_get(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return le64toh(value);
}

static inline void field_put(uint8_t *bytes, size_t size, uint64_t value)
{
    value = htole64(value);
    memcpy(bytes, &value, size);
}

/* Rises with the hash, so that buckets can be written in one pass over sorted keys. */
static inline uint64_t home_bucket(uint64_t hash, uint64_t home_count)
{
    return (uint64_t)((unsigned __int128)hash * home_count >> 64);
}

/* Ties every bucket to the header's numbers, so that damage to those is noticed too. */
static inline uint64_t bucket_check_seed(uint64_t seed, uint64_t home_count, uint64_t row_count)
{
    return seed + home_count + (row_count << 32);
}

static inline uint32_t bucket_check(const uint8_t *bucket, size_t size, uint64_t check_seed,
                                    uint64_t number)
{
    /* With a seed, XXH3 is slow on more than 240 bytes. */
    uint64_t sum = XXH3_64bits(bucket + BUCKET_SPILLS_AT, size - BUCKET_SPILLS_AT);
    return (uint32_t)(sum ^ ((check_seed + number) * 0x9e3779b97f4a7c15U) >> 32);
}

/* FNV-1a, which can go on from block to block with four bytes of state. */
#define TEXT_CHECK_START 0x811c9dc5U
static inline uint32_t text_check(uint32_t check, const void *data, size_t length)
{
    for (const uint8_t *at = data; length > 0; length--)
        check = (check ^ *at++) * 0x01000193U;
    return check;
}

#endif
