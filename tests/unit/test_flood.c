#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "server/http/flood.h"

#define START_MS 123456780
#define ENDLESS 100000

static size_t allowed(struct flood *flood, nghttp2_frame_hd frame, uint64_t now_ms, uint64_t sent)
{
    size_t count = 0;
    while (count < ENDLESS && flood_allows_frame(flood, &frame, now_ms, sent))
        count++;
    return count;
}

static void only_frames_that_do_no_work_run_out(void **state)
{
    (void)state;
    const struct {
        nghttp2_frame_hd frame;
        size_t most;
    } cases[] = {
        {{.type = NGHTTP2_RST_STREAM}, 1000},
        {{.type = NGHTTP2_PING}, 1000},
        {{.type = NGHTTP2_SETTINGS}, 1000},
        {{.type = NGHTTP2_DATA}, 1000},
        {{.type = NGHTTP2_CONTINUATION, .length = 1}, 8},
        {{.type = NGHTTP2_DATA, .length = 1}, ENDLESS},
        {{.type = NGHTTP2_DATA, .flags = NGHTTP2_FLAG_END_STREAM}, ENDLESS},
        {{.type = NGHTTP2_HEADERS}, ENDLESS},
        {{.type = NGHTTP2_WINDOW_UPDATE}, ENDLESS},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        assert_int_equal(allowed(&(struct flood){0}, cases[i].frame, START_MS, 0), cases[i].most);
}

static void time_and_replies_earn_more_up_to_one_burst(void **state)
{
    (void)state;
    struct flood flood = {0};
    const nghttp2_frame_hd ping = {.type = NGHTTP2_PING};
    assert_int_equal(allowed(&flood, ping, START_MS, 0), 1000);
    /* The frame that was refused is owed too. */
    assert_int_equal(allowed(&flood, ping, START_MS + 1000, 0), 99);
    assert_int_equal(allowed(&flood, ping, START_MS + 1000, 50 * FLOOD_FRAME_BYTES), 49);
    assert_int_equal(allowed(&flood, ping, START_MS + 86400000, 50 * FLOOD_FRAME_BYTES), 1000);
}

static void a_whole_reply_earns_two_but_none_in_advance(void **state)
{
    (void)state;
    struct flood flood = {0};
    const nghttp2_frame_hd ping = {.type = NGHTTP2_PING};
    flood_note_reply(&flood);
    assert_int_equal(allowed(&flood, ping, START_MS, 0), 1000);
    for (int reply = 0; reply < 10; reply++)
        flood_note_reply(&flood);
    assert_int_equal(allowed(&flood, ping, START_MS, 0), 19);
}

static void each_head_may_be_continued(void **state)
{
    (void)state;
    struct flood flood = {0};
    for (int head = 0; head < 3; head++) {
        assert_true(flood_allows_frame(&flood, &(nghttp2_frame_hd){.type = NGHTTP2_HEADERS}, 0, 0));
        assert_int_equal(allowed(&flood, (nghttp2_frame_hd){.type = NGHTTP2_CONTINUATION}, 0, 0),
                         8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_frames_that_do_no_work_run_out),
        cmocka_unit_test(time_and_replies_earn_more_up_to_one_burst),
        cmocka_unit_test(a_whole_reply_earns_two_but_none_in_advance),
        cmocka_unit_test(each_head_may_be_continued),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
