/* What operators write: settings, manifests, id and key lists, tokens and AWS profiles. */
#include "config/settings.h"
#include "base/s3/profile.h"
#include "base/secret.h"
#include "config/report.h"
#include "tests/fuzz/target.h"
#include "tools/command/list_file.h"

static bool load(int count, char **flags)
{
    struct error err = {0};
    struct settings *settings = settings_load(count, flags, (char *[]){"TOKEN=t", NULL}, &err);
    if (!settings)
        return refused(&err);
    json_t *json = settings_to_json(settings);
    REQUIRE(json || memory_is_short());
    if (json)
        observe_json(json);
    json_decref(json);
    settings_free(settings);
    return json != NULL;
}

static bool parse_file(struct text input)
{
    return load(2, (char *[]){"-c", (char *)as_file(input)});
}

/* One on each line. None may name a settings file. */
static bool parse_flags(struct text input)
{
    static char storage[16][256];
    char *flags[COUNT_OF(storage)];
    int count = 0;
    for (; input.length > 0 && count < (int)COUNT_OF(storage); count++) {
        text_copy(take_line(&input), flags[count] = storage[count], sizeof storage[0]);
        if (strncmp(flags[count], "-c", 2) == 0 || strstr(flags[count], "--config"))
            return false;
    }
    return load(count, flags);
}

static bool parse_manifest(struct text input)
{
    struct error err = {0};
    json_t *manifest = manifest_read(as_file(input), &err);
    if (!manifest)
        return refused(&err);
    observe_json(manifest);
    json_decref(manifest);
    return true;
}

static bool parse_ids(struct text input)
{
    struct error err = {0};
    json_t *ids = ids_read(as_file(input), &err);
    if (!ids)
        return refused(&err);
    REQUIRE(json_array_size(ids) > 0);
    for (size_t i = 0; i < json_array_size(ids); i++)
        REQUIRE(json_is_integer(json_array_get(ids, i)) &&
                json_integer_value(json_array_get(ids, i)) >= 0);
    observe_json(ids);
    json_decref(ids);
    return true;
}

static bool parse_keys(struct text input)
{
    struct error err = {0};
    json_t *keys = keys_read(as_file(input), &err);
    if (!keys)
        return refused(&err);
    for (size_t i = 0; i < json_array_size(keys); i++)
        REQUIRE(json_string_length(json_array_get(keys, i)) > 0);
    observe_json(keys);
    json_decref(keys);
    return true;
}

static bool parse_token(struct text input)
{
    struct error err = {0};
    struct buffer token = {0};
    bool ok = token_find(as_file(input), "UNUSED", &token, &err) || refused(&err);
    REQUIRE(!ok || (token.length > 0 && strcspn(token.data, " \r\n") == token.length));
    observe(buffer_text(&token));
    secret_free(&token);
    return ok;
}

static bool parse_profile(struct text input)
{
    struct aws_profile profile = {.name = "p"};
    bool is_found = aws_profile_parse(&profile, input);
    struct text values[] = {profile.access_key, profile.secret, profile.token, profile.region,
                            profile.endpoint};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        require_within(values[i], input);
        REQUIRE(!values[i].data || (is_found && !memchr(values[i].data, '\n', values[i].length)));
    }
    return is_found;
}

#define SUM "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

static void sow(void)
{
    seed(
        parse_file,
        TEXT(
            "origins:\n  a:\n    url: https://store.example/m\n    headers: {X-Key: \"${TOKEN}\"}\n"
            "    mirrors: [http://b.example:1/m]\n  s: s3://bucket/p\n  h: hf://\n"
            "listen: '[::1]:8470'\nram: 1.5GiB\nttl: 90s\ndisks:\n  - path: /a\n    size: 10G\n"));
    seed(parse_flags,
         TEXT("--origin=a=http://a.example\n--ram\n64M\n--disk=/a:1G,/b\n--log-level=debug"));
    /* It could not be reported, having both a user and what is not UTF-8. */
    seed(parse_flags, TEXT("--origin=a=http://user@h\xffst"));
    /* A failed allocation must not pass for bad UTF-8, and have the quote escaped. */
    seed(parse_flags, TEXT("--disk=/a\"b"));
    seed_refused(parse_file,
                 TEXT("node_id: &a a\npeers:\n  - {id: *a, url: \"http://a.example:1\"}\n"));
    seed(parse_manifest,
         TEXT("# sums\r\n" SUM " *a b\r\nSHA256 (c) = " SUM "\n\\" SUM "  d\\ne\nplain/path\n"));
    seed(parse_manifest,
         TEXT("{\"nearshard_manifest\": 1, \"files\": [{\"path\": \"a\", \"size\": 1}]}"));
    seed(parse_ids, TEXT("\xef\xbb\xbfid\n\"1\"\n2.0\n1.200000000000000000e+01\n"));
    seed(parse_ids, TEXT("\xff\xfe"
                         "1\0,\0"
                         "2\0"));
    seed(parse_ids, TEXT("{\"ids\": [1, \"2\"]}"));
    seed(
        parse_ids,
        TEXT("\x93NUMPY\1\0\x36\0{'descr':'<i2','fortran_order':False,'shape':(2,)}   \n\1\0\2\0"));
    seed(parse_keys, TEXT("a b\r\n\r\n007\r\n"));
    seed(parse_token, TEXT("\xef\xbb\xbf# ours\r\n abc.def \r\n"));
    seed(parse_profile,
         TEXT("[default]\nregion=a\n[profile p] ; ours\naws_access_key_id = \"A\" # b\n"));
}

const struct fuzz_target settings_target = {
    "settings",
    {parse_file, parse_flags, parse_manifest, parse_ids, parse_token, parse_profile, parse_keys},
    sow,
    "origins: peers: url: name: headers: endpoint: region: etcd: discover: advertise: "
    "cors_origins: "
    "client_token_env: <<: &a *a --- none null ${ file:// hf://datasets/ TiB ms % \xc2\xa0 e+ "
    "\xfe\xff"};
