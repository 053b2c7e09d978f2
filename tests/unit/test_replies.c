/* A real server whose handler does what no route should, and a client on loopback. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buffer.h"
#include "server/http/server.h"

static atomic_int closed_requests;

/* Follows the request's query: d gives "data", w waits and resumes at once, x fails. */
struct script {
    struct producer producer;
    struct request *request;
    size_t at;
};

static enum flow follow_script(struct producer *producer, size_t limit, struct span *out)
{
    (void)limit;
    struct script *script = CONTAINER_OF(producer, struct script, producer);
    struct text steps = script->request->query;
    if (script->at == steps.length)
        return FLOW_END;
    char step = steps.data[script->at++];
    if (step == 'w')
        reply_resume(script->request);
    if (step == 'd')
        *out = (struct span){.data = (const uint8_t *)"data", .length = 4};
    return step == 'd' ? FLOW_DATA : step == 'w' ? FLOW_WAIT : FLOW_ERROR;
}

static void count_close(void *state)
{
    (void)state;
    closed_requests++;
}

/* The path is the length to announce, or anything else for none. */
static void handle(void *context, struct request *request, enum listener_kind listener)
{
    (void)context;
    (void)listener;
    uint64_t length = REPLY_LENGTH_UNKNOWN;
    text_to_u64((struct text){request->path.data + 1, request->path.length - 1}, &length);
    request_on_close(request, count_close, NULL);
    reply_header(request, TEXT("long"), TEXT("a\r\nset-cookie: b\x7f\xc3\xa9 is long enough"));
    reply_header(request, TEXT("short"), TEXT("a\nb\r\n"));
    for (int i = 0; i < 100 && text_equals(request->path, TEXT("/headers")); i++)
        reply_header(request, TEXT("many"), TEXT("x"));
    struct script *script = request_alloc(request, sizeof *script);
    *script = (struct script){.producer.pull = follow_script, .request = request};
    reply_stream(request, 200, length, &script->producer);
}

static int start_server(void **state)
{
    static struct address address = {.host = "127.0.0.1"};
    static const struct settings settings = {.listen = {&address, 1},
                                             .workers = 1,
                                             .max_connections = 10,
                                             .max_header_size = KIB,
                                             .max_body_size = KIB,
                                             .idle_timeout = MINUTE_MS,
                                             .read_timeout = MINUTE_MS,
                                             .write_timeout = MINUTE_MS};
    struct error err;
    *state = server_create(&settings, handle, NULL, &err);
    return *state && server_start(*state, &err) ? 0 : -1;
}

static int stop_server(void **state)
{
    server_destroy(*state);
    return 0;
}

struct answer {
    char text[4096];
    bool was_reset;
};

static struct answer ask(void **state, const char *target, const char *version)
{
    int closed_before = closed_requests;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(server_address(*state, 0)->port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    struct buffer head = {0};
    buffer_printf(&head, "GET %s HTTP/%s\r\nHost: x\r\nConnection: close\r\n\r\n", target, version);
    assert_int_equal(write(fd, head.data, head.length), head.length);
    buffer_free(&head);

    struct answer answer = {0};
    ssize_t length;
    for (size_t at = 0; (length = read(fd, answer.text + at, sizeof answer.text - 1 - at)) > 0;)
        at += (size_t)length;
    answer.was_reset = length < 0 && errno == ECONNRESET;
    close(fd);
    assert_int_equal(closed_requests, closed_before + 1);
    return answer;
}

static void assert_body(struct answer answer, const char *body)
{
    assert_false(answer.was_reset);
    assert_non_null(strstr(answer.text, "\r\n\r\n"));
    assert_string_equal(strstr(answer.text, "\r\n\r\n") + 4, body);
}

static void a_header_value_cannot_add_a_line(void **state)
{
    struct answer answer = ask(state, "/0?", "1.1");
    assert_non_null(strstr(answer.text, "\r\nlong: a  set-cookie: b \xc3\xa9 is long enough\r\n"));
    assert_non_null(strstr(answer.text, "\r\nshort: a b\r\ncon"));
}

static void a_reply_that_lost_a_header_is_not_sent(void **state)
{
    assert_string_equal(ask(state, "/headers?d", "1.1").text, "");
}

static void a_resume_from_within_a_pull_counts(void **state)
{
    assert_body(ask(state, "/8?wwwwwwwwwwwwwwwwwwwwdwd", "1.1"), "datadata");
}

static void a_body_never_passes_its_stated_length(void **state)
{
    assert_body(ask(state, "/4?dx", "1.1"), "data");
    assert_body(ask(state, "/6?dd", "1.1"), "data");
    assert_body(ask(state, "/6?d", "1.1"), "data");
}

static void only_a_whole_reply_of_unknown_length_ends_properly(void **state)
{
    assert_body(ask(state, "/unknown?d", "1.1"), "4\r\ndata\r\n0\r\n\r\n");
    assert_body(ask(state, "/unknown?dx", "1.1"), "4\r\ndata\r\n");
    assert_body(ask(state, "/unknown?d", "1.0"), "data");
    assert_true(ask(state, "/unknown?dx", "1.0").was_reset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_value_cannot_add_a_line),
        cmocka_unit_test(a_reply_that_lost_a_header_is_not_sent),
        cmocka_unit_test(a_resume_from_within_a_pull_counts),
        cmocka_unit_test(a_body_never_passes_its_stated_length),
        cmocka_unit_test(only_a_whole_reply_of_unknown_length_ends_properly),
    };
    return cmocka_run_group_tests(tests, start_server, stop_server);
}
