#include "shard/loader/byteranges.h"

#include "base/macros.h"

#define FRAMING_MAX (4 * KIB)

bool content_range_parse(struct text value, struct content_range *out)
{
    struct text first;
    struct text last;
    if (!text_skip(&value, TEXT("bytes ")) || !text_split(&value, '-', &first) ||
        !text_split(&value, '/', &last) || !text_to_u64(first, &out->first) ||
        !text_to_u64(last, &out->end) || !text_to_u64(value, &out->size) || out->first > out->end ||
        out->end >= out->size)
        return false;
    out->end++;
    return true;
}

/* The trimmed value, if the text is that name, the separator and a value; else absent. */
static struct text value_of(struct text text, struct text name, char separator)
{
    struct text found;
    if (!text_split(&text, separator, &found) || !text_equals_nocase(text_trim(found), name))
        return (struct text){0};
    return text.data ? text_trim(text) : text;
}

bool byteranges_start(struct byteranges *parser, struct text content_type)
{
    *parser = (struct byteranges){.boundary = "--"};
    struct text rest = value_of(content_type, TEXT("multipart/byteranges"), ';');
    for (struct text parameter; text_split(&rest, ';', &parameter);) {
        struct text boundary = value_of(parameter, TEXT("boundary"), '=');
        if (text_skip(&boundary, TEXT("\"")) && text_ends_with(boundary, TEXT("\"")))
            boundary.length--;
        if (boundary.length)
            return text_copy(boundary, parser->boundary + 2, sizeof parser->boundary - 2);
    }
    return false;
}

static enum byteranges_step read_head_line(struct byteranges *parser, struct text line)
{
    struct text range = value_of(line, TEXT("Content-Range"), ':');
    if (range.data && !content_range_parse(range, &parser->part))
        return BYTERANGES_MALFORMED;
    if (line.length)
        return BYTERANGES_MORE;
    parser->place = IN_PART;
    parser->left = parser->part.end - parser->part.first;
    parser->framing = 0;
    return parser->left ? BYTERANGES_PART : BYTERANGES_MALFORMED;
}

/* A part is measured by its range, so a boundary in the wrong place shows a wrong length. */
static enum byteranges_step read_line(struct byteranges *parser, struct text line)
{
    if (parser->place == IN_PART_HEAD)
        return read_head_line(parser, text_trim(line));
    if (parser->place == AFTER_PART) {
        parser->place = BEFORE_BOUNDARY;
        return text_equals(line, TEXT("\r\n")) ? BYTERANGES_MORE : BYTERANGES_MALFORMED;
    }
    line = text_trim(line);
    bool is_preamble = line.length == 0 && parser->part.size == 0;
    if (is_preamble || parser->place == AFTER_LAST_PART)
        return BYTERANGES_MORE;
    if (!text_skip(&line, text_of(parser->boundary)) ||
        (line.length && !text_equals(line, TEXT("--"))))
        return BYTERANGES_MALFORMED;
    parser->place = line.length ? AFTER_LAST_PART : IN_PART_HEAD;
    parser->part = (struct content_range){0};
    return BYTERANGES_MORE;
}

static struct text take(struct text *input, size_t length)
{
    struct text taken = {input->data, length};
    *input = (struct text){input->data + length, input->length - length};
    return taken;
}

enum byteranges_step byteranges_next(struct byteranges *parser, struct text *input,
                                     struct text *bytes)
{
    if (parser->place == IN_PART && input->length) {
        *bytes = take(input, min_u64(parser->left, input->length));
        if ((parser->left -= bytes->length) == 0)
            parser->place = AFTER_PART;
        return BYTERANGES_BYTES;
    }
    enum byteranges_step step = BYTERANGES_MORE;
    while (step == BYTERANGES_MORE && input->length) {
        if (++parser->framing > FRAMING_MAX || parser->line_length == sizeof parser->line)
            return BYTERANGES_MALFORMED;
        char c = parser->line[parser->line_length++] = *take(input, 1).data;
        if (c == '\n') {
            step = read_line(parser, (struct text){parser->line, parser->line_length});
            parser->line_length = 0;
        }
    }
    return step;
}

bool byteranges_finish(struct byteranges *parser)
{
    if (parser->place == BEFORE_BOUNDARY) /* The last line needs no line break. */
        read_line(parser, (struct text){parser->line, parser->line_length});
    return parser->place == AFTER_LAST_PART;
}
