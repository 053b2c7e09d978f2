#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server/http/frame_heads.h"
#include "server/http/output.h"

#define FRAME FRAME_HEADER_SIZE, DEFAULT_FRAME

/* Runs of frames are too short to be spliced, and long enough. */
static const size_t lengths[] = {8,     300 * KIB, 1,     5 * KIB, 64 * KIB, 100, FRAME,        2,
                                 FRAME, FRAME,     FRAME, FRAME,   FRAME,    3,   200 * KIB + 1};
static uint8_t source[MIB];

struct client {
    int sockets[2];
    struct output *output;
    struct ref owner;
    const uint8_t *expected;
    uint64_t sent, received;
};

static void open_client(struct client *client, size_t start)
{
    *client = (struct client){.output = output_create(), .expected = source + start};
    ref_init(&client->owner, NULL);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, client->sockets), 0);
    int small = 16 * KIB;
    setsockopt(client->sockets[0], SOL_SOCKET, SO_SNDBUF, &small, sizeof small);
    for (size_t i = 0; i < COUNT_OF(lengths); start += lengths[i++]) {
        if (lengths[i] == FRAME_HEADER_SIZE) {
            output_add_lasting(client->output, source + start, lengths[i]);
            continue;
        }
        ref_retain(&client->owner);
        output_add_span(client->output,
                        (struct span){source + start, lengths[i], &client->owner, true});
    }
}

static bool write_and_check(struct client *client, struct splicer *splicer)
{
    enum output_result result =
        output_write(client->output, client->sockets[0], splicer, &client->sent);
    assert_int_not_equal(result, OUTPUT_FAILED);
    uint8_t bytes[8 * KIB];
    for (ssize_t length; (length = read(client->sockets[1], bytes, sizeof bytes)) > 0;) {
        assert_memory_equal(bytes, client->expected + client->received, (size_t)length);
        client->received += (size_t)length;
    }
    assert_int_equal(client->received, client->sent);
    return result == OUTPUT_DONE;
}

static void close_client(struct client *client)
{
    output_destroy(client->output);
    assert_int_equal(client->owner.count, 1);
    close(client->sockets[0]);
    close(client->sockets[1]);
}

/* Returns whether it spliced. */
static bool send_to_two_clients_in_turns(void)
{
    struct splicer splicer = {0};
    struct client first;
    struct client second;
    open_client(&first, 0);
    open_client(&second, 12345);
    size_t total = first.output->unsent;
    assert_false(write_and_check(&first, &splicer));
    for (bool done = false; !done;) {
        done = write_and_check(&second, &splicer);
        done &= write_and_check(&first, &splicer);
    }
    assert_int_equal(first.received, total);
    assert_int_equal(second.received, total);
    assert_int_equal(first.owner.count, 1);
    close_client(&first);
    close_client(&second);
    splicer_close(&splicer);
    return !splicer.is_forbidden;
}

static void what_one_socket_refuses_never_reaches_another(void **state)
{
    (void)state;
    send_to_two_clients_in_turns();
}

static void short_spans_are_released_at_once_and_unsent_ones_at_the_end(void **state)
{
    (void)state;
    struct client client;
    open_client(&client, 0);
    assert_int_equal(client.owner.count, 1 + 10);
    close_client(&client);
}

static void only_the_very_same_frame_header_is_found(void **state)
{
    (void)state;
    const uint8_t last[] = {0, 0x40, 0, 0, 0, 0, 0, 0x1f, 0xff};
    assert_memory_equal(frame_head_find(last), last, sizeof last);
    const uint8_t others[][FRAME_HEADER_SIZE] = {{0, 0x40, 0, 0, 0, 0, 0, 0x20, 1},
                                                 {0, 0x40, 0, 0, 0, 0, 1, 0, 1},
                                                 {0, 0x40, 0, 0, 1, 0, 0, 0, 1},
                                                 {0, 0x3f, 0xff, 0, 0, 0, 0, 0, 1}};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_null(frame_head_find(others[i]));
}

/* Last, as a filter cannot be removed. */
static void a_sandbox_without_vmsplice_gets_copies(void **state)
{
    (void)state;
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_vmsplice, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    assert_false(send_to_two_clients_in_turns());
}

int main(void)
{
    for (uint32_t i = 0; i < sizeof source; i++)
        source[i] = (uint8_t)(i * i * 2654435761U >> 24);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_one_socket_refuses_never_reaches_another),
        cmocka_unit_test(short_spans_are_released_at_once_and_unsent_ones_at_the_end),
        cmocka_unit_test(only_the_very_same_frame_header_is_found),
        cmocka_unit_test(a_sandbox_without_vmsplice_gets_copies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
