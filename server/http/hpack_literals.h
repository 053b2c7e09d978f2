/* A reply's headers as HPACK literals, with no Huffman coding and nothing added to the table. They
 * touch no state of either side, so they can follow whatever nghttp2 has encoded. Any thread. */
#ifndef SERVER_HTTP_HPACK_LITERALS_H
#define SERVER_HTTP_HPACK_LITERALS_H

#include <stdbool.h>
#include <stddef.h>

#define HPACK_LITERALS_MAX 4096

struct fields;

bool hpack_literals_fit(const struct fields *fields);
/* Only for fields that fit. Returns the length. */
size_t hpack_literals_write(const struct fields *fields, char out[static HPACK_LITERALS_MAX]);

#endif
