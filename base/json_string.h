/* Any bytes as a JSON string, for text that is written piece by piece. Any thread. */
#ifndef BASE_JSON_STRING_H
#define BASE_JSON_STRING_H

#include "base/buffer.h"

/* Quotes, and escapes control characters and whatever may be taken for the end of a line. Invalid
 * UTF-8 becomes U+FFFD. */
void json_write_string(struct buffer *out, struct text text);

#endif
