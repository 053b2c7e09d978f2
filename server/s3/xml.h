/* S3's XML. No I/O; any thread. */
#ifndef SERVER_S3_XML_H
#define SERVER_S3_XML_H

#include "base/buffer.h"

#define XML_DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
#define XML_S3_NAMESPACE "xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\""

/* XML cannot carry most control characters, U+FFFE, U+FFFF or invalid UTF-8, even escaped. */
enum xml_style {
    XML_READABLE, /* They become U+FFFD. */
    XML_EXACT,    /* They stay, as at S3: a parser that fails is better than another key. */
    XML_URL,      /* Percent-encoded. */
};

/* Appends <name>value</name>. */
void xml_element(struct buffer *out, const char *name, struct text value, enum xml_style style);
void xml_time(struct buffer *out, const char *name, int64_t seconds);

#endif
