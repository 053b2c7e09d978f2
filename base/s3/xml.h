/* The small XML documents that S3 and STS answer with. No I/O. Any thread. */
#ifndef BASE_S3_XML_H
#define BASE_S3_XML_H

#include "base/error.h"
#include "base/text.h"

#define XML_DEPTH_MAX 16

/* An element that has ended. Borrowed for the call. */
struct xml_element {
    size_t depth; /* The root's is 0. */
    const char *name, *parent;
    struct text value; /* Followed by a NUL. Of use only where it has no children. */
};

/* Calls `visit` for each element, children first. A document that is malformed, too deep or has a
 * DOCTYPE fails with ERROR_UPSTREAM, after calls for what came before the fault. */
bool xml_walk(struct text document, void (*visit)(void *context, const struct xml_element *element),
              void *context, struct error *err);

/* Copies the value of the last element of that name. False, leaving "", if there is none or it does
 * not fit. The document may be cut short. */
bool xml_find(struct text document, const char *name, char *out, size_t capacity);

#endif
