#include "server/http/http1_framing.h"

#include "base/macros.h"

enum flow http1_scan_head(struct text input, size_t *scanned)
{
    for (;;) {
        const char *line = input.data + *scanned;
        const char *end = memchr(line, '\n', input.length - *scanned);
        if (!end)
            return FLOW_WAIT;
        size_t length = (size_t)(end - line);
        *scanned += length + 1;
        if (length > 0 && end[-1] == '\r')
            length--;
        if (length == 0)
            return FLOW_END;
        if (line[0] == ' ' || line[0] == '\t' || memchr(line, '\r', length))
            return FLOW_ERROR;
    }
}

/* Unlike in a head, only CRLF ends a line here. */
static enum flow take_line(struct text *input, struct text *line)
{
    const char *end = memchr(input->data, '\n', min_u64(input->length, LONGEST_CHUNK_LINE));
    if (!end)
        return input->length < LONGEST_CHUNK_LINE ? FLOW_WAIT : FLOW_ERROR;
    *line = input_take(input, (size_t)(end - input->data) + 1);
    if (!text_ends_with(*line, TEXT("\r\n")))
        return FLOW_ERROR;
    line->length -= 2;
    for (size_t i = 0; i < line->length; i++)
        if ((unsigned char)line->data[i] < ' ' && line->data[i] != '\t')
            return FLOW_ERROR;
    return FLOW_DATA;
}

static bool parse_size(struct text line, uint64_t *size)
{
    size_t count = 0;
    *size = 0;
    for (uint8_t digit; count < line.length; count++) {
        if (!hex_decode((struct text){(char[]){'0', line.data[count]}, 2}, &digit, 1))
            break;
        if (*size >> 60 != 0)
            return false;
        *size = *size << 4 | digit;
    }
    input_take(&line, count);
    struct text extensions = text_trim(line);
    return count > 0 && (line.length == 0 || text_skip(&extensions, TEXT(";")));
}

/* FLOW_DATA to go on. */
static enum flow read_line(struct chunked *chunked, struct text line)
{
    if (chunked->expecting == CHUNK_TRAILERS)
        return line.length == 0                      ? FLOW_END
               : memchr(line.data, ':', line.length) ? FLOW_DATA
                                                     : FLOW_ERROR;
    if (chunked->expecting == CHUNK_DATA_END) {
        chunked->expecting = CHUNK_SIZE;
        return line.length == 0 ? FLOW_DATA : FLOW_ERROR;
    }
    if (!parse_size(line, &chunked->left))
        return FLOW_ERROR;
    chunked->expecting = chunked->left > 0 ? CHUNK_DATA : CHUNK_TRAILERS;
    return FLOW_DATA;
}

enum flow http1_next_chunk(struct chunked *chunked, struct text *input, struct text *data)
{
    while (chunked->expecting != CHUNK_DATA) {
        struct text line;
        enum flow flow = take_line(input, &line);
        if (flow == FLOW_DATA)
            flow = read_line(chunked, line);
        if (flow != FLOW_DATA)
            return flow;
    }
    *data = input_take(input, chunked->left);
    chunked->left -= data->length;
    if (chunked->left == 0)
        chunked->expecting = CHUNK_DATA_END;
    return data->length > 0 ? FLOW_DATA : FLOW_WAIT;
}
