#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "config/report.h"

#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})
#define NONE ((char *[]){NULL})

static struct error err;

/* The file is in memory, under a path that makes relative paths start from the current folder. */
static int make_file(const char *content, char path[static 32])
{
    int fd = memfd_create("settings", 0);
    assert_int_equal(write(fd, content, strlen(content)), strlen(content));
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    return fd;
}

static struct settings *try_load(char **flags, char **environment, const char *yaml)
{
    char path[32];
    int fd = make_file(yaml, path);
    char *argv[32] = {"-c", path};
    int argc = 2;
    while (*flags)
        argv[argc++] = *flags++;
    struct settings *settings = settings_load(argc, argv, environment, &err);
    close(fd);
    return settings;
}

static struct settings *load(char **flags, char **environment, const char *yaml)
{
    struct settings *settings = try_load(flags, environment, yaml);
    if (!settings) {
        fail_msg("%s", err.message);
        abort();
    }
    return settings;
}

static void expect_refusal(char **flags, const char *yaml, const char *cause)
{
    err.message[0] = '\0';
    if (try_load(flags, NONE, yaml) || !strstr(err.message, cause))
        fail_msg("got '%s', not '%s'", err.message, cause);
    assert_null(strstr(err.message, "hunter2"));
}

static void test_defaults(void **state)
{
    (void)state;
    struct settings *settings =
        load(WORDS("--origin", "m=http://a.test/x//"), WORDS("HOME=/h"), "");
    assert_string_equal(settings->listen.items[0].host, "127.0.0.1");
    assert_int_equal(settings->listen.items[0].port, 8470);
    assert_int_equal(settings->ttl, MINUTE_MS);
    assert_true(settings->workers >= 1 && settings->ram >= 16 * MIB);
    assert_string_equal(settings->disk.items[0].path, "/h/.cache/nearshard");
    assert_string_equal(settings->origin.items[0].url, "http://a.test/x");
    assert_int_equal(settings->origin.items[0].connections, 32);
    assert_non_null(settings->node_id);
    settings_free(settings);
}

static void test_a_flag_beats_a_variable_which_beats_the_file(void **state)
{
    (void)state;
    struct settings *settings =
        load(WORDS("--workers=9", "--workers", "1", "--listen", "[::1]:0"),
             WORDS("NEARSHARD_WORKERS=2", "NEARSHARD_MAX_IDS=2", "NEARSHARD_TTL="),
             "workers: 3\nmax-ids: 3\nttl: 3s\nlisten: [1, 2]\n");
    assert_int_equal(settings->workers, 1);
    assert_int_equal(settings->max_ids, 2);
    assert_int_equal(settings->ttl, 3000);
    assert_int_equal(settings->listen.count, 1);
    assert_string_equal(settings->listen.items[0].host, "::1");
    settings_free(settings);
}

static void test_other_programs_variables_are_ignored(void **state)
{
    (void)state;
    struct settings *settings =
        load(NONE,
             WORDS("NEARSHARD_PORT=tcp://192.0.2.1:8470", "NEARSHARD_ADMIN_PORT=tcp://192.0.2.1:1",
                   "NEARSHARD_ADMIN=http://a.test", "NEARSHARD_PEER_SERVICE_HOST=x", "NEARSHARD_"),
             "");
    assert_int_equal(settings->admin_listen.items[0].port, 8471);
    settings_free(settings);
}

static void test_origins_merge_by_name(void **state)
{
    (void)state;
    struct settings *settings = load(
        WORDS("--origin=a=http://flag.test", "--origin-retries", "1", "--origin-retries", "b=2"),
        WORDS("NEARSHARD_ORIGINS=a=http://variable.test, b=http://b.test"),
        "origins:\n  a: {url: /missing, connections: 7, retries: 9}\n  c: /tmp/./\n");
    const struct origin_settings *origins = settings->origin.items;
    assert_int_equal(settings->origin.count, 3);
    assert_string_equal(origins[0].url, "http://flag.test");
    assert_int_equal(origins[0].connections, 7);
    assert_int_equal(origins[0].retries, 1);
    assert_int_equal(origins[1].connections, 32);
    assert_int_equal(origins[1].retries, 2);
    assert_int_equal(origins[2].kind, ORIGIN_DIRECTORY);
    assert_string_equal(origins[2].url, "/tmp");
    settings_free(settings);
}

