/* The table of settings as data, which parsing, help and reports all walk. Any thread. */
#ifndef CONFIG_SPEC_H
#define CONFIG_SPEC_H

#include "config/settings.h"

#define SETTING_NAME_SIZE 64

enum setting_type {
    SETTING_COUNT,
    SETTING_SIZE,
    SETTING_DURATION,
    SETTING_STRING,
    SETTING_PATH,
    SETTING_URL,
    SETTING_LOG_LEVEL,
    SETTING_LOG_FORMAT,
    SETTING_SWITCH,
    /* The rest are lists. */
    SETTING_URLS,
    SETTING_PATHS,
    SETTING_STRINGS,
    SETTING_HEADERS,
    SETTING_ADDRESSES,
    SETTING_DISKS,
    SETTING_PEERS,
    SETTING_ORIGINS,
};

struct setting_spec {
    const char *name;
    enum setting_type type;
    bool per_origin;
    unsigned kinds; /* A bit for each kind of origin that has it. */
    size_t offset;  /* In struct origin_settings or struct settings. */
    const char *initial;
    uint64_t least, most; /* Of a number, a string's length or a list's. */
    const char *help;
};

/* The node's settings, then those of each origin, then one with a NULL name. */
extern const struct setting_spec setting_specs[];

enum spelling {
    SPELL_FLAG,       /* --origin-ca-file */
    SPELL_VARIABLE,   /* NEARSHARD_ORIGIN_CA_FILE */
    SPELL_KEY,        /* origin_ca_file */
    SPELL_ORIGIN_KEY, /* ca_file, under an origin's name in a file */
};

/* Returns out. */
const char *setting_spell(const struct setting_spec *spec, enum spelling spelling,
                          char out[static SETTING_NAME_SIZE]);
/* What a value looks like, for help: "SIZE", "NAME=URL". */
const char *setting_form(const struct setting_spec *spec);
/* Letter case, '-' for '_' and a list's plural make no difference. On failure returns NULL, and
 * err has a suggestion. */
const struct setting_spec *setting_find(struct text name, enum spelling spelling,
                                        struct error *err);

static inline bool setting_is_for(const struct setting_spec *spec, enum origin_kind kind)
{
    return spec->kinds & 1U << kind;
}

static inline bool setting_is_list(const struct setting_spec *spec)
{
    return spec->type >= SETTING_URLS;
}

#endif
