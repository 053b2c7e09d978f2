#include "server/http/http1_parser.h"

#include "server/http/http1_framing.h"

#ifdef HAVE_LLHTTP
#include <llhttp.h>
typedef llhttp_t library_parser;
typedef llhttp_settings_t library_callbacks;
#define method_name llhttp_method_name
#define should_keep_alive llhttp_should_keep_alive
#define WANTS_ASCII_TARGETS (LLHTTP_VERSION_MAJOR >= 9)
#else
#include <http_parser.h>
typedef http_parser library_parser;
typedef http_parser_settings library_callbacks;
#define method_name http_method_str
#define should_keep_alive http_should_keep_alive
#define WANTS_ASCII_TARGETS false
#endif

#define LONGEST_METHOD 16
/* What on_headers_complete returns to end the message there. */
#define STOP_AFTER_HEAD 2

struct parse {
    struct exchange *exchange;
    struct http1_head *head;
    bool is_complete;
};

struct outcome {
    const char *fault; /* Or NULL. */
    bool method_is_unknown, took_all;
};

#ifdef HAVE_LLHTTP

void http1_parser_init(void)
{
}

/* Takes what comes before the first LF that has no CR. */
static struct text take_until_bare_lf(struct text *input)
{
    const char *end = input->data + input->length;
    const char *at = memchr(input->data, '\n', input->length);
    while (at && at > input->data && at[-1] == '\r')
        at = memchr(at + 1, '\n', (size_t)(end - at - 1));
    return input_take(input, (size_t)((at ? at : end) - input->data));
}

/* llhttp refuses a line that ends in LF alone, as typed ones do, so it is shown a CRLF there. */
static struct outcome run_parser(const library_callbacks *callbacks, struct parse *parse,
                                 struct text input)
{
    llhttp_t parser;
    llhttp_init(&parser, HTTP_REQUEST, callbacks);
    parser.data = parse;
    parser.lenient_flags |= LENIENT_VERSION; /* The caller judges it. */
    llhttp_errno_t status = HPE_OK;
    struct text piece = input;
    while (status == HPE_OK && input.length > 0) {
        piece = take_until_bare_lf(&input);
        if (piece.length == 0 && text_skip(&input, TEXT("\n")))
            piece = TEXT("\r\n");
        status = llhttp_execute(&parser, piece.data, piece.length);
    }
    if (status == HPE_OK)
        return (struct outcome){.took_all = true};
    if (status == HPE_PAUSED_UPGRADE)
        return (struct outcome){.took_all = input.length == 0 && llhttp_get_error_pos(&parser) ==
                                                                     piece.data + piece.length};
    return (struct outcome){.fault = llhttp_get_error_reason(&parser),
                            .method_is_unknown = status == HPE_INVALID_METHOD};
}

/* llhttp would also take RTSP. The protocol's name lies before `at`, in the same line. */
static int on_version(llhttp_t *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    if (length == 0 || memcmp(at - strlen("HTTP/"), "HTTP/", strlen("HTTP/")) == 0)
        return 0;
    return !exchange_refuse(parse->exchange, 400, "The request is not HTTP");
}

#else

void http1_parser_init(void)
{
    http_parser_set_max_header_size(INT32_MAX); /* Ours is checked first. */
}

static struct outcome run_parser(const library_callbacks *callbacks, struct parse *parse,
                                 struct text input)
{
    http_parser parser = {.data = parse};
    http_parser_init(&parser, HTTP_REQUEST);
    size_t parsed = http_parser_execute(&parser, callbacks, input.data, input.length);
    if (parser.http_errno == HPE_OK)
        return (struct outcome){.took_all = parsed == input.length};
    return (struct outcome){.fault = http_errno_description(parser.http_errno),
                            .method_is_unknown = parser.http_errno == HPE_INVALID_METHOD};
}

#endif

/* Clients such as curl send a query's UTF-8 unescaped, which llhttp 9 refuses. So it is shown a
 * letter for each such byte of the first line. This says how far those reach. */
static size_t length_to_disguise(struct text input)
{
    size_t length = 0;
    for (size_t i = 0; WANTS_ASCII_TARGETS && i < input.length && input.data[i] != '\n'; i++)
        if ((unsigned char)input.data[i] > 0x7f)
            length = i + 1;
    return length;
}

static void disguise(char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)bytes[i] > 0x7f)
            bytes[i] = 'x';
}

bool http1_could_start_request(struct text start)
{
    static const library_callbacks no_callbacks;
    if (start.length == 0)
        return true;
    char bytes[LONGEST_METHOD];
    struct text copy = {bytes, min_u64(start.length, sizeof bytes)};
    memcpy(bytes, start.data, copy.length);
    disguise(bytes, length_to_disguise(copy));
    return !run_parser(&no_callbacks, NULL, copy).fault;
}

/* No line is parsed in pieces, so each of these gets a whole token. At most an empty part follows.
 */

static int on_url(library_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    if (length == 0)
        return 0;
    exchange_set_method(parse->exchange, text_of(method_name(parser->method)));
    parse->exchange->target = (struct text){at, length};
    return 0;
}

static int on_header_name(library_parser *parser, const char *at, size_t length)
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

static int on_header_value(library_parser *parser, const char *at, size_t length)
{
    struct parse *parse = parser->data;
    struct text value = text_trim((struct text){at, length});
    if (value.length == 0)
        return 0;
    /* http-parser checks every byte but the first. */
    if ((unsigned char)value.data[0] < ' ' || value.data[0] == 0x7f)
        return !exchange_refuse(parse->exchange, 400, "A header has a control character in it");
    parse->exchange->fields.last->value = value;
    return 0;
}

static int on_head_end(library_parser *parser)
{
    struct parse *parse = parser->data;
    parse->is_complete = true;
    *parse->head =
        (struct http1_head){parser->http_major, parser->http_minor, should_keep_alive(parser) != 0};
    return STOP_AFTER_HEAD;
}

bool http1_parse_head(struct exchange *exchange, char *bytes, size_t length,
                      struct http1_head *head)
{
    static const library_callbacks callbacks = {
        .on_url = on_url,
#ifdef HAVE_LLHTTP
        .on_version = on_version,
#endif
        .on_header_field = on_header_name,
        .on_header_value = on_header_value,
        .on_headers_complete = on_head_end,
    };
    struct parse parse = {.exchange = exchange, .head = head};
    size_t disguised = length_to_disguise((struct text){bytes, length});
    char *original = NULL;
    if (disguised > 0) {
        if (!(original = exchange_alloc(exchange, disguised)))
            return exchange_refuse_for_memory(exchange);
        memcpy(original, bytes, disguised);
        disguise(bytes, disguised);
    }
    struct outcome outcome = run_parser(&callbacks, &parse, (struct text){bytes, length});
    if (original)
        memcpy(bytes, original, disguised);
    if (outcome.took_all && parse.is_complete)
        return true;
    if (outcome.method_is_unknown && bytes[0] >= 'A' && bytes[0] <= 'Z')
        return exchange_refuse(exchange, 501, "The request's method is unknown");
    return exchange_refuse(exchange, 400, "The request is malformed: %s",
                           outcome.fault ? outcome.fault : "its head ends in the wrong place");
}
