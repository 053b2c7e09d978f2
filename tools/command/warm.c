#include "base/clock.h"
#include "base/json_read.h"
#include "cache/version.h"
#include "tools/command/list_file.h"
#include "tools/command/report.h"
#include "tools/command/warm_report.h"

#define NOT_GIVEN UINT64_MAX
#define FIRST_POLL_MS 10
#define LONGEST_POLL_MS 400
/* Beyond the job's own timeout, so that a job which can say why it failed does. */
#define EXTRA_PATIENCE_MS (30 * SECOND_MS)

struct warming {
    const char *admin, *release, *manifest, *ids, *ids_file, *keys, *keys_file, *tensor, *watch,
        *cancel;
    struct option_values include, exclude;
    uint64_t copies, rate, timeout;
    bool is_dry_run, detaches, lists, as_json;
};

/* With a body, which it takes over, it is a POST. */
static json_t *call_job(const struct warming *warming, const char *id, const char *action,
                        json_t *body, struct error *err)
{
    return report_call(warming->admin, "/v1/jobs/", id, action, body, err);
}

static uint64_t patience_for(const json_t *job, bool is_answering)
{
    uint64_t timeout = json_u64_at(job, "timeout_ms");
    uint64_t rate = json_u64_at(job, "rate");
    uint64_t step = (json_array_size(json_object_get(job, "nodes")) + 1) * BLOCK_SIZE;
    return !is_answering ? timeout
                         : timeout + EXTRA_PATIENCE_MS + (rate ? step * SECOND_MS / rate : 0);
}

/* Replaces *job until it has ended. The node may be away meanwhile, as for a restart. */
static bool watch(const struct warming *warming, json_t **job, struct board *board,
                  struct error *err)
{
    uint64_t heard_at = clock_ms();
    uint64_t moved_at = heard_at;
    for (uint64_t pause = FIRST_POLL_MS; job_is(*job, "running");
         pause = min_u64(pause + pause / 4, LONGEST_POLL_MS)) {
        board_update(board, *job);
        clock_sleep_ms(pause);
        json_t *next = call_job(warming, json_string_or(*job, "id", ""), "", NULL, err);
        if (!next && (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_FORBIDDEN ||
                      clock_ms() - heard_at > patience_for(*job, false)))
            return false;
        if (!next)
            continue;
        heard_at = clock_ms();
        moved_at = job_bytes_done(next) != job_bytes_done(*job) ? heard_at : moved_at;
        json_decref(*job);
        *job = next;
        if (job_is(*job, "running") && heard_at - moved_at > patience_for(*job, true))
            return error_set(err, ERROR_TIMEOUT,
                             "it neither moves nor ends; see the nodes' logs, and check etcd");
    }
    return true;
}

/* Takes over the report. */
static int conclude(const struct warming *warming, json_t *report, void (*print)(const json_t *),
                    const struct error *failure)
{
    int status = warming->as_json ? print_json(json_incref(report)) : EXIT_DONE;
    if (!warming->as_json && print)
        print(report);
    json_decref(report);
    return failure ? command_fail(failure) : status;
}

static int see_through(const struct warming *warming, json_t *job)
{
    struct board board = {0};
    struct error err;
    bool has_ended = watch(warming, &job, &board, &err);
    board_clear(&board);
    const char *id = json_string_or(job, "id", "");
    if (job_is(job, "done"))
        return conclude(warming, job, print_job_done, NULL);
    if (!has_ended)
        error_wrap(&err, "gave up watching job %s, which may go on", id);
    else if (job_is(job, "cancelled"))
        error_set(&err, ERROR_CANCELLED, "job %s was cancelled", id);
    else
        error_set(&err, ERROR_UPSTREAM, "job %s failed: %s", id, json_string_or(job, "error", ""));
    return conclude(warming, job, NULL, &err);
}

static void print_id(const json_t *job)
{
    print_escaped(stdout, text_of(json_string_or(job, "id", "")));
    putchar('\n');
}

static void print_cancelled(const json_t *job)
{
    printf("Cancelled job ");
    print_id(job);
}

static int cancel(const struct warming *warming)
{
    struct error err;
    json_t *job = call_job(warming, warming->cancel, "/cancel", json_object(), &err);
    if (!job)
        return command_fail(&err);
    if (job_is(job, "cancelled"))
        return conclude(warming, job, print_cancelled, NULL);
    error_set(&err, ERROR_INVALID, "job %s had ended already, as %s", warming->cancel,
              json_string_or(job, "state", ""));
    return conclude(warming, job, NULL, &err);
}

