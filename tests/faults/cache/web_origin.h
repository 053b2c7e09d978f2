/* An HTTP origin in a process of its own, where nothing is made to fail.
 *
 * A path is STYLE/SIZE. The style "ranges" honours Range, "whole" ignores it, and "bare" also
 * states neither a validator nor a length. */
#ifndef TESTS_FAULTS_CACHE_WEB_ORIGIN_H
#define TESTS_FAULTS_CACHE_WEB_ORIGIN_H

#include "cache/version.h"

#define CONTENT_SIZE (2 * BLOCK_SIZE)

/* Call it before any thread starts. Returns the port on 127.0.0.1, or 0. */
int web_origin_start(void);
void web_origin_stop(void);
/* Changes the bytes of every object, and not their validators. */
void web_origin_publish(unsigned edition);
/* The CONTENT_SIZE bytes that every object now starts with. Aligned to a page. */
const uint8_t *web_origin_content(void);

#endif
