#include "server/http/flood.h"

#include "base/macros.h"

#define ENDLESS_RESETS (UINT64_C(1) << 32)

/* NULL where nghttp2 has no such limit. Distributions added it without a change of version. */
/* NOLINTBEGIN(readability-redundant-declaration) */
__attribute__((weak)) void
nghttp2_option_set_stream_reset_rate_limit(nghttp2_option *option, uint64_t burst, uint64_t rate);
/* NOLINTEND(readability-redundant-declaration) */

void flood_replace_builtin(nghttp2_option *option)
{
    if (nghttp2_option_set_stream_reset_rate_limit)
        nghttp2_option_set_stream_reset_rate_limit(option, ENDLESS_RESETS, ENDLESS_RESETS);
}

void flood_note_reply(struct flood *flood)
{
    flood->debt -= (uint32_t)min_u64(FLOOD_PER_REPLY, flood->debt);
}

bool flood_allows_waste(struct flood *flood, uint64_t now_ms, uint64_t sent)
{
    uint64_t credit = now_ms / FLOOD_FRAME_MS + sent / FLOOD_FRAME_BYTES;
    flood->debt -= (uint32_t)min_u64(credit - flood->credit, flood->debt);
    flood->credit = credit;
    return ++flood->debt <= FLOOD_BURST;
}

bool flood_allows_frame(struct flood *flood, const nghttp2_frame_hd *frame, uint64_t now_ms,
                        uint64_t sent)
{
    switch (frame->type) {
    case NGHTTP2_HEADERS:
        flood->continuations = 0;
        return true;
    case NGHTTP2_CONTINUATION:
        return ++flood->continuations <= FLOOD_CONTINUATIONS;
    case NGHTTP2_WINDOW_UPDATE:
    case NGHTTP2_PRIORITY: /* Some clients send one of these for each request. */
    case NGHTTP2_PRIORITY_UPDATE:
        return true;
    case NGHTTP2_DATA:
        return frame->length > 0 || frame->flags & NGHTTP2_FLAG_END_STREAM ||
               flood_allows_waste(flood, now_ms, sent);
    default:
        return flood_allows_waste(flood, now_ms, sent);
    }
}
