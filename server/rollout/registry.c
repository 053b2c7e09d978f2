#include "server/rollout/registry.h"

#include <stdlib.h>

#include "base/log.h"
#include "cache/source.h"
#include "cache/version_state.h"
#include "config/settings.h"
#include "server/rollout/alias.h"
#include "server/rollout/keeper.h"
#include "server/rollout/registry/arbiter.h"
#include "server/rollout/registry/folders.h"

#define ETCD_TRIES 20
#define ETCD_PAUSE_MS 5 /* Times the number of tries so far, at most. */

struct documents *registry_documents(struct registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    struct documents *documents = registry->documents;
    ref_retain(&documents->ref);
    pthread_mutex_unlock(&registry->lock);
    return documents;
}

struct document *registry_find(struct registry *registry, enum document_kind kind, struct text name)
{
    pthread_mutex_lock(&registry->lock);
    struct document *document = document_retain(documents_find(registry->documents, kind, name));
    pthread_mutex_unlock(&registry->lock);
    return document;
}

struct document *registry_resolve(struct registry *registry, struct text name)
{
    pthread_mutex_lock(&registry->lock);
    const struct document *alias = documents_find(registry->documents, DOCUMENT_ALIAS, name);
    struct document *release = document_retain(documents_find(
        registry->documents, DOCUMENT_RELEASE, alias ? text_of(alias_target(alias)) : name));
    pthread_mutex_unlock(&registry->lock);
    return release;
}

bool registry_is_ready(const struct registry *registry)
{
    return registry->is_ready;
}

/* From here to replace(), hold `adopting`. */
static void hand_plans_to_keeper(struct registry *registry)
{
    if (registry->is_whole)
        registry->owes_plans = !keeper_set_plans(registry->node->keeper, registry->documents);
}

static void publish(struct registry *registry, struct documents *documents)
{
    pthread_mutex_lock(&registry->lock);
    struct documents *former = registry->documents;
    registry->documents = documents;
    pthread_mutex_unlock(&registry->lock);
    documents_release(former);
}

static void warn_of_missing_origins(const struct document *document)
{
    struct error err;
    if (document->kind == DOCUMENT_RELEASE && !release_check_origins(document, &err))
        log_warn("%s", err.message);
}

static bool has_gained_origin(struct cache *cache, const struct document *document)
{
    struct version_spec spec;
    struct error ignored;
    for (size_t i = 0; i < document->source_count; i++) {
        const struct plan_file *file = document->sources[i];
        if (!file->object &&
            version_decode(cache, &(struct decoder){file->encoded, false}, &spec, &ignored))
            return true;
    }
    return false;
}

/* A plan that was read while an origin was missing has no objects of it, so it is read again. */
static void adopt_origins(struct registry *registry)
{
    struct cache *cache = registry->node->cache;
    for (size_t i = 0; i < registry->documents->count; i++) {
        const struct document *known = registry->documents->items[i];
        if (!has_gained_origin(cache, known))
            continue;
        struct error err;
        struct document *again = document_from_head(text_of(known->head), &err);
        struct documents *documents =
            again && document_load_plan(again, cache, document_encoded_plan(known), &err)
                ? documents_with(registry->documents, again, false)
                : NULL;
        document_release(again);
        if (documents)
            publish(registry, documents);
        else
            log_error("no memory to give %s %s its origin; reload again",
                      document_kind_name(known->kind), known->name);
    }
}

static bool replace(struct registry *registry, struct document *document, bool must_save,
                    struct error *err)
{
    struct documents *documents = documents_with(registry->documents, document, false);
    if (!documents)
        return error_no_memory(err);
    if (registry->folders && !registry_folders_save(registry->folders, document, err)) {
        if (must_save) {
            documents_release(documents);
            return false;
        }
        log_error("%s; this node has it only until it restarts", err->message);
    }
    publish(registry, documents);
    adopt_origins(registry); /* A reload may have come since its plan was read. */
    hand_plans_to_keeper(registry);
    warn_of_missing_origins(document);
    return true;
}

void registry_review_origins(struct registry *registry)
{
    pthread_mutex_lock(&registry->adopting);
    adopt_origins(registry);
    hand_plans_to_keeper(registry);
    for (size_t i = 0; i < registry->documents->count; i++)
        warn_of_missing_origins(registry->documents->items[i]);
    pthread_mutex_unlock(&registry->adopting);
}

