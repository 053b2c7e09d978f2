/* Users' text in JSON. Any thread. */
#ifndef BASE_JSON_TEXT_H
#define BASE_JSON_TEXT_H

#include <jansson.h>

#include "base/text.h"

/* A name need not be UTF-8, but JSON must: such a text is escaped as for a log. Absent text gives
 * null. The caller owns the result; NULL if memory runs out. */
json_t *json_from_text(struct text text);

#endif