static void test_a_flag_may_replace_an_http_origin_by_a_directory(void **state)
{
    (void)state;
    struct settings *settings =
        load(WORDS("--origin", "m=/tmp"), NONE,
             "origins: {m: {url: 'http://a.test', header: 'X-A: ${UNSET}'}}");
    assert_int_equal(settings->origin.items[0].kind, ORIGIN_DIRECTORY);
    assert_int_equal(settings->origin.items[0].header.count, 0);
    settings_free(settings);
}

static void test_every_way_to_write_an_origin_is_the_same(void **state)
{
    (void)state;
    const char *const forms[] = {
        "origins:\n  m:\n    url: http://a.test\n    headers:\n      X-A: b=c, d\n",
        "origin: [{name: m, url: 'http://a.test', header: 'X-A: b=c, d'}]\n",
        "origins:\n- m:\n    url: http://a.test\n    headers:\n    - X-A: b=c, d\n",
        "\xef\xbb\xbf---\r\nOrigin: m=http://a.test\r\norigin-header: 'X-A:b=c, d'\r\n---\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct settings *settings = load(NONE, NONE, forms[i]);
        assert_string_equal(settings->origin.items[0].name, "m");
        assert_string_equal(settings->origin.items[0].url, "http://a.test");
        assert_int_equal(settings->origin.items[0].header.count, 1);
        assert_string_equal(settings->origin.items[0].header.items[0], "X-A: b=c, d");
        settings_free(settings);
    }
}

static void test_disks(void **state)
{
    (void)state;
    struct settings *settings = load(NONE, WORDS("HOME=/h", "XDG_CACHE_HOME=/c"),
                                     "disks: ['/a:b/c', '~/d:1G', {path: auto, size: 2 GB}]");
    const struct disk_setting *disks = settings->disk.items;
    assert_string_equal(disks[0].path, "/a:b/c");
    assert_int_equal(disks[0].size, 0);
    assert_string_equal(disks[1].path, "/h/d");
    assert_int_equal(disks[1].size, GIB);
    assert_string_equal(disks[2].path, "/c/nearshard");
    assert_int_equal(disks[2].size, 2000000000);
    settings_free(settings);
    settings = load(NONE, NONE,
                    "disks: ['/a:2T/day:Capacity', '/b:1G:fast:1G/day',\n"
                    "        {path: /c, class: capacity, daily_writes: 3G, size: 2G}]");
    disks = settings->disk.items;
    assert_string_equal(disks[0].path, "/a");
    assert_true(disks[0].is_capacity && disks[0].size == 0 && disks[0].daily_writes == 2 * TIB);
    assert_true(!disks[1].is_capacity && disks[1].size == GIB && disks[1].daily_writes == GIB);
    assert_true(disks[2].is_capacity && disks[2].size == 2 * GIB &&
                disks[2].daily_writes == 3 * GIB);
    settings_free(settings);
    settings = load(WORDS("--disk", "none"), NONE, "disk: /a");
    assert_int_equal(settings->disk.count, 0);
    settings_free(settings);
}

static void test_header_secrets_come_from_variables_and_files(void **state)
{
    (void)state;
    char path[32];
    char header[128];
    int fd = make_file("\xef\xbb\xbf"
                       "from-file\r\n",
                       path);
    snprintf(header, sizeof header, "m=X-A: ${TOKEN} ${file:%s} $5 $${TOKEN}", path);
    struct settings *settings = load(WORDS("--origin-header", header), WORDS("TOKEN=from-variable"),
                                     "origin: m=http://a.test");
    assert_string_equal(settings->origin.items[0].header.items[0],
                        "X-A: from-variable from-file $5 ${TOKEN}");
    settings_free(settings);
    assert_null(try_load(WORDS("--origin-header", "X-A: ${TOKEN}"), WORDS("TOKEN=a\r\nX-B: c"),
                         "origin: m=http://a.test"));
    assert_non_null(strstr(err.message, "one line"));
    close(fd);
}

