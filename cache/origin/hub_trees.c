#include <stdlib.h>

#include "cache/origin/hub_parts.h"
#include "cache/parts.h"
#include "cache/reader.h"

#define TREES_MAX 256
/* Trees take at most this part of the RAM tier, but for the latest and those in use. */
#define RAM_DIVISOR 32

enum tree_state {
    TREE_READING,
    TREE_PARSING, /* The pool has `json`, `tree` and `failure`. */
    TREE_READY,
    TREE_FAILED,
};

struct parsed_tree {
    struct list link;
    struct http_origin *http;
    struct key key; /* Of the document's version. */
    uint64_t cost;
    enum tree_state state;
    struct list surveys;

    struct trace *trace; /* Of the first to ask. */
    struct reader *reader;
    struct buffer json;
    struct task parse, announce;
    struct hub_tree tree;
    struct error failure;
};

static void forget(struct parsed_tree *parsed)
{
    list_remove(&parsed->link);
    budget_release(&parsed->http->origin->cache->budget, RAM_METADATA, parsed->cost);
    buffer_free(&parsed->json);
    hub_tree_free(&parsed->tree);
    free(parsed->trace);
    free(parsed);
}

static void trim(struct http_origin *http)
{
    struct list *trees = &hub_of(http)->trees;
    uint64_t count = 0, bytes = 0, room = http->origin->cache->budget.limit / RAM_DIVISOR;
    LIST_EACH (link, trees) {
        count++;
        bytes += CONTAINER_OF(link, struct parsed_tree, link)->cost;
    }
    LIST_EACH (link, trees) {
        struct parsed_tree *parsed = CONTAINER_OF(link, struct parsed_tree, link);
        bool is_idle = parsed->state >= TREE_READY && list_is_empty(&parsed->surveys);
        bool is_surplus = link->next != trees && (count > TREES_MAX || bytes > room);
        if (is_idle && (is_surplus || parsed->state == TREE_FAILED)) {
            count--;
            bytes -= parsed->cost;
            forget(parsed);
        }
    }
}

static void announce(struct task *task)
{
    struct parsed_tree *parsed = CONTAINER_OF(task, struct parsed_tree, announce);
    parsed->state = parsed->failure.kind == ERROR_NONE ? TREE_READY : TREE_FAILED;
    LIST_EACH (link, &parsed->surveys)
        loop_post(parsed->http->loop, &CONTAINER_OF(link, struct hub_survey, waiting)->step);
    trim(parsed->http);
}

static void parse(struct task *task)
{
    struct parsed_tree *parsed = CONTAINER_OF(task, struct parsed_tree, parse);
    if (parsed->json.failed)
        error_no_memory(&parsed->failure);
    else if (hub_tree_add(&parsed->tree, buffer_text(&parsed->json), &parsed->failure))
        hub_tree_sort(&parsed->tree);
    buffer_free(&parsed->json);
    loop_post(parsed->http->loop, &parsed->announce);
}

static void read_on(void *state)
{
    struct parsed_tree *parsed = state;
    struct error err;
    struct span span;
    enum flow flow;
    while ((flow = reader_next(parsed->reader, BLOCK_SIZE, &span, &err)) == FLOW_DATA) {
        buffer_append(&parsed->json, span.data, span.length);
        ref_release(span.owner);
    }
    if (flow == FLOW_WAIT)
        return;
    reader_close(parsed->reader);
    parsed->reader = NULL;
    if (flow == FLOW_END) {
        parsed->state = TREE_PARSING;
        pool_submit(hub_of(parsed->http)->pool, &parsed->parse, PRIORITY_URGENT);
    } else {
        parsed->failure = err;
        loop_post(parsed->http->loop, &parsed->announce);
    }
}

static struct parsed_tree *create(struct http_origin *http, struct version *version,
                                  const struct trace *trace)
{
    struct parsed_tree *parsed = malloc(sizeof *parsed);
    if (!parsed)
        return NULL;
    /* A tree takes about as much as its text. */
    *parsed = (struct parsed_tree){.http = http,
                                   .key = version->key,
                                   .cost = sizeof *parsed + version->size,
                                   .trace = trace_clone(trace),
                                   .parse.run = parse,
                                   .announce.run = announce};
    list_init(&parsed->surveys);
    budget_charge(&http->origin->cache->budget, RAM_METADATA, parsed->cost);
    struct read_options options = {
        {http->loop, read_on, parsed}, PRIORITY_URGENT, REACH_ANYWHERE, parsed->trace};
    parsed->reader = reader_open(version, 0, version->size, &options, &parsed->failure);
    if (parsed->reader)
        read_on(parsed);
    else
        parsed->state = TREE_FAILED;
    return parsed;
}

bool hub_trees_join(struct hub_survey *survey, struct version *version)
{
    struct hub *hub = hub_of(survey->http);
    struct parsed_tree *found = NULL;
    LIST_EACH (link, &hub->trees) {
        struct parsed_tree *parsed = CONTAINER_OF(link, struct parsed_tree, link);
        if (parsed->state != TREE_FAILED && key_equals(&parsed->key, &version->key))
            found = parsed;
    }
    if (!found && !(found = create(survey->http, version, survey->trace)))
        return false;
    list_remove(&found->link);
    list_append(&hub->trees, &found->link);
    list_append(&found->surveys, &survey->waiting);
    survey->parsed = found;
    return true;
}

enum flow hub_trees_poll(struct hub_survey *survey, struct error *err)
{
    const struct parsed_tree *parsed = survey->parsed;
    if (parsed->state == TREE_FAILED) {
        *err = parsed->failure;
        return FLOW_ERROR;
    }
    survey->tree = &parsed->tree;
    return parsed->state == TREE_READY ? FLOW_END : FLOW_WAIT;
}

void hub_trees_leave(struct hub_survey *survey)
{
    if (!survey->parsed)
        return;
    list_remove(&survey->waiting);
    survey->parsed = NULL;
    trim(survey->http);
}

void hub_trees_stop(struct hub *hub)
{
    LIST_EACH (link, &hub->trees) {
        struct parsed_tree *parsed = CONTAINER_OF(link, struct parsed_tree, link);
        reader_close(parsed->reader);
        parsed->reader = NULL;
    }
}

void hub_trees_free(struct hub *hub)
{
    LIST_EACH (link, &hub->trees)
        loop_cancel(hub->http->loop, &CONTAINER_OF(link, struct parsed_tree, link)->announce);
    LIST_EACH (link, &hub->trees)
        forget(CONTAINER_OF(link, struct parsed_tree, link));
}
