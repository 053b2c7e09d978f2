#include "config/spec.h"

#include <ctype.h>
#include <stdio.h>

#include "config/suggest.h"

#define AS_NODE_SPEC(field, type, ...) \
    {#field, SETTING_##type, false, 0, offsetof(struct settings, field), __VA_ARGS__},
#define SPEC_FOR(kinds, field, type, ...) \
    {#field, SETTING_##type, true, kinds, offsetof(struct origin_settings, field), __VA_ARGS__},
#define AS_ORIGIN_SPEC(...) SPEC_FOR(~(1U << ORIGIN_DIRECTORY), __VA_ARGS__)
#define AS_SERVICE_SPEC(...) SPEC_FOR(1U << ORIGIN_S3 | 1U << ORIGIN_HUB, __VA_ARGS__)
#define AS_S3_SPEC(...) SPEC_FOR(1U << ORIGIN_S3, __VA_ARGS__)
#define AS_HUB_SPEC(...) SPEC_FOR(1U << ORIGIN_HUB, __VA_ARGS__)
#define AS_ACCESS_SPEC(...) SPEC_FOR(~0U, __VA_ARGS__)

const struct setting_spec setting_specs[] = {
    NODE_SETTINGS(AS_NODE_SPEC) ORIGIN_SETTINGS(AS_ORIGIN_SPEC)
        ORIGIN_SERVICE_SETTINGS(AS_SERVICE_SPEC) ORIGIN_S3_SETTINGS(AS_S3_SPEC)
            ORIGIN_HUB_SETTINGS(AS_HUB_SPEC) ORIGIN_ACCESS_SETTINGS(AS_ACCESS_SPEC){0},
};

const char *setting_spell(const struct setting_spec *spec, enum spelling spelling,
                          char out[static SETTING_NAME_SIZE])
{
    const char *prefix = spelling == SPELL_FLAG       ? "--"
                         : spelling == SPELL_VARIABLE ? "nearshard_"
                                                      : "";
    snprintf(out, SETTING_NAME_SIZE, "%s%s%s", prefix,
             spec->per_origin && spelling != SPELL_ORIGIN_KEY ? "origin_" : "", spec->name);
    for (char *c = out; *c; c++) {
        if (spelling == SPELL_VARIABLE)
            *c = (char)toupper((unsigned char)*c);
        else if (spelling == SPELL_FLAG && *c == '_')
            *c = '-';
    }
    return out;
}

const char *setting_form(const struct setting_spec *spec)
{
    static const char *const forms[] = {
        [SETTING_COUNT] = "N",
        [SETTING_SIZE] = "SIZE",
        [SETTING_DURATION] = "DURATION",
        [SETTING_STRING] = "TEXT",
        [SETTING_PATH] = "FILE",
        [SETTING_URL] = "URL",
        [SETTING_LOG_LEVEL] = "LEVEL",
        [SETTING_LOG_FORMAT] = "FORMAT",
        [SETTING_URLS] = "URL",
        [SETTING_HEADERS] = "HEADER",
        [SETTING_ADDRESSES] = "HOST:PORT",
        [SETTING_DISKS] = "DIR[:SIZE][:CLASS][:SIZE/day]",
        [SETTING_PEERS] = "ID=URL",
        [SETTING_ORIGINS] = "NAME=URL",
        [SETTING_PATHS] = "FILE",
        [SETTING_SWITCH] = "yes/no",
        [SETTING_STRINGS] = "TEXT",
    };
    return forms[spec->type];
}

const struct setting_spec *setting_find(struct text name, enum spelling spelling, struct error *err)
{
    struct suggestion suggestion = {.typed = name};
    bool is_plural = text_ends_with(name, TEXT("s")) || text_ends_with(name, TEXT("S"));
    struct text singular = {name.data, name.length - is_plural};
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++) {
        if (spelling == SPELL_ORIGIN_KEY && !spec->per_origin)
            continue;
        char known[SETTING_NAME_SIZE];
        setting_spell(spec, spelling, known);
        if (names_alike(name, text_of(known)) ||
            (setting_is_list(spec) && names_alike(singular, text_of(known))))
            return spec;
        suggestion_offer(&suggestion, known);
    }
    if (spelling == SPELL_FLAG)
        suggestion_offer(&suggestion, "--help");
    if (spelling == SPELL_FLAG || spelling == SPELL_ORIGIN_KEY)
        suggestion_offer(&suggestion, spelling == SPELL_FLAG ? "--config" : "url");
    suggestion_fail(&suggestion, spelling == SPELL_FLAG ? "flag" : "key",
                    spelling == SPELL_ORIGIN_KEY
                        ? "an origin has 'url' and the --origin-* settings, without that prefix"
                        : "no setting has such a name",
                    err);
    return NULL;
}
