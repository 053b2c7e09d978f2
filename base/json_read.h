/* Members of a JSON object, which may be NULL. One that is missing, or of another type, gives
 * NULL, the absent text or 0. Strings are borrowed from the object. Any thread. */
#ifndef BASE_JSON_READ_H
#define BASE_JSON_READ_H

#include <jansson.h>

#include "base/text.h"

static inline const char *json_string_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static inline const char *json_string_or(const json_t *object, const char *key,
                                         const char *fallback)
{
    const char *string = json_string_at(object, key);
    return string ? string : fallback;
}

static inline struct text json_text_at(const json_t *object, const char *key)
{
    return text_of(json_string_at(object, key));
}

static inline uint64_t json_u64_at(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

/* Also takes an integer. */
static inline double json_real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

#endif
