/* Two whole nodes in one process, so that leaving can be watched from inside both. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <curl/curl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/settings.h"
#include "server/cluster/cluster.h"
#include "server/node.h"

#define PATIENCE_MS MINUTE_MS
#define MEMBERS 3 /* The last never runs. */

static char secret_path[] = "/tmp/nearshard-secret-XXXXXX";
static int holders[MEMBERS];
static char addresses[MEMBERS][32], peers[MEMBERS][64];

/* A socket that is bound and never listens keeps the port from everyone but a server of ours. */
static void reserve_port(size_t index)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int holder = holders[index] = socket(AF_INET, SOCK_STREAM, 0);
    assert_false(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
                 bind(holder, (struct sockaddr *)&address, size) ||
                 getsockname(holder, (struct sockaddr *)&address, &size));
    snprintf(addresses[index], sizeof addresses[0], "127.0.0.1:%u", ntohs(address.sin_port));
    snprintf(peers[index], sizeof peers[0], "%c=http://127.0.0.1:%u", (int)('a' + index),
             ntohs(address.sin_port));
}

static void await(bool (*condition)(const struct cluster *), const struct node *node)
{
    for (uint64_t deadline = clock_ms() + PATIENCE_MS; !condition(node->cluster); clock_sleep_ms(1))
        assert_true(clock_ms() < deadline);
}

/* With no routine checks, only an announcement can tell another node anything. */
static struct node *start(size_t index)
{
    char id[] = {(char)('a' + index), '\0'};
    char *flags[] = {
        "--node-id",
        id,
        "--listen",
        addresses[index],
        "--cluster-secret-file",
        secret_path,
        "--peer",
        peers[0],
        "--peer",
        peers[1],
        "--peer",
        peers[2],
        "--origin=m=tests",
        "--admin-listen=127.0.0.1:0",
        "--disk=none",
        "--ram=32M",
        "--workers=1",
        "--health-interval=1h",
        "--peer-timeout=1m",
    };
    struct error err;
    struct settings *settings = settings_load(COUNT_OF(flags), flags, (char *[]){NULL}, &err);
    struct node *node = settings ? node_open(settings, &err) : NULL;
    if (!node) {
        fail_msg("%s", err.message);
        abort();
    }
    await(cluster_is_ready, node);
    return node;
}

static void stop(struct node *node)
{
    struct settings *settings = (struct settings *)node->settings;
    node_close(node);
    settings_free(settings);
}

static void test_every_reachable_member_has_seen_a_leave_once_it_is_over(void **state)
{
    (void)state;
    struct node *a = start(0), *b = start(1);
    struct view *at_a = cluster_view(a->cluster), *at_b = NULL;
    assert_int_equal(ring_size(at_a->current.ring), MEMBERS);
    assert_false(cluster_has_left(b->cluster));

    cluster_leave(b->cluster);
    await(cluster_has_left, b);
    cluster_refresh_view(a->cluster, &at_a);
    cluster_refresh_view(b->cluster, &at_b);
    assert_true(at_b->leaving && !at_a->leaving);
    assert_int_equal(ring_size(at_a->current.ring), MEMBERS - 1);
    assert_int_equal(ring_digest(at_a->current.ring), ring_digest(at_b->current.ring));
    struct member *leaver = at_a->previous[0].members[1];
    assert_string_equal(leaver->id, "b");
    assert_true(member_is_up(leaver) && member_shares_origin(leaver, 0));

    stop(b);
    member_report_failure(leaver);
    assert_false(member_is_up(leaver));
    b = start(1);
    cluster_refresh_view(a->cluster, &at_a);
    assert_ptr_equal(at_a->current.members[1], leaver);
    assert_true(member_is_up(leaver));
    stop(a);
    stop(b);
    view_release(at_a);
    view_release(at_b);
}

static int set_up(void **state)
{
    (void)state;
    signal(SIGPIPE, SIG_IGN);
    log_set_level(LOG_ERROR);
    for (size_t i = 0; i < MEMBERS; i++)
        reserve_port(i);
    int fd = mkstemp(secret_path);
    return dprintf(fd, "a secret of two nodes\n") < 0 || close(fd) ||
           curl_global_init(CURL_GLOBAL_DEFAULT);
}

static int tear_down(void **state)
{
    (void)state;
    curl_global_cleanup();
    for (size_t i = 0; i < MEMBERS; i++)
        close(holders[i]);
    return unlink(secret_path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_reachable_member_has_seen_a_leave_once_it_is_over),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
