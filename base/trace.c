#include "base/trace.h"

#include <endian.h>
#include <stdlib.h>

#include "base/checksum.h"

/* VERSION-TRACE-PARENT-FLAGS, to which a later version may add. */
#define PARENT_SHAPE "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx"
enum {
    PARENT_LENGTH = sizeof PARENT_SHAPE - 1,
    PARENT_MAX = 256,
    W3C_ID_AT = 3,
    W3C_ID_LENGTH = 32,
    SPAN_ID_AT = 36,
    SPAN_ID_LENGTH = 16,
    LONG_MEMBER = 128 /* Of a tracestate. Longer ones are the first to go. */
};

/* All eight digits at once, as every request comes this way. */
static void write_digits(uint32_t value, char out[static 8])
{
    const uint64_t ones = 0x0101010101010101;
    uint64_t word = value;
    word = (word | word << 16) & 0x0000ffff0000ffff;
    word = (word | word << 8) & 0x00ff00ff00ff00ff;
    word = (word | word << 4) & 0x0f * ones;
    uint64_t is_letter = (word + 6 * ones) >> 4 & ones;
    word = htobe64(word + '0' * ones + is_letter * ('a' - '0' - 10));
    memcpy(out, &word, sizeof word);
}

struct text trace_make_id(uint64_t *serial, char out[static TRACE_MADE_ID_LENGTH])
{
    uint64_t number = scramble(++*serial);
    write_digits((uint32_t)(number >> 32), out);
    write_digits((uint32_t)number, out + 8);
    return (struct text){out, TRACE_MADE_ID_LENGTH};
}

static bool is_between(char c, char first, char last)
{
    return c >= first && c <= last;
}

bool trace_id_is_sane(struct text id)
{
    if (id.length == 0 || id.length > TRACE_ID_MAX)
        return false;
    for (size_t i = 0; i < id.length; i++) {
        char c = id.data[i];
        if (!is_between(c, '-', ':') && !is_between(c, 'a', 'z') && !is_between(c, '@', 'Z') &&
            c != '_' && c != '+' && c != '=')
            return false;
    }
    return id.length > 1 || id.data[0] != '-'; /* Which a log writes for none. */
}

static bool is_all_zeros(const char *digits, size_t length)
{
    return digits[0] == '0' && memcmp(digits, digits + 1, length - 1) == 0;
}

bool trace_parent_is_valid(struct text parent)
{
    if (parent.length < PARENT_LENGTH || parent.length > PARENT_MAX)
        return false;
    for (size_t i = 0; i < PARENT_LENGTH; i++) {
        char c = parent.data[i];
        if (PARENT_SHAPE[i] == '-' ? c != '-'
                                   : !is_between(c, '0', '9') && !is_between(c, 'a', 'f'))
            return false;
    }
    if (parent.length > PARENT_LENGTH &&
        (is_all_zeros(parent.data, 2) || parent.data[PARENT_LENGTH] != '-'))
        return false;
    for (size_t i = PARENT_LENGTH; i < parent.length; i++)
        if (!is_between(parent.data[i], '!', '~'))
            return false;
    return memcmp(parent.data, "ff", 2) != 0 &&
           !is_all_zeros(parent.data + W3C_ID_AT, W3C_ID_LENGTH) &&
           !is_all_zeros(parent.data + SPAN_ID_AT, SPAN_ID_LENGTH);
}

struct text trace_fit_state(struct text state, char out[static TRACE_STATE_MAX])
{
    for (size_t i = 0; i < state.length; i++)
        if (!is_between(state.data[i], ' ', '~') && state.data[i] != '\t')
            return (struct text){0};
    if (state.length <= TRACE_STATE_MAX)
        return state.length > 0 ? state : (struct text){0};
    size_t length = 0;
    for (struct text member; text_split(&state, ',', &member);) {
        member = text_trim(member);
        if (member.length == 0 || member.length > LONG_MEMBER)
            continue;
        if (length + (length > 0) + member.length > TRACE_STATE_MAX)
            break;
        if (length > 0)
            out[length++] = ',';
        memcpy(out + length, member.data, member.length);
        length += member.length;
    }
    return (struct text){length > 0 ? out : NULL, length};
}

struct text trace_w3c_id(const struct trace *trace)
{
    return trace->parent.data ? (struct text){trace->parent.data + W3C_ID_AT, W3C_ID_LENGTH}
                              : (struct text){0};
}

size_t trace_size(const struct trace *trace)
{
    return trace ? sizeof *trace + trace->id.length + trace->parent.length + trace->state.length
                 : 0;
}

static struct text move_to(char **at, struct text text)
{
    if (!text.data)
        return text;
    text.data = memcpy(*at, text.data, text.length);
    *at += text.length;
    return text;
}

struct trace *trace_copy(const struct trace *trace, void *memory)
{
    if (!trace)
        return NULL;
    struct trace *copy = memory;
    char *at = (char *)(copy + 1);
    copy->id = move_to(&at, trace->id);
    copy->parent = move_to(&at, trace->parent);
    copy->state = move_to(&at, trace->state);
    return copy;
}

struct trace *trace_clone(const struct trace *trace)
{
    void *memory = trace ? malloc(trace_size(trace)) : NULL;
    return memory ? trace_copy(trace, memory) : NULL;
}

void trace_append_headers(const struct trace *trace, struct buffer *lines)
{
    if (!trace)
        return;
    buffer_printf(lines, "X-Request-Id: %.*s\n", TEXT_ARGS(trace->id));
    if (trace->parent.data)
        buffer_printf(lines, "traceparent: %.*s\n", TEXT_ARGS(trace->parent));
    if (trace->state.data)
        buffer_printf(lines, "tracestate: %.*s\n", TEXT_ARGS(trace->state));
}
