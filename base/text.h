/* Borrowed, counted strings, which need not end in NUL. Nothing here allocates. Any thread. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct text {
    const char *data; /* NULL means absent, which differs from empty. */
    size_t length;
};

#define TEXT(literal) ((struct text){"" literal, sizeof(literal) - 1})
/* For "%.*s". */
#define TEXT_ARGS(text) (int)(text).length, (text).data ? (text).data : ""

/* NULL gives the absent text. */
static inline struct text text_of(const char *string)
{
    return (struct text){string, string ? strlen(string) : 0};
}

static inline bool text_equals(struct text a, struct text b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

/* Copies the text to `at`, and returns where it ends. */
static inline char *text_put(char *at, struct text text)
{
    return mempcpy(at, text.data, text.length);
}

/* In byte order, as strcmp() would. */
int text_compare(struct text a, struct text b);
bool text_equals_nocase(struct text a, struct text b);
/* Without spaces, tabs, CR and LF at either end. */
struct text text_trim(struct text text);
/* If *text starts with prefix, removes that and returns true. */
bool text_skip(struct text *text, struct text prefix);
bool text_ends_with(struct text text, struct text suffix);
/* Moves what comes before the next separator from *rest to *part. After the last part *rest is
 * absent, and the next call returns false. */
bool text_split(struct text *rest, char separator, struct text *part);
/* Takes the next member, trimmed, off an HTTP list, in which a quoted string may hold commas. */
bool text_next_member(struct text *rest, struct text *member);
/* Decimal digits only; false if empty or over 64 bits. */
bool text_to_u64(struct text text, uint64_t *out);
/* Writes decimal digits into `digits` and returns them. */
struct text text_from_u64(uint64_t value, char digits[static 20]);
/* Copies with a final NUL. False, leaving "", if that does not fit. */
bool text_copy(struct text text, char *out, size_t capacity);
/* Decodes %XX into out, which needs text.length bytes. '+' stays. False on a broken escape. */
bool text_percent_decode(struct text text, char *out, struct text *decoded);
/* Writes 2 * size lower-case digits and a NUL. */
void hex_encode(const void *bytes, size_t size, char *out);
/* False unless text is exactly 2 * size digits. */
bool hex_decode(struct text text, void *out, size_t size);
/* Length of the valid UTF-8 character that text starts with, or 0. */
size_t text_utf8_length(struct text text);
bool text_is_utf8(struct text text);

#endif