static void test_wrong_flags_name_the_cause(void **state)
{
    (void)state;
    expect_refusal(WORDS("--wrokers", "2"), "", "did you mean '--workers'?");
    expect_refusal(WORDS("--ram", "--workers", "2"), "", "--ram needs a value");
    expect_refusal(WORDS("--ram", "512"), "", "--ram: '512' is too small; the least is 16MiB");
    expect_refusal(WORDS("a.yaml"), "", "follows -c");
    expect_refusal(WORDS("--listen", "localhost"), "", "not HOST:PORT");
    expect_refusal(WORDS("--listen", "::1:80"), "", "not HOST:PORT");
    expect_refusal(WORDS("--listen", "a:65536"), "", "not HOST:PORT");
    expect_refusal(WORDS("--listen", "8471"), "", "given twice");
    expect_refusal(WORDS("--listen", "none"), "", "needs --listen");
    expect_refusal(WORDS("--disk", "10G"), "", "needs a folder");
    expect_refusal(WORDS("--disk", "/a:1G:qlc"), "", "fast or capacity");
    expect_refusal(WORDS("--disk", "/a:fast:capacity"), "", "one class");
    expect_refusal(WORDS("--disk", "/a:much/day"), "", "its daily writes");
    expect_refusal(WORDS("--disk", "/a:10X"), "", "not a size");
    expect_refusal(WORDS("--disk", "/a", "--disk", "/a/:1G"), "", "given twice");
    expect_refusal(WORDS("--tls-listen", "443", "--tls-cert", "a"), "", "--tls-key is missing");
    expect_refusal(WORDS("--peer", "a=http://a.test"), "", "openssl rand");
    expect_refusal(WORDS("--peer", "a=http://a.test,a=http://b.test"), "", "given twice");
    expect_refusal(WORDS("--etcd", "http://a.test"), "peers: {a: 'http://a.test'}", "only one");
}

static void test_wrong_origins_name_the_cause_and_no_secret(void **state)
{
    (void)state;
    const char *two = "origins: {models: 'http://a.test', b: 'http://b.test', d: /tmp}";
    expect_refusal(WORDS("--origin", "https://u:hunter2@a.test/?a=b"), "", "needs a name");
    expect_refusal(WORDS("--origin", "m=https://a.test/?key=hunter2"), "", "query");
    expect_refusal(WORDS("--origin", "m=https://u:hunter2@a.test:x"), "", "malformed");
    expect_refusal(WORDS("--origin", "m=http://"), "", "--origin: m: ");
    expect_refusal(WORDS("--origin", "m=ftp://a.test"), "", "http://");
    expect_refusal(WORDS("--origin", "m=s3://key:secret@bucket"), "", "a bucket's name");
    expect_refusal(WORDS("--origin", "m=hf://org//model"), "", "an empty");
    expect_refusal(WORDS("--origin", "m=/no/such"), "", "No such file");
    expect_refusal(WORDS("--origin", "m=/dev/null"), "", "not a directory");
    expect_refusal(WORDS("--origin", "My_Models=/tmp"), "", "lower-case");
    expect_refusal(WORDS("--origin", "v12=/tmp"), "", "reserved");
    expect_refusal(WORDS("--origin", "releases=/tmp"), "", "reserved");
    expect_refusal(WORDS("--origin", "m=/tmp", "--origin", "m=/"), "", "given twice");
    expect_refusal(WORDS("--origin-retries", "model=1"), two, "did you mean 'models'?");
    expect_refusal(WORDS("--origin-retries", "d=1"), two, "is a directory");
    expect_refusal(WORDS("--origin-header", "X-A: hunter2"), two, "say which");
    expect_refusal(WORDS("--origin-header", "b=Bearer hunter2"), two, "'Name: value'");
    expect_refusal(WORDS("--origin-header", "b=Range: bytes=0-"), two, "cannot be set");
    expect_refusal(WORDS("--origin-header", "b=X-A: ${UNSET}"), two, "UNSET is not set");
}

