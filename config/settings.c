/* Decides which of the values given counts for each setting, and fills in the rest. */
#include "config/settings.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/change.h"
#include "config/check.h"
#include "config/input.h"
#include "config/machine.h"
#include "config/suggest.h"
#include "config/value.h"

struct loading {
    struct settings *settings;
    struct input input;
    char *const *environment;
    struct error *err;
    size_t stronger_origins[SOURCE_FLAG + 1]; /* How many come from sources that beat this one. */
};

static const struct assignment *assignment_of(const struct list *link)
{
    return CONTAINER_OF(link, struct assignment, link);
}

/* A pipe such as /dev/stdin has no folder that its author could have meant. */
static struct text folder_of(const char *file)
{
    const char *slash = strrchr(file, '/');
    if (!slash || strncmp(file, "/dev/stdin", 10) == 0 || strncmp(file, "/dev/fd/", 8) == 0 ||
        strncmp(file, "/proc/", 6) == 0)
        return (struct text){0};
    return (struct text){file, (size_t)(slash - file) + 1};
}

static bool store(struct loading *loading, void *owner, const struct assignment *assignment)
{
    const struct mention *mention = &assignment->mention;
    struct value_context context = {.environment = loading->environment};
    if (mention->source == SOURCE_FILE)
        context.folder = folder_of(loading->input.file);
    return value_store(mention->spec, (char *)owner + mention->spec->offset, assignment->value,
                       &context, loading->err) ||
           input_blame(&loading->input, mention, loading->err);
}

/* Higher wins, and 0 does not apply. Within a source, naming the origin beats naming none. */
static int rank(const struct mention *mention, const struct setting_spec *spec,
                const struct origin_settings *origin)
{
    bool is_named = mention->origin.data != NULL;
    if (mention->spec != spec || (origin && !setting_is_for(spec, origin->kind)) ||
        (origin && is_named && !text_equals(mention->origin, text_of(origin->name))))
        return 0;
    return 1 + 2 * (int)mention->source + is_named;
}

/* A list takes every item of the best rank, and a scalar the last. `origin` is NULL for a setting
 * of the node. */
static bool apply(struct loading *loading, const struct setting_spec *spec,
                  struct origin_settings *origin)
{
    void *owner = origin ? (void *)origin : loading->settings;
    const struct assignment *last = NULL;
    int best = 1;
    LIST_EACH (link, &loading->input.assignments) {
        int found = rank(&assignment_of(link)->mention, spec, origin);
        if (found >= best) {
            best = found;
            last = assignment_of(link);
        }
    }
    if (!last) {
        struct value_context context = {.environment = loading->environment};
        return !spec->initial ||
               value_store(spec, (char *)owner + spec->offset, text_of(spec->initial), &context,
                           loading->err) ||
               error_wrap(loading->err, "the default for %s", spec->name);
    }
    if (!setting_is_list(spec))
        return store(loading, owner, last);
    LIST_EACH (link, &loading->input.assignments)
        if (rank(&assignment_of(link)->mention, spec, origin) == best &&
            !store(loading, owner, assignment_of(link)))
            return false;
    return true;
}

/* The list's length if there is none of that name. */
static size_t find_origin(const struct origin_list *origins, struct text name)
{
    size_t index = 0;
    while (index < origins->count && !text_equals(name, text_of(origins->items[index].name)))
        index++;
    return index;
}

/* Origins are merged by name. Those listed already come from stronger sources, and stay. */
static bool add_origins(struct loading *loading, enum source source)
{
    const struct origin_list *origins = &loading->settings->origin;
    size_t stronger = origins->count;
    loading->stronger_origins[source] = stronger;
    LIST_EACH (link, &loading->input.assignments) {
        const struct assignment *assignment = assignment_of(link);
        const struct mention *mention = &assignment->mention;
        if (mention->spec->type != SETTING_ORIGINS || mention->source != source)
            continue;
        struct text name = {assignment->value.data, strcspn(assignment->value.data, "=")};
        size_t index = find_origin(origins, text_trim(name));
        if (index < stronger)
            continue;
        if (index < origins->count) {
            error_set(loading->err, ERROR_INVALID, "the name '%s' is given twice",
                      origins->items[index].name);
            return input_blame(&loading->input, mention, loading->err);
        }
        if (!store(loading, loading->settings, assignment))
            return false;
    }
    return true;
}

static bool may_be_for_several(const struct setting_spec *spec)
{
    return setting_is_for(spec, ORIGIN_DIRECTORY) ||
           (!setting_is_list(spec) && spec->type != SETTING_URL);
}

static bool refuse_kind(const struct setting_spec *spec, const struct origin_settings *origin,
                        struct error *err)
{
    static const char *const kinds[] = {[ORIGIN_HTTP] = "plain HTTP",
                                        [ORIGIN_DIRECTORY] = "a directory",
                                        [ORIGIN_S3] = "S3",
                                        [ORIGIN_HUB] = "a hub"};
    const char *owners = setting_is_for(spec, ORIGIN_HTTP)   ? "http(s)"
                         : !setting_is_for(spec, ORIGIN_HUB) ? "s3://"
                         : !setting_is_for(spec, ORIGIN_S3)  ? "hf://"
                                                             : "s3:// and hf://";
    return error_set(err, ERROR_INVALID, "this is for %s origins, and '%s' is %s", owners,
                     origin->name, kinds[origin->kind]);
}

