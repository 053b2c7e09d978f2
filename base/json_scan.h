/* JSON that is read piece by piece. jansson builds a tree of over ten times the text's size, and
 * has no unsigned 64-bit numbers, so it suits neither tensor headers nor long lists. For one thread
 * at a time. */
#ifndef BASE_JSON_SCAN_H
#define BASE_JSON_SCAN_H

#include "base/buffer.h"
#include "base/error.h"

/* The first failure fills err and sets `failed`. From then on every call returns false.
 *
 *     for (bool more = json_scan_enter(scan, '['); more; more = json_scan_next(scan, ']'))
 *         json_scan_u64(scan, &value);
 */
struct json_scan {
    const char *start, *at, *end;
    struct buffer unescaped;
    struct error *err;
    enum error_kind kind;
    bool failed;
};

/* Borrows text and err. Malformed text will be an error of `kind`. */
void json_scan_open(struct json_scan *scan, struct text text, enum error_kind kind,
                    struct error *err);
/* Frees the scan. True if nothing failed and only white space is left. */
bool json_scan_close(struct json_scan *scan);
/* For a failure that the caller found and has put in err. Returns false. */
bool json_scan_fail(struct json_scan *scan);

/* The first character of the next value, or NUL. */
char json_scan_peek(struct json_scan *scan);
/* Takes '{' or '['. True if a member follows; otherwise takes the closing bracket too. */
bool json_scan_enter(struct json_scan *scan, char bracket);
/* After a member, takes a comma and returns true, or takes the closing bracket. */
bool json_scan_next(struct json_scan *scan, char bracket);

/* Both give valid UTF-8, which lasts until the next key or string is read or skipped. */
bool json_scan_key(struct json_scan *scan, struct text *key);
bool json_scan_string(struct json_scan *scan, struct text *string);
bool json_scan_u64(struct json_scan *scan, uint64_t *value);
/* Checks and passes over any value that nests at most `depth` deep. */
bool json_scan_skip(struct json_scan *scan, unsigned depth);

#endif