/* A node that comes from elsewhere may know a name with other bytes. Then etcd is right. */
static bool is_news(const struct registry *registry, const struct documents *documents,
                    const struct document *document, enum provenance provenance)
{
    const struct document *known =
        documents_slot(documents, document->kind, text_of(document->name));
    if (registry->arbiter && document_contradicts(document, known))
        return provenance == FROM_ETCD;
    return known ? document_supersedes(document, known)
                 : !document_is_spent(document, clock_wall_ms());
}

bool registry_adopt(struct registry *registry, struct document *document,
                    enum provenance provenance, struct error *err)
{
    pthread_mutex_lock(&registry->adopting);
    bool ok = !is_news(registry, registry->documents, document, provenance) ||
              replace(registry, document, provenance == FROM_HERE, err);
    pthread_mutex_unlock(&registry->adopting);
    return ok;
}

static bool obtain_plan(struct registry *registry, struct document *draft,
                        const struct document *known, struct plan_source *source, struct error *err)
{
    if (draft->plan_size == 0)
        return true;
    if (known && key_equals(&known->plan_key, &draft->plan_key))
        return document_set_plan(draft, known->plan, err);
    if (!source)
        return error_set(err, ERROR_NOT_FOUND, "this node lacks its plan");
    struct buffer encoded = {0};
    bool ok = source->fetch(source, draft, &encoded, err) &&
              document_load_plan(draft, registry->node->cache, buffer_text(&encoded), err);
    buffer_free(&encoded);
    return ok;
}

static bool keeps_aliases_whole(const struct documents *documents, const struct document *draft,
                                struct error *err)
{
    bool ok =
        draft->kind == DOCUMENT_ALIAS
            ? draft->is_deleted || alias_check_target(documents, text_of(alias_target(draft)), err)
            : draft->kind == DOCUMENT_JOB || !draft->is_deleted ||
                  !alias_pointing_to(documents, draft->name, false);
    return ok || error_set(err, ERROR_NOT_FOUND, "this node has missed an earlier write");
}

bool registry_learn(struct registry *registry, struct document *draft, struct plan_source *source,
                    struct error *err)
{
    struct documents *documents = registry_documents(registry);
    const struct document *known = documents_slot(documents, draft->kind, text_of(draft->name));
    enum provenance provenance = source ? source->provenance : FROM_PEER;
    bool ok = !is_news(registry, documents, draft, provenance) ||
              ((source || keeps_aliases_whole(documents, draft, err)) &&
               obtain_plan(registry, draft, known, source, err) &&
               registry_adopt(registry, draft, provenance, err));
    documents_release(documents);
    return ok;
}

void registry_mark_whole(struct registry *registry)
{
    pthread_mutex_lock(&registry->adopting);
    if (!atomic_exchange(&registry->is_whole, true) || registry->owes_plans)
        hand_plans_to_keeper(registry);
    pthread_mutex_unlock(&registry->adopting);
}

void registry_tidy(struct registry *registry)
{
    int64_t now = clock_wall_ms();
    pthread_mutex_lock(&registry->adopting);
    for (size_t i = registry->documents->count; i > 0; i--) {
        struct document *document = registry->documents->items[i - 1];
        struct documents *rest = document_is_spent(document, now)
                                     ? documents_with(registry->documents, document, true)
                                     : NULL;
        if (rest && registry->folders)
            registry_folders_remove(registry->folders, document);
        if (rest)
            publish(registry, rest);
    }
    pthread_mutex_unlock(&registry->adopting);
}

/* Writers that have collided must not try again in step. */
static bool should_retry(unsigned *tries, const struct error *err)
{
    if (err->kind != ERROR_CHANGED || ++*tries == ETCD_TRIES)
        return false;
    clock_sleep_ms(clock_ns() / 1000 % (ETCD_PAUSE_MS * (uint64_t)*tries));
    return true;
}

/* Callers take ERROR_CHANGED for a verdict on their own document. */
static bool etcd_failed(struct error *err)
{
    if (err->kind != ERROR_TIMEOUT && err->kind != ERROR_CANCELLED)
        err->kind = ERROR_UPSTREAM;
    return error_wrap(err, "releases, aliases and jobs cannot change without etcd");
}

static bool synchronise(struct registry *registry, struct error *err)
{
    for (unsigned tries = 0; !arbiter_synchronise(registry->arbiter, err);)
        if (!should_retry(&tries, err))
            return etcd_failed(err);
    return true;
}

/* Peers are asked even where etcd decides, since etcd may just have been restored. */
bool registry_refresh(struct registry *registry, struct error *err)
{
    if (registry->node->cluster)
        spread_pull_from_all(registry);
    if (!registry->arbiter)
        return true;
    pthread_mutex_lock(&registry->writing);
    bool ok = synchronise(registry, err);
    pthread_mutex_unlock(&registry->writing);
    return ok;
}

