#include "base/json_read.h"
#include "config/suggest.h"
#include "config/units.h"
#include "server/rollout/document.h"
#include "tools/command/report.h"

#define KEEP_UNSET UINT64_MAX
#define KEEP_MAX 1000000

static void print_list(const json_t *reply)
{
    static const struct report_column columns[] = {{"RELEASE", "release", false},
                                                   {"STATE", "state", false},
                                                   {"FILES", "file_count", false},
                                                   {"SIZE", "bytes", true},
                                                   {"CREATED", "created", false},
                                                   {"ALIASES", "aliases", false},
                                                   {0}};
    const json_t *releases = json_object_get(reply, "releases");
    if (json_array_size(releases) > 0)
        report_table(releases, columns);
    else
        puts("There are no releases. 'nearshard warm ORIGIN/PREFIX/ --release NAME' makes one.");
}

/* Leaves out a line that has nothing to say. */
static void print_line(const char *title, const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_string(value) && !json_is_integer(value) && json_array_size(value) == 0)
        return;
    printf("%-13s", title);
    report_value(stdout, value);
    putchar('\n');
}

static void print_section(const json_t *rows, const struct report_column *columns)
{
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    report_table(rows, columns);
}

static void print_amounts(const json_t *reply, const json_t *status)
{
    char size[UNIT_TEXT_SIZE];
    printf("%-13s%s\n", "Size", size_describe(json_u64_at(reply, "bytes"), size));
    print_line("Copies", status, "copies");
    if (json_u64_at(status, "short_bytes") > 0)
        printf("%-13s%s has too few verified copies\n", "Short",
               size_describe(json_u64_at(status, "short_bytes"), size));
    if (json_u64_at(status, "missing_bytes") > 0)
        printf("%-13s%s is verified on no node that answers\n", "Missing",
               size_describe(json_u64_at(status, "missing_bytes"), size));
}

static void print_details(const json_t *reply)
{
    static const struct report_column nodes[] = {
        {"NODE", "node", false},   {"STATE", "state", false},
        {"SHARE", "bytes", true},  {"VERIFIED", "verified_bytes", true},
        {"ERROR", "error", false}, {0}};
    static const struct report_column missing[] = {{"MISSING FROM", "path", false},
                                                   {"OFFSET", "offset", false},
                                                   {"BYTES", "length", false},
                                                   {0}};
    static const struct report_column files[] = {
        {"FILE", "path", false}, {"SIZE", "size", true},       {"SOURCE", "source", false},
        {"ETAG", "etag", false}, {"SHA-256", "sha256", false}, {0}};
    const json_t *status = json_object_get(reply, "status");
    print_line("Release", reply, "release");
    print_line("State", reply, "state");
    print_line("Problem", reply, "problem");
    print_line("Digest", reply, "digest");
    print_line("Created", reply, "created");
    print_line("Completed", reply, "completed");
    print_line("Origins", reply, "origins");
    print_line("Warmed from", json_object_get(reply, "lineage"), "targets");
    print_line("Aliases", reply, "aliases");
    print_line("Previous of", reply, "previous_of");
    print_amounts(reply, status);
    print_section(json_object_get(status, "nodes"), nodes);
    print_section(json_object_get(status, "missing"), missing);
    print_section(json_object_get(reply, "files"), files);
}

static void print_name(const json_t *reply)
{
    report_value(stdout, json_object_get(reply, "release"));
    putchar('\n');
}

static void print_dropped(const json_t *reply)
{
    print_line("Dropped", reply, "dropped");
    report_missed(reply);
}

static void print_pruned(const json_t *reply)
{
    if (json_array_size(json_object_get(reply, "dropped")) == 0)
        puts("There is nothing to drop.");
    print_line(json_is_true(json_object_get(reply, "dry_run")) ? "Would drop" : "Dropped", reply,
               "dropped");
    print_line("Kept", reply, "kept");
    print_line("Aliased", reply, "spared");
}

enum action_flag {
    TAKES_NAME = 1 << 0,
    POSTS = 1 << 1,
    PRUNES = 1 << 2,
};

struct action {
    const char *name;
    unsigned flags;
    const char *before, *after;         /* Its route, around the name. */
    void (*print)(const json_t *reply); /* NULL where JSON is the output. */
};

