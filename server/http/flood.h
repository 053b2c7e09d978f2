/* Tells an HTTP/2 client that floods from one that works. nghttp2 has such guards only in some
 * builds, and for some frames. No I/O; zero it to start. */
#ifndef SERVER_HTTP_FLOOD_H
#define SERVER_HTTP_FLOOD_H

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

/* Frames that neither ask for a reply nor let one go on: so many at once, and then one for each
 * FLOOD_FRAME_MS that pass, and for each FLOOD_FRAME_BYTES that are sent. A whole reply earns
 * FLOOD_PER_REPLY: some clients ping after each, and others send a ping with every reset. */
#define FLOOD_BURST 1000
#define FLOOD_FRAME_MS 10
#define FLOOD_FRAME_BYTES 4096
#define FLOOD_PER_REPLY 2
#define FLOOD_CONTINUATIONS 8

struct flood {
    uint64_t credit; /* All that time and bytes had earned at the last such frame. */
    uint32_t debt, continuations;
};

/* Both are false once the client has gone too far. `sent` is all that it was ever sent. */
bool flood_allows_frame(struct flood *flood, const nghttp2_frame_hd *frame, uint64_t now_ms,
                        uint64_t sent);
/* For a frame that makes us reset its stream. */
bool flood_allows_waste(struct flood *flood, uint64_t now_ms, uint64_t sent);
void flood_note_reply(struct flood *flood);

/* Switches off nghttp2's limit of 33 resets a second, which ignores how busy a connection is. */
void flood_replace_builtin(nghttp2_option *option);

#endif