static void test_wrong_files_name_the_line(void **state)
{
    (void)state;
    expect_refusal(NONE, "ram: 1G\nworker: 2\n", "line 2: unknown key 'worker'; did you mean");
    expect_refusal(NONE, "\n\nttl: 60\n", "line 3: ttl: '60' is not a duration");
    expect_refusal(NONE, "ram: 1G\nram: 2G\n", "line 2: 'ram' was given on line 1");
    expect_refusal(NONE, "ram: [1G]\n", "line 1: ram takes one value");
    expect_refusal(NONE, "origins:\n\tm: /tmp\n", "line 2: ");
    expect_refusal(NONE, "origins:\n  m:\n", "line 2: origin: m: it needs a URL");
    expect_refusal(NONE, "origins:\n  m: {uri: /tmp}\n", "did you mean 'url'?");
    expect_refusal(NONE, "origins: &a {m: *a}\n", "unknown key 'm'");
    expect_refusal(NONE, "ram: 1G\n# caf\xe9 x\n", "line 2: invalid trailing UTF-8");
    expect_refusal(NONE, "disk: \u201c/a\u201d\n", "curly quotes");
    expect_refusal(NONE, "disk: \"/a\\0b\"\n", "NUL");
    expect_refusal(NONE, "disk: {path: /a, sise: 1G}\n", "'path' and 'size'");
    expect_refusal(NONE, "ram: 1G\n---\nttl: 1s\n", "line 3: a second document");
    expect_refusal(NONE, "ttl: 1s\nram:\u00a01G\nworkers: 1\n", "line 2: a no-break space");
    expect_refusal(NONE, "```yaml\nram: 1G\n```\n", "line 1: ");
    expect_refusal(NONE, "origin:\n m:\n  url: /\n  client_token_file:\n",
                   "line 4: client_token_file has no value");
    expect_refusal(NONE, "ram=1G\n", "'key: value'");
    expect_refusal(NONE, "ram: [[[[[[[[[[[[[[[[[[[[", "nested too deeply");
}

static struct buffer report_of(struct settings *settings)
{
    struct buffer yaml = {0};
    settings_to_yaml(settings, &yaml);
    settings_free(settings);
    return yaml;
}

static void test_the_report_hides_secrets(void **state)
{
    (void)state;
    struct buffer yaml =
        report_of(load(WORDS("--origin", "m=https://u:hunter2@a.test/p@q", "--origin-header",
                             "X-A: hunter2", "--origin-mirror", "http://hunter2@b.test"),
                       NONE, ""));
    assert_null(strstr(yaml.data, "hunter2"));
    assert_non_null(strstr(yaml.data, "https://***@a.test/p@q"));
    expect_refusal(NONE, yaml.data, "*** is what check-config prints");
    buffer_free(&yaml);
}

static void test_the_report_loads_again(void **state)
{
    (void)state;
    struct buffer first = report_of(
        load(WORDS("--origin", "null=https://a.test/p@q", "--origin", "d=/tmp", "--disk",
                   "/a b: #c/d", "--disk", "/e:1.5GB", "--listen", "[::1]:0", "--admin-listen",
                   "off", "--access-log", "-", "--zone", "null", "--origin-store-private", "yes",
                   "--origin-client-token-file", "d=/a,b", "--origin-client-token-env", "null=T"),
             NONE, ""));
    struct settings *settings = load(NONE, NONE, first.data);
    assert_string_equal(settings->disk.items[0].path, "/a b: #c/d");
    assert_true(settings->origin.items[0].store_private);
    assert_true(origin_is_protected(&settings->origin.items[0]));
    assert_string_equal(settings->origin.items[1].client_token_file.items[0], "/a,b");
    struct buffer second = report_of(settings);
    assert_string_equal(first.data, second.data);
    buffer_free(&first);
    buffer_free(&second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_a_flag_beats_a_variable_which_beats_the_file),
        cmocka_unit_test(test_other_programs_variables_are_ignored),
        cmocka_unit_test(test_origins_merge_by_name),
        cmocka_unit_test(test_a_flag_may_replace_an_http_origin_by_a_directory),
        cmocka_unit_test(test_every_way_to_write_an_origin_is_the_same),
        cmocka_unit_test(test_disks),
        cmocka_unit_test(test_header_secrets_come_from_variables_and_files),
        cmocka_unit_test(test_wrong_flags_name_the_cause),
        cmocka_unit_test(test_wrong_origins_name_the_cause_and_no_secret),
        cmocka_unit_test(test_wrong_files_name_the_line),
        cmocka_unit_test(test_the_report_hides_secrets),
        cmocka_unit_test(test_the_report_loads_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
