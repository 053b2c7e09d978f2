#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/cluster/identity.h"
#include "server/cluster/saved.h"

#define GRACE 1000

/* Members are single letters, and this node is "a". */
struct scene {
    struct roster roster;
    struct view *view;
    int64_t now;
};

static struct profile profile_of(char letter)
{
    struct profile profile;
    struct error err;
    assert_true(profile_init(&profile, (char[]){letter, 0}, NULL, "http://host:1", &err));
    profile.run = 1;
    return profile;
}

static void open_roster(struct scene *scene)
{
    struct error err;
    struct profile self = profile_of('a');
    scene->roster = (struct roster){0};
    assert_true(roster_init(&scene->roster, &self, 1, GRACE, &err));
}

static int set_up(void **state)
{
    static struct scene scene;
    scene = (struct scene){.now = 1800000000000};
    open_roster(&scene);
    *state = &scene;
    log_set_level(LOG_ERROR);
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    roster_free(&scene->roster);
    view_release(scene->view);
    return 0;
}

static void list(struct scene *scene, const char *letters)
{
    roster_begin_listing(&scene->roster);
    for (; *letters; letters++) {
        struct profile profile = profile_of(*letters);
        roster_list(&scene->roster, &profile);
    }
    roster_end_listing(&scene->roster, (uint64_t)scene->now);
}

static char *spell(char *out, const struct view_ring *ring)
{
    for (size_t i = 0; i < ring_size(ring->ring); i++)
        *out++ = ring->members[i]->id[0];
    return out;
}

/* After that time, the current ring and then the previous ones. */
static const char *rings_after(struct scene *scene, uint64_t ms)
{
    scene->now += (int64_t)ms;
    roster_expire(&scene->roster, (uint64_t)scene->now, scene->now);
    view_release(scene->view);
    scene->view = roster_view(&scene->roster, scene->now);
    assert_non_null(scene->view);
    static char text[256];
    char *end = spell(text, &scene->view->current);
    for (size_t i = 0; i < scene->view->previous_count; i++) {
        *end++ = ' ';
        end = spell(end, &scene->view->previous[i]);
    }
    *end = '\0';
    return text;
}

/* A cluster of a, b and c that has not changed for over a day. */
static void settle(struct scene *scene)
{
    list(scene, "bc");
    scene->roster.is_complete = true;
    assert_string_equal(rings_after(scene, 0), "abc bc");
    assert_string_equal(rings_after(scene, VIEW_PREVIOUS_MS), "abc");
}

static void test_finding_members_at_the_start_leaves_no_trace(void **state)
{
    struct scene *scene = *state;
    assert_string_equal(rings_after(scene, 0), "a");
    list(scene, "b");
    assert_string_equal(rings_after(scene, 1), "ab b");
    settle(scene);
}

static void test_a_vanished_member_keeps_its_place_for_the_grace_period(void **state)
{
    struct scene *scene = *state;
    settle(scene);
    struct member *c = scene->view->current.members[2];
    list(scene, "b");
    assert_string_equal(rings_after(scene, GRACE - 1), "abc");
    list(scene, "bc");
    assert_string_equal(rings_after(scene, GRACE), "abc");
    list(scene, "b");
    assert_string_equal(rings_after(scene, GRACE / 2), "abc");
    list(scene, "b");
    assert_string_equal(rings_after(scene, GRACE / 2), "ab abc");
    assert_ptr_equal(scene->view->previous[0].members[2], c);
    assert_string_equal(rings_after(scene, VIEW_PREVIOUS_MS), "ab");
    assert_null(roster_find(&scene->roster, "c"));
}

static void test_nobody_loses_a_place_while_discovery_is_down(void **state)
{
    struct scene *scene = *state;
    settle(scene);
    list(scene, "");
    scene->roster.discovery_is_down = true;
    assert_string_equal(rings_after(scene, HOUR_MS), "abc");
    scene->roster.discovery_is_down = false;
    assert_string_equal(rings_after(scene, 0), "a abc");
}

static void test_leaving_is_at_once_and_lasts_until_a_restart(void **state)
{
    struct scene *scene = *state;
    settle(scene);
    struct profile b = profile_of('b');
    struct record *record = roster_find(&scene->roster, "b");
    b.leaving = true;
    roster_update(&scene->roster, record, &b);
    assert_string_equal(rings_after(scene, 0), "ac abc");
    b.leaving = false;
    roster_update(&scene->roster, record, &b);
    list(scene, "bc");
    assert_string_equal(rings_after(scene, 0), "ac abc");
    b.run++;
    roster_update(&scene->roster, record, &b);
    assert_string_equal(rings_after(scene, 0), "abc ac");
}

static void test_the_last_member_may_leave(void **state)
{
    struct scene *scene = *state;
    scene->roster.is_complete = true;
    assert_string_equal(rings_after(scene, 0), "a");
    struct profile self = profile_of('a');
    self.leaving = true;
    roster_update(&scene->roster, scene->roster.self, &self);
    assert_string_equal(rings_after(scene, 0), " a");
    struct owners owners;
    view_owners(&scene->view->current, 1, 1, &owners);
    assert_true(scene->view->leaving && owners.count == 0);
}

