/* Counts, sizes and durations as people type and read them. No I/O. Any thread. */
#ifndef CONFIG_UNITS_H
#define CONFIG_UNITS_H

#include "base/error.h"
#include "base/text.h"

#define UNIT_TEXT_SIZE 32

enum unit {
    UNIT_COUNT,    /* 16384, 16_384 */
    UNIT_SIZE,     /* Bytes: 512M, 512MiB, 512Mi, 1.5 GB. Only KB, MB, GB and TB are decimal. */
    UNIT_DURATION, /* Milliseconds: 250ms, 5m, 1h30m, 2 days. Only 0 needs no unit. */
};

/* Fails with ERROR_INVALID, and a message that shows the right form, if the text is malformed or
 * its value lies outside least..most. */
bool unit_parse(enum unit unit, struct text text, uint64_t least, uint64_t most, uint64_t *out,
                struct error *err);
/* Exact, so that unit_parse() gives the value back: 1536MiB, 90s. Returns out. */
const char *unit_format(enum unit unit, uint64_t value, char out[static UNIT_TEXT_SIZE]);

/* Rounded, for reports: 1.5 GiB; 250 ms, 2.5 s, 3 min 20 s. Both return out. */
const char *size_describe(uint64_t bytes, char out[static UNIT_TEXT_SIZE]);
const char *duration_describe(uint64_t ms, char out[static UNIT_TEXT_SIZE]);
/* For times that may be well under a millisecond: 85 us, 1.2 ms, 2.5 s. */
const char *latency_describe(double ms, char out[static UNIT_TEXT_SIZE]);

#endif