static const struct action actions[] = {
    {"list", 0, "/v1/releases", "", print_list},
    {"show", TAKES_NAME, "/v1/releases/", "", print_details},
    {"resolve", TAKES_NAME, "/v1/resolve/", "", print_name},
    {"export", TAKES_NAME, "/v1/releases/", "/manifest", NULL},
    {"drop", TAKES_NAME | POSTS, "/v1/releases/", "/drop", print_dropped},
    {"prune", POSTS | PRUNES, "/v1/prune", "", print_pruned},
};

struct choices {
    const char *admin, *name, *prefix;
    uint64_t keep;
    bool as_json, is_dry_run;
};

static const struct action *find_action(const char *name, struct error *err)
{
    struct suggestion suggestion = {.typed = text_of(name)};
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (strcmp(name, actions[i].name) == 0)
            return &actions[i];
        suggestion_offer(&suggestion, actions[i].name);
    }
    suggestion_fail(&suggestion, "action",
                    "the actions are list, show, resolve, export, drop and prune", err);
    return NULL;
}

static bool check_choices(const struct action *action, const struct choices *choices,
                          struct error *err)
{
    if (!(action->flags & TAKES_NAME) != !choices->name)
        return error_set(err, ERROR_INVALID, "'release %s' takes %s", action->name,
                         choices->name ? "no name" : "the name of a release");
    if (!(action->flags & PRUNES) &&
        (choices->keep != KEEP_UNSET || choices->prefix || choices->is_dry_run))
        return error_set(err, ERROR_INVALID,
                         "--keep, --prefix and --dry-run are for 'release prune'");
    if ((action->flags & PRUNES) && choices->keep == KEEP_UNSET)
        return error_set(err, ERROR_INVALID, "say how many releases to keep, as in --keep 3");
    return (!choices->name || document_check_name(text_of(choices->name), err)) &&
           (!choices->prefix || document_check_name(text_of(choices->prefix), err));
}

static int perform(const struct action *action, const struct choices *choices)
{
    json_t *body = NULL;
    if (action->flags & PRUNES)
        body = json_pack("{s:I, s:s*, s:b}", "keep", (json_int_t)choices->keep, "prefix",
                         choices->prefix, "dry_run", choices->is_dry_run);
    else if (action->flags & POSTS)
        body = json_object();
    if ((action->flags & POSTS) && !body)
        return print_json(NULL);
    struct error err;
    json_t *reply =
        report_call(choices->admin, action->before, choices->name, action->after, body, &err);
    if (!reply)
        return command_fail(&err);
    if (choices->as_json || !action->print)
        return print_json(reply);
    action->print(reply);
    json_decref(reply);
    return EXIT_DONE;
}

static int run(int argc, char **argv)
{
    struct choices choices = {.keep = KEEP_UNSET};
    const struct option_spec options[] = {
        {.name = "--keep",
         .type = OPTION_COUNT,
         .target = &choices.keep,
         .value_name = "N",
         .help = "For prune: how many of the newest releases stay",
         .most = KEEP_MAX},
        {.name = "--prefix",
         .type = OPTION_STRING,
         .target = &choices.prefix,
         .value_name = "TEXT",
         .help = "For prune: look only at releases whose names start so"},
        {.name = "--dry-run",
         .type = OPTION_SWITCH,
         .target = &choices.is_dry_run,
         .help = "For prune: only say what would be dropped"},
        ADMIN_OPTION(&choices.admin),
        JSON_OPTION(&choices.as_json),
        {0}};
    int status;
    if (!command_parse(&release_command, options, argc, argv, &status))
        return status;
    choices.name = argv[1];
    struct error err;
    const struct action *action = find_action(argv[0], &err);
    if (!action || !check_choices(action, &choices, &err))
        return command_misuse(&release_command, "%s", err.message);
    return perform(action, &choices);
}

const struct command release_command = {
    .name = "release",
    .operands = "list|show|resolve|export|drop|prune [NAME]",
    .summary = "Inspect, export and remove releases",
    .description =
        "'list' and 'show' ask every node what it holds, and 'show' adds the lineage. 'resolve' "
        "prints the release that an alias points to. 'export' prints a manifest for 'warm "
        "--manifest' in another region. 'drop' unpins a release that no alias points to. 'prune' "
        "drops all but the newest, and spares every alias's current and previous release. 'warm "
        "--release' makes a release.",
    .example = "nearshard release show v2\nnearshard release resolve prod\n"
               "nearshard release export v2 > v2.json\nnearshard release prune --keep 3",
    .least_operands = 1,
    .most_operands = 2,
    .run = run,
};
