/* Headers of DATA frames in memory that never changes, so that they can be spliced along with
 * their payloads. Any thread. */
#ifndef SERVER_HTTP_FRAME_HEADS_H
#define SERVER_HTTP_FRAME_HEADS_H

#include "base/macros.h"

#define FRAME_HEADER_SIZE 9
#define DEFAULT_FRAME (16 * KIB)

/* The same bytes, for a full frame of the default size amid one of a connection's first 4,096
 * streams. Otherwise NULL. */
const uint8_t *frame_head_find(const uint8_t header[static FRAME_HEADER_SIZE]);

#endif