static int attach(const struct warming *warming)
{
    struct error err;
    json_t *job = warming->rate == NOT_GIVEN
                      ? call_job(warming, warming->watch, "", NULL, &err)
                      : call_job(warming, warming->watch, "/rate",
                                 json_pack("{sI}", "rate", (json_int_t)warming->rate), &err);
    if (!job)
        return command_fail(&err);
    return warming->detaches ? conclude(warming, job, print_id, NULL) : see_through(warming, job);
}

static bool set_strings(json_t *order, const char *key, const char *const *items, size_t count,
                        struct error *err)
{
    json_t *list = json_array();
    bool ok = json_object_set_new(order, key, list) == 0 || error_no_memory(err);
    for (size_t i = 0; ok && i < count; i++)
        ok = json_array_append_new(list, json_string(items[i])) == 0 ||
             error_set(err, ERROR_INVALID, "'%s' is not UTF-8", items[i]);
    return ok;
}

static bool set_list(json_t *order, const char *key, json_t *list, struct error *err)
{
    return list && (json_object_set_new(order, key, list) == 0 || error_no_memory(err));
}

static bool set_number(json_t *order, const char *key, uint64_t value, struct error *err)
{
    return value == NOT_GIVEN || set_list(order, key, json_integer((json_int_t)value), err);
}

static json_t *write_order(const struct warming *warming, char **targets, struct error *err)
{
    size_t count = 0;
    while (targets[count])
        count++;
    json_t *order = json_pack("{ss* ss* sb}", "release", warming->release, "tensor",
                              warming->tensor, "dry_run", warming->is_dry_run);
    error_no_memory(err);
    if (order && set_strings(order, "targets", (const char *const *)targets, count, err) &&
        set_strings(order, "include", warming->include.items, warming->include.count, err) &&
        set_strings(order, "exclude", warming->exclude.items, warming->exclude.count, err) &&
        set_number(order, "copies", warming->copies, err) &&
        set_number(order, "rate", warming->rate, err) &&
        set_number(order, "timeout_ms", warming->timeout, err) &&
        (!warming->manifest ||
         set_list(order, "manifest", manifest_read(warming->manifest, err), err)) &&
        (!warming->ids_file || set_list(order, "ids", ids_read(warming->ids_file, err), err)) &&
        (!warming->keys_file || set_list(order, "keys", keys_read(warming->keys_file, err), err)) &&
        (!warming->keys || set_list(order, "keys", keys_parse(text_of(warming->keys), err), err) ||
         error_wrap(err, "--keys")) &&
        (!warming->ids || set_list(order, "ids", ids_parse(text_of(warming->ids), err), err) ||
         error_wrap(err, "--ids")))
        return order;
    json_decref(order);
    return NULL;
}

static int start(const struct warming *warming, char **targets)
{
    struct error err;
    json_t *order = write_order(warming, targets, &err);
    json_t *report = order ? call_admin(warming->admin, "/v1/jobs", order, &err) : NULL;
    json_decref(order);
    if (!report)
        return command_fail(&err);
    print_job_warnings(report);
    if (warming->is_dry_run) {
        bool fits = json_is_true(json_object_get(report, "fits"));
        return conclude(warming, report, print_job_estimate, NULL) == EXIT_DONE && fits
                   ? EXIT_DONE
                   : EXIT_FAILED;
    }
    if (warming->detaches)
        return conclude(warming, report, print_id, NULL);
    fputs("This job goes on without the command. To return: nearshard warm --watch ", stderr);
    print_escaped(stderr, text_of(json_string_or(report, "id", "")));
    fputc('\n', stderr);
    return see_through(warming, report);
}

/* NULL if the options go together. */
static const char *find_misuse(const struct warming *warming, bool has_targets)
{
    int row_lists = !!warming->ids + !!warming->ids_file + !!warming->keys + !!warming->keys_file;
    bool has_ids = row_lists > 0;
    bool starts = has_targets || warming->manifest;
    int actions = starts + warming->lists + (warming->watch != NULL) + (warming->cancel != NULL);
    if (actions != 1)
        return actions == 0 ? "warm needs ORIGIN/PATH, --manifest, --list, --watch or --cancel"
                            : "give targets, --list, --watch or --cancel, but only one of them";
    if (!starts && (warming->release || has_ids || warming->tensor ||
                    warming->include.count + warming->exclude.count > 0 || warming->is_dry_run ||
                    warming->copies != NOT_GIVEN || warming->timeout != NOT_GIVEN ||
                    (!warming->watch && warming->rate != NOT_GIVEN)))
        return "some of these options are only for a new job, which needs ORIGIN/PATH";
    if (row_lists > 1)
        return "give only one of --ids, --ids-file, --keys and --keys-file";
    if (has_ids && (warming->release || warming->manifest))
        return "releases and manifests are made of whole files, so they take no row ids or keys";
    if (warming->tensor && !has_ids)
        return "--tensor needs --ids, --ids-file, --keys or --keys-file";
    if (warming->copies != NOT_GIVEN && !warming->release)
        return "--copies needs --release; other data has as many as the nodes' --replicas";
    return NULL;
}

