/* A node's settings. They never change once loaded, so any thread may read them. */
#ifndef CONFIG_SETTINGS_H
#define CONFIG_SETTINGS_H

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "config/settings_table.h"

struct string_list {
    char **items;
    size_t count;
};

struct address {
    char *host; /* A name or a literal; IPv6 without brackets. */
    uint16_t port;
};

struct address_list {
    struct address *items;
    size_t count;
};

struct disk_setting {
    char *path;
    uint64_t size; /* 0: a quarter of the free space. */
    bool is_capacity;
    uint64_t daily_writes; /* 0: no limit. */
};

static inline const char *disk_class_name(const struct disk_setting *disk)
{
    return disk->is_capacity ? "capacity" : "fast";
}

struct disk_list {
    struct disk_setting *items;
    size_t count;
};

struct peer_setting {
    char *id;
    char *url;
};

struct peer_list {
    struct peer_setting *items;
    size_t count;
};

struct origin_list {
    struct origin_settings *items;
    size_t count;
};

/* The C type of each type in the table. Unset strings are NULL. URLs have no final slash. */
#define SETTING_TYPE_COUNT uint64_t
#define SETTING_TYPE_SIZE uint64_t     /* Bytes. */
#define SETTING_TYPE_DURATION uint64_t /* Milliseconds. */
#define SETTING_TYPE_SWITCH bool
#define SETTING_TYPE_STRING char *
#define SETTING_TYPE_PATH char *
#define SETTING_TYPE_URL char *
#define SETTING_TYPE_PATHS struct string_list
#define SETTING_TYPE_URLS struct string_list
#define SETTING_TYPE_STRINGS struct string_list
#define SETTING_TYPE_HEADERS struct string_list
#define SETTING_TYPE_LOG_LEVEL enum log_level
#define SETTING_TYPE_LOG_FORMAT enum log_format
#define SETTING_TYPE_ADDRESSES struct address_list
#define SETTING_TYPE_DISKS struct disk_list
#define SETTING_TYPE_PEERS struct peer_list
#define SETTING_TYPE_ORIGINS struct origin_list

#define AS_FIELD(field, type, ...) SETTING_TYPE_##type field;

enum origin_kind {
    ORIGIN_HTTP,
    ORIGIN_DIRECTORY,
    ORIGIN_S3,
    ORIGIN_HUB,
};

struct origin_settings {
    char *name;
    enum origin_kind kind;
    /* Or a directory's absolute path, with symlinks unresolved. No final slash, but in "hf://". */
    char *url;
    ORIGIN_SETTINGS(AS_FIELD)
    ORIGIN_SERVICE_SETTINGS(AS_FIELD) /* `endpoint` falls back on the node's; NULL is AWS. */
    ORIGIN_S3_SETTINGS(AS_FIELD)
    ORIGIN_HUB_SETTINGS(AS_FIELD)
    ORIGIN_ACCESS_SETTINGS(AS_FIELD)
};

struct settings {
    NODE_SETTINGS(AS_FIELD)
};

#undef AS_FIELD

static inline bool origin_is_protected(const struct origin_settings *origin)
{
    return origin->client_token_file.count > 0 || origin->client_token_env.count > 0 ||
           origin->client_ca_file.count > 0 || origin->client_s3_key_file.count > 0 ||
           origin->client_s3_key_env.count > 0 || origin->pull_secret_file.count > 0 ||
           origin->pull_secret_env.count > 0;
}

static inline bool settings_name_a_cluster(const struct settings *settings)
{
    return settings->peer.count > 0 || settings->discover || settings->etcd.count > 0;
}

/* Reads flags (argv without the command's name), then the environment, then the file that -c
 * names, and fills in defaults. The caller owns the result. On failure returns NULL, and err
 * names the setting and where it was given. */
struct settings *settings_load(int argc, char *const argv[], char *const environment[],
                               struct error *err);
/* Accepts NULL. */
void settings_free(struct settings *settings);

#endif
