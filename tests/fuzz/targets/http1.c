/* The HTTP/1 protocol, on a connection without a socket. However the bytes are split, the same
 * requests must come out of them. */
#include <stdlib.h>

#include "base/checksum.h"
#include "server/http/exchange.h"
#include "server/http/http1_parser.h"
#include "server/node.h"
#include "tests/fuzz/target.h"

struct traffic {
    uint64_t count, digest;
    bool is_clean; /* All of the input was requests. */
};

static struct traffic traffic;
static struct site site;
static struct worker worker = {.site = &site};

static void note(struct text text, const char *forbidden)
{
    for (size_t i = 0; forbidden && i < text.length; i++)
        REQUIRE(!strchr(forbidden, text.data[i]));
    traffic.digest = checksum(text.data, text.length, traffic.digest + 1);
}

static void handle(void *context, struct request *request, enum listener_kind listener)
{
    (void)context, (void)listener;
    const struct exchange *exchange = exchange_of(request);
    traffic.count++;
    REQUIRE(request->path.length > 0 && request->path.data[0] == '/');
    note(request->method_name, " \r\n");
    note(request->path, " ?\r\n");
    note(request->query, " \r\n");
    note(request->body, NULL);
    for (const struct field *field = exchange->fields.first; field; field = field->next) {
        note(field->name, " \t:\r\n");
        note(field->value, "\r\n");
    }
    uint64_t length;
    struct text stated = request_header(request, TEXT("content-length"));
    if (stated.data && request->method != METHOD_OTHER) {
        REQUIRE(!request_header(request, TEXT("transfer-encoding")).data);
        REQUIRE(text_to_u64(stated, &length) && length == request->body.length);
    }
    reply_send(request, 204, TEXT(""));
}

static struct traffic serve(struct text input, size_t piece_size)
{
    struct connection connection = {.worker = &worker,
                                    .fd = -1,
                                    .protocol = &http1_protocol,
                                    .serving = true,
                                    .turn_size = MIB,
                                    .output = output_create()};
    list_init(&connection.news);
    traffic = (struct traffic){0};
    if (connection.output && http1_protocol.open(&connection)) {
        struct text waiting = {input.data, 0};
        for (size_t fed = 0, piece; fed < input.length; fed += piece) {
            waiting.length += piece = min_u64(piece_size, input.length - fed);
            http1_protocol.advance(&connection, &waiting);
        }
        traffic.is_clean = connection.phase == PHASE_OPEN && waiting.length == 0 &&
                           connection_has_room(&connection);
        http1_protocol.close(&connection);
    }
    if (connection.output)
        output_destroy(connection.output);
    for (; worker.spare_exchange_count > 0; worker.spare_exchange_count--)
        free(CONTAINER_OF(list_pop(&worker.spare_exchanges), struct exchange, link));
    REQUIRE(connection.request_bytes == 0 && site.request_bytes == 0);
    return traffic;
}

static bool parse_requests(struct text input)
{
    struct traffic whole = serve(input, input.length);
    if (!memory_is_short()) {
        struct traffic split = serve(input, 1 + input.length % 7);
        REQUIRE(whole.count == split.count && whole.digest == split.digest);
    }
    observe_number(whole.digest);
    return whole.is_clean && whole.count > 0;
}

static void sow(void)
{
    http1_parser_init();
    site.settings = fuzz_node()->settings;
    site.handler = handle;
    list_init(&worker.spare_exchanges);
    seed(parse_requests,
         TEXT("GET /m/a?b=c HTTP/1.1\r\nHost: h\r\nRange: bytes=0-1\r\nA: 1\r\na: 2\r\n\r\n"
              "HEAD http://h:1?q HTTP/1.0\nConnection: keep-alive\n\n"));
    seed(parse_requests,
         TEXT("POST /r HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\nabc"
              "POST /r HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
              "2;x=\"y\"\r\nab\r\nA\r\n0123456789\r\n0\r\nT: v\r\n\r\n"));
    seed_refused(parse_requests, TEXT("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 5\r\n"
                                      "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"));
}

const struct fuzz_target http1_target = {
    "http1",
    {parse_requests},
    sow,
    "\r\n \r\n\r\n Content-Length: Transfer-Encoding: chunked Connection: close Upgrade: Host: "
    "Expect: "
    "OPTIONS CONNECT PUT HTTP/1.0 HTTP/2.0 https:// ffffffffffffffff"};
