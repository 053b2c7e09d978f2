#include "shard/import/lines.h"

#include <errno.h>
#include <inttypes.h>

#define READ_SIZE (256 * KIB)

static void discard_front(struct buffer *buffer, size_t length)
{
    if (length > 0)
        memmove(buffer->data, buffer->data + length, buffer->length -= length);
}

bool bytes_peek(struct bytes *bytes, size_t length, struct text *out, struct error *err)
{
    const struct import_source *source = &bytes->source;
    struct buffer *held = &bytes->held;
    *out = TEXT("");
    while (source->read && !bytes->ended && held->length - bytes->at < length) {
        discard_front(held, bytes->at);
        bytes->at = 0;
        size_t count = 0;
        char *room = buffer_extend(held, READ_SIZE);
        if (!room)
            return error_no_memory(err);
        bool ok = source->read(source->context, room, READ_SIZE, &count, err);
        held->length -= READ_SIZE - count;
        if (!ok)
            return false;
        bytes->ended = count == 0;
    }
    struct text all = source->bytes.data ? source->bytes : buffer_text(held);
    *out = (struct text){all.data + bytes->at, all.length - bytes->at};
    return true;
}

void bytes_close(struct bytes *bytes)
{
    buffer_free(&bytes->held);
}

static const char *encoding_of(struct text start)
{
    if (start.length < 2)
        return NULL;
    if (text_skip(&start, TEXT("\xff\xfe")) || (start.data[0] != '\0' && start.data[1] == '\0'))
        return "UTF-16LE";
    if (text_skip(&start, TEXT("\xfe\xff")) || (start.data[0] == '\0' && start.data[1] != '\0'))
        return "UTF-16BE";
    return NULL;
}

static void end_early(struct lines *lines, const char *fault)
{
    lines->fault = fault;
    lines->ended = true;
}

/* Each of these two appends to the text, and returns how much of `raw` it used. */
static size_t copy_raw(struct lines *lines, struct text raw)
{
    buffer_append_text(&lines->text, raw);
    return raw.length;
}

static size_t convert_raw(struct lines *lines, struct text raw)
{
    size_t in_left = raw.length, out_left = 4 * raw.length + 16;
    char *in = (char *)raw.data, *out = buffer_extend(&lines->text, out_left);
    if (!out)
        return 0;
    bool failed = iconv(lines->converter, &in, &in_left, &out, &out_left) == (size_t)-1;
    lines->text.length -= out_left;
    if (failed && (errno == EILSEQ || in_left == raw.length))
        end_early(lines, "is not valid in the file's encoding; name that with --encoding");
    return raw.length - in_left;
}

static void unify_line_ends(struct lines *lines, size_t from)
{
    char *start = lines->text.data + from, *end = lines->text.data + lines->text.length;
    if (!lines->after_cr && !memchr(start, '\r', (size_t)(end - start)))
        return;
    char *out = start;
    for (const char *at = start; at < end; at++) {
        char c = *at;
        if (c != '\n' || !lines->after_cr)
            *out++ = (char)(c == '\r' ? '\n' : c);
        lines->after_cr = c == '\r';
    }
    lines->text.length = (size_t)(out - lines->text.data);
}

static bool read_more(struct lines *lines, struct error *err)
{
    struct text raw;
    if (!bytes_peek(lines->bytes, 8, &raw, err)) /* More than any one character. */
        return false;
    if (raw.length == 0)
        return lines->ended = true;
    raw.length = min_u64(raw.length, READ_SIZE);
    discard_front(&lines->text, lines->start);
    lines->at -= lines->start;
    lines->start = 0;
    size_t from = lines->text.length;
    bytes_skip(lines->bytes, lines->converts ? convert_raw(lines, raw) : copy_raw(lines, raw));
    if (lines->text.failed)
        return error_no_memory(err);
    const char *nul = memchr(lines->text.data + from, '\0', lines->text.length - from);
    if (nul) {
        lines->text.length = (size_t)(nul - lines->text.data);
        end_early(lines, "has a NUL byte, so it is not text. If this is word2vec's binary form, "
                         "save it as text");
    }
    unify_line_ends(lines, from);
    return true;
}

