#include "config/input.h"

#include <ctype.h>
#include <stdlib.h>

#include "config/flags.h"

enum {
    ASSIGNMENTS_MAX = 32768
};

bool input_blame(const struct input *input, const struct mention *mention, struct error *err)
{
    char name[SETTING_NAME_SIZE];
    if (mention->source == SOURCE_FILE)
        return error_wrap(err, "%s, line %zu: %s", input->file, mention->line, mention->spec->name);
    enum spelling spelling = mention->source == SOURCE_FLAG ? SPELL_FLAG : SPELL_VARIABLE;
    return error_wrap(err, "%s", setting_spell(mention->spec, spelling, name));
}

static struct text keep(struct text text, char *storage)
{
    text_copy(text, storage, text.length + 1);
    return (struct text){text.data ? storage : NULL, text.length};
}

/* Takes "NAME=" off the value. A header, URL or path has ':', '.' or '/' before any '='. */
static struct text take_origin_name(struct text *value)
{
    struct text rest = *value;
    struct text name;
    if (!text_split(&rest, '=', &name) || !rest.data)
        return (struct text){0};
    for (size_t i = 0; i < name.length; i++)
        if (!isalnum((unsigned char)name.data[i]) && name.data[i] != '-' && name.data[i] != '_')
            return (struct text){0};
    *value = text_trim(rest);
    return name;
}

static bool add_one(struct input *input, const struct mention *mention, struct text value,
                    struct error *err)
{
    if (++input->count > ASSIGNMENTS_MAX)
        return error_set(err, ERROR_LIMIT, "settings have more than %d values", ASSIGNMENTS_MAX);
    struct assignment *added = malloc(sizeof *added + value.length + mention->origin.length + 2);
    if (!added)
        return error_no_memory(err);
    added->mention = *mention;
    added->value = keep(text_trim(value), added->storage);
    added->mention.origin = keep(mention->origin, added->storage + value.length + 1);
    list_append(&input->assignments, &added->link);
    return true;
}

/* Paths may hold commas, so only a variable, which cannot be repeated, is split at them. */
static bool splits_at_commas(const struct mention *mention)
{
    enum setting_type type = mention->spec->type;
    if (type == SETTING_ORIGINS || type == SETTING_DISKS || type == SETTING_PATHS ||
        type == SETTING_STRINGS)
        return mention->source == SOURCE_VARIABLE;
    return setting_is_list(mention->spec) && type != SETTING_HEADERS;
}

bool input_add(struct input *input, struct mention mention, struct text value, struct error *err)
{
    bool may_name_origin = mention.spec->per_origin && !mention.origin.data;
    char separator = splits_at_commas(&mention) ? ',' : '\0';
    size_t before = input->count;
    for (struct text item; text_split(&value, separator, &item);) {
        item = text_trim(item);
        if (item.length == 0 && input->count > before)
            continue;
        struct text name = may_name_origin ? take_origin_name(&item) : (struct text){0};
        if (name.data)
            mention.origin = name;
        if (!add_one(input, &mention, item, err))
            return false;
    }
    return true;
}

static bool read_flag(struct input *input, struct flag_reader *reader, struct flag *flag,
                      struct error *err)
{
    if (!flag->name.data)
        return error_set(err, ERROR_INVALID,
                         "unexpected argument '%.60s'; a settings file follows -c, and a source "
                         "follows --origin as NAME=URL",
                         strchr(flag->value, '@') ? "..." : flag->value);
    if (text_equals(flag->name, TEXT("-c")) || text_equals(flag->name, TEXT("--config"))) {
        if (input->file)
            return error_set(err, ERROR_INVALID, "-c is given twice; only one file is read");
        bool ok = flag_take_value(reader, flag, err);
        input->file = flag->value;
        return ok;
    }
    struct mention mention = {setting_find(flag->name, SPELL_FLAG, err), .source = SOURCE_FLAG};
    return mention.spec && flag_take_value(reader, flag, err) &&
           input_add(input, mention, text_of(flag->value), err);
}

/* Unknown variables are other programs' business: Kubernetes sets NEARSHARD_PORT and the like. */
static bool read_variable(struct input *input, const char *entry, struct error *err)
{
    struct text value = text_of(entry);
    struct text name;
    if (strncmp(entry, "NEARSHARD_", 10) != 0 || !text_split(&value, '=', &name))
        return true;
    struct error unknown;
    struct mention mention = {setting_find(name, SPELL_VARIABLE, &unknown),
                              .source = SOURCE_VARIABLE};
    if (!mention.spec)
        return true;
    char separator = setting_is_list(mention.spec) || mention.spec->per_origin ? '\n' : '\0';
    for (struct text line; text_split(&value, separator, &line);)
        if (text_trim(line).length > 0 && !input_add(input, mention, line, err))
            return false;
    return true;
}

const char *environment_find(char *const environment[], struct text name)
{
    for (size_t i = 0; environment && environment[i]; i++) {
        struct text entry = text_of(environment[i]);
        if (text_skip(&entry, name) && text_skip(&entry, TEXT("=")))
            return entry.length > 0 ? entry.data : NULL;
    }
    return NULL;
}

bool input_read(struct input *input, int argc, char *const argv[], char *const environment[],
                struct error *err)
{
    list_init(&input->assignments);
    struct flag_reader reader = {.argc = argc, .argv = argv};
    for (struct flag flag; flag_next(&reader, &flag);)
        if (!read_flag(input, &reader, &flag, err))
            return false;
    for (size_t i = 0; environment && environment[i]; i++)
        if (!read_variable(input, environment[i], err))
            return false;
    if (!input->file)
        input->file = environment_find(environment, TEXT("NEARSHARD_CONFIG"));
    return !input->file || input_read_file(input, err);
}

void input_free(struct input *input)
{
    for (struct list *link; (link = list_pop(&input->assignments));)
        free(CONTAINER_OF(link, struct assignment, link));
}
