#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "server/http/http1_framing.h"

/* Offers the wire `step` bytes at a time, and leaves in *rest what follows the body. */
static enum flow decode(struct text wire, size_t step, struct buffer *body, struct text *rest)
{
    struct chunked chunked = {0};
    struct text input = {wire.data, 0};
    for (;;) {
        struct text data;
        enum flow flow = http1_next_chunk(&chunked, &input, &data);
        *rest = (struct text){input.data, (size_t)(wire.data + wire.length - input.data)};
        if (flow == FLOW_DATA)
            buffer_append_text(body, data);
        else if (flow == FLOW_WAIT && input.length < rest->length)
            input.length = min_u64(input.length + step, rest->length);
        else
            return flow;
    }
}

static void chunks_decode_the_same_however_they_are_split(void **state)
{
    (void)state;
    struct text wire = TEXT("3\r\nabc\r\n00A ;x=\"y\"\r\n\r\n0\r\n\r\nxyz\r\n0\r\nA: b\r\n\r\nGET");
    for (size_t step = 1; step <= wire.length; step++) {
        struct buffer body = {0};
        struct text rest;
        assert_int_equal(decode(wire, step, &body, &rest), FLOW_END);
        assert_string_equal(body.data, "abc\r\n0\r\n\r\nxyz");
        assert_true(text_equals(rest, TEXT("GET")));
        buffer_free(&body);
    }
}

static void ambiguous_chunks_are_errors(void **state)
{
    (void)state;
    char endless[LONGEST_CHUNK_LINE + 1] = {0};
    memset(endless, '0', LONGEST_CHUNK_LINE);
    const char *const wires[] = {"\r\n",        "1\na\r\n",       "1\r\na\n",
                                 "1\r\nab\r\n", " 1\r\n",         "1 \r\n",
                                 "0x1\r\n",     "-1\r\n",         "1;a\rb\r\n",
                                 "1;a\nb\r\n",  "0\r\nGET /\r\n", "10000000000000000\r\n",
                                 endless};
    for (size_t i = 0; i < COUNT_OF(wires); i++) {
        struct buffer body = {0};
        struct text rest;
        assert_int_equal(decode(text_of(wires[i]), 1, &body, &rest), FLOW_ERROR);
        buffer_free(&body);
    }
}

static void a_head_ends_at_its_first_empty_line(void **state)
{
    (void)state;
    const char *const heads[] = {"GET / HTTP/1.1\r\nA: b\r\n\r\n", "GET / HTTP/1.0\n\n"};
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        size_t scanned = 0;
        struct text head = text_of(heads[i]);
        for (size_t length = 0; length < head.length; length++)
            assert_int_equal(http1_scan_head((struct text){head.data, length}, &scanned),
                             FLOW_WAIT);
        assert_int_equal(http1_scan_head(head, &scanned), FLOW_END);
        assert_int_equal(scanned, head.length);
    }
    assert_int_equal(http1_scan_head(TEXT("A\r\n\tb\r\n\r\n"), &(size_t){0}), FLOW_ERROR);
    assert_int_equal(http1_scan_head(TEXT("A\r\n\r\r\n"), &(size_t){0}), FLOW_ERROR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_decode_the_same_however_they_are_split),
        cmocka_unit_test(ambiguous_chunks_are_errors),
        cmocka_unit_test(a_head_ends_at_its_first_empty_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
