#include "server/http/http1_parser.h"

#include <http_parser.h>

#define LONGEST_METHOD 16
/* What on_headers_complete returns to end the message there. */
#define STOP_AFTER_HEAD 2

struct parse {
    struct exchange *exchange;
    struct http1_head *head;
    bool is_complete;
};

void http1_parser_init(void)
{
    http_parser_set_max_header_size(INT32_MAX); /* Ours is checked first. */
}

bool http1_could_start_request(struct text start)
{
    static const http_parser_settings no_callbacks;
    http_parser parser;
    http_parser_init(&parser, HTTP_REQUEST);
    if (start.length > 0)
        http_parser_execute(&parser, &no_callbacks, start.data,
                            min_u64(start.length, LONGEST_METHOD));
    return parser.http_errno == HPE_OK;
}

/* The head is parsed in one piece, so each of these gets a whole token. */

static int on_url(http_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    exchange_set_method(parse->exchange, text_of(http_method_str(parser->method)));
    parse->exchange->target = (struct text){at, length};
    return 0;
}

static int on_header_name(http_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    char *name = (char *)at;
    for (size_t i = 0; i < length; i++) {
        if (name[i] == ' ')
            return !exchange_refuse(parse->exchange, 400, "A header's name has a space in it");
        if (name[i] >= 'A' && name[i] <= 'Z')
            name[i] += 'a' - 'A';
    }
    return !exchange_add_header(parse->exchange, (struct text){name, length}, TEXT(""));
}

static int on_header_value(http_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    struct text value = text_trim((struct text){at, length});
    /* The library checks every byte but the first. */
    if (value.length > 0 && ((unsigned char)value.data[0] < ' ' || value.data[0] == 0x7f))
        return !exchange_refuse(parse->exchange, 400, "A header has a control character in it");
    parse->exchange->fields.last->value = value;
    return 0;
}

static int on_head_end(http_parser *parser)
{
    struct parse *parse = parser->data;
    parse->is_complete = true;
    *parse->head = (struct http1_head){parser->http_major, parser->http_minor,
                                       http_should_keep_alive(parser) != 0};
    return STOP_AFTER_HEAD;
}

bool http1_parse_head(struct exchange *exchange, char *bytes, size_t length,
                      struct http1_head *head)
{
    static const http_parser_settings callbacks = {.on_url = on_url,
                                                   .on_header_field = on_header_name,
                                                   .on_header_value = on_header_value,
                                                   .on_headers_complete = on_head_end};
    struct parse parse = {.exchange = exchange, .head = head};
    http_parser parser = {.data = &parse};
    http_parser_init(&parser, HTTP_REQUEST);
    size_t parsed = http_parser_execute(&parser, &callbacks, bytes, length);
    if (parser.http_errno == HPE_OK && parse.is_complete && parsed == length)
        return true;
    if (parser.http_errno == HPE_INVALID_METHOD && bytes[0] >= 'A' && bytes[0] <= 'Z')
        return exchange_refuse(exchange, 501, "The request's method is unknown");
    return exchange_refuse(exchange, 400, "The request is malformed: %s",
                           parser.http_errno == HPE_OK ? "its head ends in the wrong place"
                                                       : http_errno_description(parser.http_errno));
}