static struct document *judge(struct registry *registry, const struct registry_write *write,
                              struct error *err)
{
    struct documents *documents = registry_documents(registry);
    struct document *document = rules_apply(registry->node->settings, documents, write, err);
    documents_release(documents);
    return document;
}

bool registry_check(struct registry *registry, const struct registry_write *write,
                    struct error *err)
{
    struct document *document = judge(registry, write, err);
    bool ok = document != NULL;
    document_release(document);
    return ok;
}

static bool has_exactly(struct registry *registry, const struct document *document)
{
    struct documents *documents = registry_documents(registry);
    const struct document *known =
        documents_slot(documents, document->kind, text_of(document->name));
    bool has = known && key_equals(&known->key, &document->key);
    documents_release(documents);
    return has;
}

/* An attempt that seemed to collide may have collided with itself, sent to an earlier endpoint. */
static bool write_to_etcd(struct registry *registry, const struct registry_write *write,
                          struct document **document, struct error *err)
{
    for (unsigned tries = 0;;) {
        if (!synchronise(registry, err))
            return false;
        if (*document && has_exactly(registry, *document))
            return true;
        document_release(*document);
        *document = judge(registry, write, err);
        if (!*document)
            return false;
        if (arbiter_commit(registry->arbiter, *document, err))
            return registry_adopt(registry, *document, FROM_ETCD, err);
        if (!should_retry(&tries, err))
            return etcd_failed(err);
    }
}

static bool write_here(struct registry *registry, const struct registry_write *write,
                       struct document **document, struct error *err)
{
    *document = judge(registry, write, err);
    if (!*document || !registry_adopt(registry, *document, FROM_HERE, err))
        return false;
    registry_mark_whole(registry);
    registry_tidy(registry);
    return true;
}

bool registry_write(struct registry *registry, const struct registry_write *write,
                    struct document **written, struct error *err)
{
    struct document *document = NULL;
    if (registry->node->cluster)
        spread_pull_from_all(registry);
    pthread_mutex_lock(&registry->writing);
    bool ok = (registry->arbiter ? write_to_etcd : write_here)(registry, write, &document, err);
    pthread_mutex_unlock(&registry->writing);
    if (ok && registry->node->cluster)
        spread_offer(registry, document, write->missed);
    if (written)
        *written = ok ? document_retain(document) : NULL;
    document_release(document);
    return ok;
}

static bool load(struct registry *registry, struct error *err)
{
    const struct node *node = registry->node;
    if (node->settings->disk.count == 0)
        return true;
    registry->folders = registry_folders_open(cache_store(node->cache), &node->settings->disk, err);
    if (!registry->folders ||
        !registry_folders_load(registry->folders, node->cache, &registry->documents, err))
        return false;
    for (size_t i = 0; i < registry->documents->count; i++)
        warn_of_missing_origins(registry->documents->items[i]);
    if (registry->documents->count > 0 && registry_folders_damaged(registry->folders) == 0)
        registry_mark_whole(registry);
    return true;
}

static bool open_parts(struct registry *registry, struct error *err)
{
    const struct node *node = registry->node;
    registry->documents = documents_create();
    if (!registry->documents)
        return error_no_memory(err);
    if (!load(registry, err))
        return false;
    if (!node->cluster) {
        registry_mark_whole(registry);
        registry->is_ready = true;
    }
    if (node->settings->etcd.count == 0)
        return true;
    registry->arbiter = arbiter_open(registry, err);
    return registry->arbiter != NULL;
}

struct registry *registry_open(struct node *node, struct error *err)
{
    struct registry *registry = calloc(1, sizeof *registry);
    if (!registry) {
        error_no_memory(err);
        return NULL;
    }
    registry->node = node;
    pthread_mutex_init(&registry->writing, NULL);
    pthread_mutex_init(&registry->adopting, NULL);
    pthread_mutex_init(&registry->lock, NULL);
    pthread_cond_init(&registry->urged, NULL);
    if (open_parts(registry, err))
        return registry;
    registry_close(registry);
    return NULL;
}

void registry_close(struct registry *registry)
{
    if (!registry)
        return;
    follower_join(registry);
    arbiter_close(registry->arbiter);
    registry_folders_close(registry->folders);
    documents_release(registry->documents);
    pthread_cond_destroy(&registry->urged);
    pthread_mutex_destroy(&registry->lock);
    pthread_mutex_destroy(&registry->adopting);
    pthread_mutex_destroy(&registry->writing);
    free(registry);
}
