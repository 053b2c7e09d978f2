#include "server/rollout/document.h"
#include "tools/command/report.h"

struct choices {
    const char *admin, *alias, *release;
    bool as_json, is_rollback, is_deletion, allows_degraded, is_cold;
};

static const char *find_misuse(const struct choices *choices)
{
    int actions = (choices->release != NULL) + choices->is_rollback + choices->is_deletion;
    if (actions > 1)
        return "give only one of RELEASE, --rollback and --delete";
    if (actions == 0 && choices->alias)
        return "give a RELEASE, --rollback or --delete; 'nearshard release resolve ALIAS' shows "
               "where an alias points";
    if (actions == 1 && !choices->alias)
        return "name the alias, as in 'nearshard alias prod --rollback'";
    if (choices->is_cold && !choices->release && !choices->is_rollback)
        return "--cold goes with a RELEASE or --rollback";
    return NULL;
}

static json_t *ask(const struct choices *choices, struct error *err)
{
    if (!choices->alias)
        return call_admin(choices->admin, "/v1/aliases", NULL, err);
    json_t *body = choices->release ? json_pack("{s:s, s:b}", "release", choices->release,
                                                "allow_degraded", choices->allows_degraded)
                                    : json_object();
    if (!body || (choices->is_cold && json_object_set_new(body, "cold", json_true()) != 0)) {
        json_decref(body);
        error_no_memory(err);
        return NULL;
    }
    const char *action = choices->is_rollback ? "/rollback" : choices->is_deletion ? "/delete" : "";
    return report_call(choices->admin, "/v1/aliases/", choices->alias, action, body, err);
}

static void print_aliases(const json_t *aliases)
{
    static const struct report_column columns[] = {{"ALIAS", "alias", false},
                                                   {"RELEASE", "release", false},
                                                   {"PREVIOUS", "previous", false},
                                                   {"SWITCHED", "switched", false},
                                                   {0}};
    if (json_array_size(aliases) > 0)
        report_table(aliases, columns);
    else
        puts("There are no aliases. 'nearshard alias ALIAS RELEASE' makes one.");
}

static void print_change(const struct choices *choices, const json_t *reply)
{
    const json_t *previous = json_object_get(reply, "previous");
    bool is_changed = json_is_true(json_object_get(reply, "changed"));
    printf("%s %s", choices->alias,
           choices->is_deletion ? "is deleted"
           : is_changed         ? "now points to "
                                : "already points to ");
    if (!choices->is_deletion)
        report_value(stdout, json_object_get(reply, "release"));
    if (is_changed && json_is_string(previous)) {
        fputs("; it pointed to ", stdout);
        report_value(stdout, previous);
    }
    puts(".");
    const json_t *hot = json_object_get(reply, "hot_rows");
    json_int_t rows = json_integer_value(json_object_get(hot, "rows"));
    if (json_is_false(json_object_get(hot, "complete")))
        printf("Only %lld hot rows were loaded first; the nodes' logs say why.\n", rows);
    else if (rows > 0)
        printf("%lld hot rows were loaded first.\n", rows);
    report_missed(reply);
}

static int run(int argc, char **argv)
{
    struct choices choices = {0};
    const struct option_spec options[] = {
        {.name = "--rollback",
         .type = OPTION_SWITCH,
         .target = &choices.is_rollback,
         .help = "Go back to the release that it pointed to before"},
        {.name = "--delete",
         .type = OPTION_SWITCH,
         .target = &choices.is_deletion,
         .help = "Remove the alias"},
        {.name = "--allow-degraded",
         .type = OPTION_SWITCH,
         .target = &choices.allows_degraded,
         .help = "Switch even if copies are missing, as long as every byte can be read"},
        {.name = "--cold",
         .type = OPTION_SWITCH,
         .target = &choices.is_cold,
         .help = "Switch at once, without first loading the rows that are hot now"},
        ADMIN_OPTION(&choices.admin),
        JSON_OPTION(&choices.as_json),
        {0}};
    int status;
    if (!command_parse(&alias_command, options, argc, argv, &status))
        return status;
    choices.alias = argv[0];
    choices.release = argv[0] ? argv[1] : NULL;
    if (find_misuse(&choices))
        return command_misuse(&alias_command, "%s", find_misuse(&choices));
    struct error err;
    for (char **name = argv; *name; name++)
        if (!document_check_name(text_of(*name), &err))
            return command_misuse(&alias_command, "%s", err.message);

    json_t *reply = ask(&choices, &err);
    if (!reply)
        return command_fail(&err);
    if (choices.as_json)
        return print_json(reply);
    if (choices.alias)
        print_change(&choices, reply);
    else
        print_aliases(json_object_get(reply, "aliases"));
    json_decref(reply);
    return EXIT_DONE;
}

const struct command alias_command = {
    .name = "alias",
    .operands = "[ALIAS [RELEASE]]",
    .summary = "Point an alias at a release, roll it back, or list the aliases",
    .description = "An alias switches only to a complete release, and every node that can be "
                   "reached serves that release by the time the command ends. A second rollback "
                   "undoes the first. In a cluster, aliases need etcd.",
    .example = "nearshard alias prod v2\nnearshard alias prod --rollback\nnearshard alias",
    .most_operands = 2,
    .run = run,
};