static int act(const struct warming *warming, char **targets)
{
    const char *misuse = find_misuse(warming, targets[0] != NULL);
    if (misuse)
        return command_misuse(&warm_command, "%s", misuse);
    if (!warming->lists)
        return warming->cancel  ? cancel(warming)
               : warming->watch ? attach(warming)
                                : start(warming, targets);
    struct error err;
    json_t *report = call_admin(warming->admin, "/v1/jobs", NULL, &err);
    return report ? conclude(warming, report, print_job_list, NULL) : command_fail(&err);
}

static int run(int argc, char **argv)
{
    struct warming given = {.copies = NOT_GIVEN, .rate = NOT_GIVEN, .timeout = NOT_GIVEN};
    const struct option_spec options[] = {
        {"--release", OPTION_STRING, &given.release, "NAME",
         .help = "Freeze and pin the files, and serve them under /releases/NAME/"},
        {"--copies", OPTION_COUNT, &given.copies, "N",
         "Copies of the release; by default 2, or --replicas if that is more", .least = 1,
         .most = 8},
        {"--manifest", OPTION_STRING, &given.manifest, "FILE",
         .help = "The files, from 'release export', from sha256sum or one a line; - for standard "
                 "input. A prefix may say where they lie"},
        {"--include", OPTION_STRINGS, &given.include, "PATTERN",
         .help = "Take only matching files and folders from prefixes; may be repeated"},
        {"--exclude", OPTION_STRINGS, &given.exclude, "PATTERN",
         .help = "Leave matching files and folders out of prefixes; may be repeated"},
        {"--ids", OPTION_STRING, &given.ids, "1,2,3", .help = "Warm only these rows of a table"},
        {"--ids-file", OPTION_STRING, &given.ids_file, "FILE",
         .help = "The same from a file: one id a line, JSON or .npy; - for standard input"},
        {"--keys", OPTION_STRING, &given.keys, "a,b,c",
         .help = "Warm only these keys of a packed table"},
        {"--keys-file", OPTION_STRING, &given.keys_file, "FILE",
         .help = "The same from a file with one key a line; - for standard input"},
        {"--tensor", OPTION_STRING, &given.tensor, "NAME",
         .help = "The table, if the file has several"},
        {"--rate", OPTION_SIZE, &given.rate, "SIZE",
         "Bytes a second for the whole cluster; 0 for no limit. With --watch, changes the job's",
         .most = TIB},
        {"--timeout", OPTION_DURATION, &given.timeout, "DURATION",
         "Fail after this long without progress; by default the node's --warm-timeout",
         .least = 100, .most = DAY_MS},
        {"--dry-run", OPTION_SWITCH, &given.is_dry_run,
         .help = "Show the files, each node's share and whether it fits; change nothing"},
        {"--detach", OPTION_SWITCH, &given.detaches, .help = "Print the job's id and do not wait"},
        {"--list", OPTION_SWITCH, &given.lists, .help = "List running and finished jobs"},
        {"--watch", OPTION_STRING, &given.watch, "JOB", .help = "Follow a job to its end"},
        {"--cancel", OPTION_STRING, &given.cancel, "JOB", .help = "Stop a job"},
        ADMIN_OPTION(&given.admin),
        JSON_OPTION(&given.as_json),
        {0}};
    int status;
    return command_parse(&warm_command, options, argc, argv, &status) ? act(&given, argv) : status;
}

const struct command warm_command = {
    .name = "warm",
    .operands = "[ORIGIN/PATH...]",
    .summary = "Fill the cluster with files or rows, or make a release of them",
    .description = "A path that ends in / is a prefix, and so is ORIGIN/ORG/MODEL[@REVISION] of a "
                   "hub. An index file or a part of a split GGUF "
                   "brings its shards. The job runs on the nodes, and outlives this command and a "
                   "restart of any of them. The exit status is 0 only when every byte is verified "
                   "on every owner.",
    .example = "nearshard warm models/llama/ --release v1\n"
               "nearshard warm models/llama/model.safetensors.index.json --dry-run\n"
               "nearshard warm hf/openai-community/gpt2@main --include '*.json' --include "
               "'*.safetensors'\n"
               "nearshard warm --manifest v1.json --release v1 --rate 200MB\n"
               "nearshard warm tables/items.safetensors --ids-file hot.txt",
    .most_operands = SIZE_MAX,
    .run = run,
};