static struct text text_ahead(const struct lines *lines)
{
    struct text all = buffer_text(&lines->text);
    return (struct text){all.data + lines->at, all.length - lines->at};
}

static bool read_ahead(struct lines *lines, size_t length, struct error *err)
{
    while (!lines->ended && text_ahead(lines).length < length)
        if (!read_more(lines, err))
            return false;
    return true;
}

bool lines_open(struct lines *lines, struct bytes *bytes, const char *encoding, struct error *err)
{
    *lines = (struct lines){.bytes = bytes};
    struct text start;
    if (!bytes_peek(bytes, 2, &start, err))
        return false;
    if (encoding || (encoding = encoding_of(start))) {
        lines->converter = iconv_open("UTF-8", encoding);
        if ((intptr_t)lines->converter == -1)
            return error_set(err, ERROR_INVALID, "the encoding '%s' is not one that iconv knows",
                             encoding);
        lines->converts = true;
    }
    if (!read_ahead(lines, strlen(BYTE_ORDER_MARK), err))
        return false;
    start = text_ahead(lines);
    lines->at = text_skip(&start, TEXT(BYTE_ORDER_MARK)) ? strlen(BYTE_ORDER_MARK) : 0;
    return true;
}

void lines_close(struct lines *lines)
{
    if (lines->converts)
        iconv_close(lines->converter);
    buffer_free(&lines->text);
}

enum flow lines_extend(struct lines *lines, struct text *line, struct error *err)
{
    for (size_t searched = 0;;) {
        struct text ahead = text_ahead(lines);
        const char *end = memchr(ahead.data + searched, '\n', ahead.length - searched);
        searched = end ? (size_t)(end - ahead.data) : ahead.length;
        size_t before = lines->at - lines->start;
        if (before + searched >= IMPORT_LINE_MAX) {
            error_set(err, ERROR_LIMIT, "line %" PRIu64 " is longer than %" PRIu64 " MiB",
                      lines->number + 1, IMPORT_LINE_MAX / MIB);
            return FLOW_ERROR;
        }
        if (!end && lines->fault) {
            error_set(err, ERROR_INVALID, "line %" PRIu64 " %s", lines->number + 1, lines->fault);
            return FLOW_ERROR;
        }
        if (end || (lines->ended && searched > 0)) {
            *line = (struct text){ahead.data - before, before + searched};
            lines->at += searched + (end != NULL);
            lines->number++;
            return FLOW_DATA;
        }
        if (lines->ended)
            return FLOW_END;
        if (!read_more(lines, err))
            return FLOW_ERROR;
    }
}

enum flow lines_next(struct lines *lines, struct text *line, struct error *err)
{
    lines->start = lines->at;
    return lines_extend(lines, line, err);
}

enum flow lines_next_filled(struct lines *lines, struct text *line, struct error *err)
{
    enum flow flow;
    do
        flow = lines_next(lines, line, err);
    while (flow == FLOW_DATA && text_trim(*line).length == 0);
    return flow;
}

void skip_joined_mark(struct text *line)
{
    struct text rest = *line;
    if (text_skip(&rest, TEXT(BYTE_ORDER_MARK)) && rest.length > 0 && rest.data[0] != ' ')
        *line = rest;
}

bool lines_sample(struct lines *lines, struct lines *sample, struct error *err)
{
    if (!read_ahead(lines, IMPORT_LINE_MAX + 1, err))
        return false;
    *sample = *lines;
    sample->ended = true;
    struct text ahead = text_ahead(lines);
    const char *end =
        ahead.length > IMPORT_LINE_MAX ? memrchr(ahead.data, '\n', IMPORT_LINE_MAX) : NULL;
    if (end) {
        sample->text.length = (size_t)(end + 1 - lines->text.data);
        sample->fault = NULL;
    }
    return true;
}