static void test_a_burst_of_changes_keeps_the_ring_that_holds_the_data(void **state)
{
    struct scene *scene = *state;
    settle(scene);
    static const char *const listings[] = {"bcd", "bcde", "bcdef", "bcdefg", "bcdefgh"};
    for (size_t i = 0; i < COUNT_OF(listings); i++) {
        list(scene, listings[i]);
        rings_after(scene, 10);
    }
    list(scene, "bcdefghi");
    assert_string_equal(rings_after(scene, 10), "abcdefghi abcdefgh abcdefg abcdef abc");
}

static void test_a_new_address_moves_nothing_and_serves_previous_rings_too(void **state)
{
    struct scene *scene = *state;
    settle(scene);
    list(scene, "bcd");
    assert_string_equal(rings_after(scene, 0), "abcd abc");
    roster_set_url(&scene->roster, roster_find(&scene->roster, "b"), "http://elsewhere:2");
    assert_string_equal(rings_after(scene, 0), "abcd abc");
    assert_string_equal(scene->view->previous[0].members[1]->url, "http://elsewhere:2");
}

/* There are more blocks than slots to remember them in, so threads overwrite each other's. */
static void *count_wrong_owners(void *argument)
{
    const struct view_ring *ring = argument;
    size_t *wrong = calloc(1, sizeof *wrong);
    for (uint64_t i = 0; wrong && i < 60000; i++) {
        uint64_t block = i % 2 ? i : i % 100;
        struct owners owners;
        uint16_t expected[3];
        view_owners(ring, 42, block, &owners);
        ring_owners(ring->ring, ring_block_hash(42, block), 3, expected);
        *wrong += owners.count != 3 || owners.replicas != 1;
        for (size_t j = 0; j < 3; j++)
            *wrong += owners.members[j] != ring->members[expected[j]];
    }
    return wrong;
}

static void test_remembered_owners_are_the_rings_own(void **state)
{
    struct scene *scene = *state;
    list(scene, "bcde");
    rings_after(scene, 0);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_false(pthread_create(&threads[i], NULL, count_wrong_owners, &scene->view->current));
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        assert_int_equal(*(size_t *)wrong, 0);
        free(wrong);
    }
}

static void test_saved_rings_come_back(void **state)
{
    struct scene *scene = *state;
    char folder[] = "/tmp/nearshard-members-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    struct error err;
    struct saved *saved = saved_open(folder, NULL, &scene->roster, &err);
    settle(scene);
    list(scene, "bd");
    assert_string_equal(rings_after(scene, GRACE), "abd abc");
    saved_update(saved, &scene->roster);
    saved_close(saved);

    roster_free(&scene->roster);
    open_roster(scene);
    saved_close(saved_open(folder, NULL, &scene->roster, &err));
    assert_string_equal(rings_after(scene, 0), "abd bd abc");
    list(scene, "bde");
    scene->roster.is_complete = true;
    assert_string_equal(rings_after(scene, 0), "abde abd bde abc");
    snprintf(path, sizeof path, "%s/members.json", folder);
    assert_false(unlink(path) || rmdir(folder));
}

static void test_forms_of_discover(void **state)
{
    (void)state;
    static const char *const good[][2] = {
        {"dns://cache.prod.svc:8470", " cache.prod.svc 8470 0"},
        {"dns:///cache.:1/", " cache. 1 0"},
        {"dns+https://10.0.0.2/cache:443", "10.0.0.2:53 cache 443 1"},
        {"dns://[::1]:5353/cache:80", "[::1]:5353 cache 80 0"},
        {"dns://[::1]/cache:80", "[::1]:53 cache 80 0"},
    };
    struct dns_target target;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        char text[400];
        assert_true(dns_target_parse(good[i][0], &target, &err));
        snprintf(text, sizeof text, "%s %s %u %d", target.server, target.name, target.port,
                 target.tls);
        assert_string_equal(text, good[i][1]);
    }
    static const char *const bad[] = {"",
                                      "cache:80",
                                      "dns://",
                                      "dns://cache",
                                      "dns://:80",
                                      "dns://cache:0",
                                      "dns://c:65536",
                                      "dns://a b:1",
                                      "dns://n/c:1",
                                      "dns://1.2.3.4:0/c:1",
                                      "http://cache:80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(dns_target_parse(bad[i], &target, &err));
}

#define IN_SCENE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCENE(test_finding_members_at_the_start_leaves_no_trace),
        IN_SCENE(test_a_vanished_member_keeps_its_place_for_the_grace_period),
        IN_SCENE(test_nobody_loses_a_place_while_discovery_is_down),
        IN_SCENE(test_leaving_is_at_once_and_lasts_until_a_restart),
        IN_SCENE(test_the_last_member_may_leave),
        IN_SCENE(test_a_burst_of_changes_keeps_the_ring_that_holds_the_data),
        IN_SCENE(test_a_new_address_moves_nothing_and_serves_previous_rings_too),
        IN_SCENE(test_remembered_owners_are_the_rings_own),
        IN_SCENE(test_saved_rings_come_back),
        cmocka_unit_test(test_forms_of_discover),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