/* Refuses a per-origin value that would be ignored, or would send a secret to the wrong host. */
static bool check_addressee(const struct loading *loading, const struct mention *mention)
{
    const struct origin_list *origins = &loading->settings->origin;
    struct error *err = loading->err;
    struct suggestion suggestion = {.typed = mention->origin};
    size_t addressees = 0;
    for (size_t i = 0; i < origins->count; i++) {
        addressees += setting_is_for(mention->spec, origins->items[i].kind);
        suggestion_offer(&suggestion, origins->items[i].name);
    }
    if (!mention->origin.data)
        return may_be_for_several(mention->spec) || addressees < 2 ||
               error_set(err, ERROR_INVALID,
                         "there are several origins; say which it is for, as NAME=%s",
                         setting_form(mention->spec));
    size_t index = find_origin(origins, mention->origin);
    if (index == origins->count)
        return suggestion_fail(&suggestion, "origin", "give it a URL first", err);
    bool was_repointed = index < loading->stronger_origins[mention->source];
    return setting_is_for(mention->spec, origins->items[index].kind) || was_repointed ||
           refuse_kind(mention->spec, &origins->items[index], err);
}

static bool apply_origins(struct loading *loading)
{
    struct origin_list *origins = &loading->settings->origin;
    if (!add_origins(loading, SOURCE_FLAG) || !add_origins(loading, SOURCE_VARIABLE) ||
        !add_origins(loading, SOURCE_FILE))
        return false;
    LIST_EACH (link, &loading->input.assignments) {
        const struct mention *mention = &assignment_of(link)->mention;
        if (mention->spec->per_origin && !check_addressee(loading, mention))
            return input_blame(&loading->input, mention, loading->err);
    }
    for (size_t i = 0; i < origins->count; i++)
        for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
            if (spec->per_origin && !apply(loading, spec, &origins->items[i]))
                return false;
    return true;
}

static bool apply_all(struct loading *loading)
{
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++) {
        bool ok = spec->type == SETTING_ORIGINS ? apply_origins(loading)
                                                : spec->per_origin || apply(loading, spec, NULL);
        if (!ok)
            return false;
    }
    return true;
}

static const char *s3_endpoint_in(char *const environment[])
{
    const char *specific = environment_find(environment, TEXT("AWS_ENDPOINT_URL_S3"));
    return specific && *specific ? specific
                                 : environment_find(environment, TEXT("AWS_ENDPOINT_URL"));
}

static bool fill_endpoint(struct loading *loading, struct origin_settings *origin)
{
    static const struct setting_spec url = {.type = SETTING_URL};
    const struct settings *settings = loading->settings;
    const char *given = origin->kind == ORIGIN_S3    ? settings->s3_endpoint
                        : origin->kind == ORIGIN_HUB ? settings->hf_endpoint
                                                     : NULL;
    if (!given && origin->kind == ORIGIN_S3)
        given = s3_endpoint_in(loading->environment);
    return origin->endpoint || !given ||
           value_store(&url, &origin->endpoint, text_of(given), &(struct value_context){0},
                       loading->err) ||
           error_wrap(loading->err, "the S3 endpoint in the environment");
}

static bool fill_endpoints(struct loading *loading)
{
    for (size_t i = 0; i < loading->settings->origin.count; i++)
        if (!fill_endpoint(loading, &loading->settings->origin.items[i]))
            return false;
    return true;
}

static uint64_t within_range(size_t offset, uint64_t value)
{
    const struct setting_spec *spec = setting_specs;
    while (spec->offset != offset)
        spec++;
    return min_u64(max_u64(value, spec->least), spec->most);
}

static bool fill_from_machine(struct settings *settings, struct error *err)
{
    struct resources machine = machine_resources();
    if (settings->workers == 0)
        settings->workers = within_range(offsetof(struct settings, workers), machine.cores);
    if (settings->ram == 0)
        settings->ram =
            within_range(offsetof(struct settings, ram), round_down(machine.memory / 4, MIB));
    if (settings->node_id)
        return true;
    char host[HOST_NAME_MAX + 1] = "";
    if (gethostname(host, sizeof host) != 0)
        return error_errno(err, errno, "--node-id is needed, since the host name is unknown");
    settings->node_id = strdup(host);
    return settings->node_id || error_no_memory(err);
}

static struct settings *load(int argc, char *const argv[], char *const environment[], bool is_again,
                             struct error *err)
{
    struct settings *settings = calloc(1, sizeof *settings);
    if (!settings) {
        error_no_memory(err);
        return NULL;
    }
    struct loading loading = {
        .settings = settings, .input.is_again = is_again, .environment = environment, .err = err};
    bool ok = input_read(&loading.input, argc, argv, environment, err) && apply_all(&loading) &&
              fill_endpoints(&loading) && fill_from_machine(settings, err) &&
              settings_check(settings, err);
    input_free(&loading.input);
    if (!ok) {
        settings_free(settings);
        return NULL;
    }
    return settings;
}

struct settings *settings_load(int argc, char *const argv[], char *const environment[],
                               struct error *err)
{
    return load(argc, argv, environment, false, err);
}

struct settings *settings_load_again(int argc, char *const argv[], char *const environment[],
                                     struct error *err)
{
    return load(argc, argv, environment, true, err);
}

static void free_fields(void *owner, bool per_origin)
{
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
        if (spec->per_origin == per_origin)
            value_free(spec, (char *)owner + spec->offset);
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    for (size_t i = 0; i < settings->origin.count; i++)
        free_fields(&settings->origin.items[i], true);
    free_fields(settings, false);
    free(settings);
}
