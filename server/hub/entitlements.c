#include "server/hub/entitlements.h"

#include <stdlib.h>

#include "base/hash_table.h"
#include "server/hub/auth_check.h"

/* However long objects stay fresh, a token that was withdrawn stops working within this. */
#define YES_MAX_MS MINUTE_MS
#define FAILURE_MS SECOND_MS
/* Where an earlier yes can stand in, a Hub that takes longer than this counts as down. */
#define PATIENCE_MS (3 * SECOND_MS)
#define IDLE_CONNECTIONS 8

/* Times are of clock_ms(). */
struct entry {
    struct hash_link link;
    struct list use; /* In the table's, but not while it is being checked. */
    struct key key;
    struct denial verdict;
    uint64_t verdict_until;
    uint64_t grace_until; /* How long its last yes may stand in for no answer. */
    bool is_failing;
    struct check *check;
    struct list waiters;
};

struct check {
    struct auth_check question;
    struct task start;
    struct list link;
    struct entitlements *table;
    struct entry *entry;
};

struct entitlements {
    const struct settings *settings;
    struct loop *loop;
    struct transfers *transfers;

    pthread_mutex_t lock; /* Guards the rest, and all entries. */
    struct hash_table entries;
    struct list by_use, checks;
    size_t check_count;
};

struct entitlements *entitlements_open(const struct settings *settings, struct error *err)
{
    struct entitlements *table = calloc(1, sizeof *table);
    if (!table) {
        error_no_memory(err);
        return NULL;
    }
    table->settings = settings;
    pthread_mutex_init(&table->lock, NULL);
    list_init(&table->by_use);
    list_init(&table->checks);
    if ((hash_table_init(&table->entries) || error_no_memory(err)) &&
        (table->loop = loop_create("entitlements", err)) &&
        (table->transfers = transfers_create(table->loop, IDLE_CONNECTIONS, err)))
        return table;
    entitlements_close(table);
    return NULL;
}

static void free_check(struct check *check)
{
    auth_check_close(&check->question);
    free(check);
}

void entitlements_close(struct entitlements *table)
{
    if (!table)
        return;
    if (table->loop)
        loop_stop(table->loop);
    for (struct list *link; (link = list_pop(&table->checks));) {
        struct check *check = CONTAINER_OF(link, struct check, link);
        free(check->entry);
        free_check(check);
    }
    for (struct list *link; (link = list_pop(&table->by_use));)
        free(CONTAINER_OF(link, struct entry, use));
    transfers_destroy(table->transfers);
    loop_destroy(table->loop);
    hash_table_free(&table->entries);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

/* Entries */

static struct entry *find(const struct entitlements *table, const struct key *key)
{
    for (struct hash_link *link = hash_table_chain(&table->entries, key_hash(key)); link;
         link = link->next)
        if (key_equals(&CONTAINER_OF(link, struct entry, link)->key, key))
            return CONTAINER_OF(link, struct entry, link);
    return NULL;
}

/* A yes goes to the back, and so outlasts any number of tokens that somebody tries in vain. */
static void note_use(struct entitlements *table, struct entry *entry)
{
    list_remove(&entry->use);
    (entry->grace_until ? list_append : list_prepend)(&table->by_use, &entry->use);
}

static struct entry *add(struct entitlements *table, const struct key *key)
{
    if (table->entries.count >= ENTITLEMENTS_MAX) {
        struct entry *unused = CONTAINER_OF(list_pop(&table->by_use), struct entry, use);
        hash_table_remove(&table->entries, &unused->link);
        free(unused);
    }
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return NULL;
    entry->key = *key;
    list_init(&entry->waiters);
    hash_table_insert(&table->entries, &entry->link, key_hash(key));
    note_use(table, entry);
    return entry;
}

static struct denial answer_of(const struct entry *entry, uint64_t now)
{
    return entry->is_failing && now < entry->grace_until ? (struct denial){0} : entry->verdict;
}

static void record(const struct settings *settings, struct entry *entry,
                   const struct denial *verdict, uint64_t now)
{
    entry->verdict = *verdict;
    entry->is_failing = verdict->status >= 500;
    entry->verdict_until = now + (entry->is_failing      ? FAILURE_MS
                                  : verdict->status != 0 ? settings->negative_ttl
                                                         : min_u64(settings->ttl, YES_MAX_MS));
    if (!entry->is_failing)
        entry->grace_until = verdict->status != 0 ? 0 : entry->verdict_until + settings->hf_grace;
}

/* Checks, on the table's loop */

static void on_verdict(struct auth_check *question, const struct denial *verdict)
{
    struct check *check = CONTAINER_OF(question, struct check, question);
    struct entitlements *table = check->table;
    struct entry *entry = check->entry;
    uint64_t now = clock_ms();
    pthread_mutex_lock(&table->lock);
    record(table->settings, entry, verdict, now);
    for (struct list *link; (link = list_pop(&entry->waiters));) {
        struct entitlement *waiter = CONTAINER_OF(link, struct entitlement, link);
        waiter->answer = answer_of(entry, now);
        waiter->is_answered = true;
        loop_post(waiter->wake.loop, &waiter->wakeup);
    }
    entry->check = NULL;
    note_use(table, entry);
    list_remove(&check->link);
    table->check_count--;
    pthread_mutex_unlock(&table->lock);
    free_check(check);
}

static void run_check(struct task *task)
{
    struct check *check = CONTAINER_OF(task, struct check, start);
    auth_check_start(&check->question, check->table->transfers);
}

/* Questions */

static bool start_check(const struct entitlement *question, struct entry *entry)
{
    struct entitlements *table = question->table;
    struct check *check =
        table->check_count < ENTITLEMENT_CHECKS_MAX ? calloc(1, sizeof *check) : NULL;
    if (!check)
        return false;
    *check = (struct check){
        .question.done = on_verdict, .start.run = run_check, .table = table, .entry = entry};
    if (!auth_check_open(&check->question, question->hub, &question->name, question->token,
                         question->trace)) {
        free_check(check);
        return false;
    }
    entry->check = check;
    list_remove(&entry->use);
    list_append(&table->checks, &check->link);
    table->check_count++;
    loop_post(table->loop, &check->start);
    return true;
}

static bool derive_key(struct entitlement *question)
{
    const struct text parts[] = {text_of(question->hub->name), text_of(question->hub->endpoint),
                                 question->name.type, question->name.repository, question->token};
    question->has_key = question->has_key || key_derive(&question->key, parts, COUNT_OF(parts));
    return question->has_key;
}

bool entitlement_is_known(struct entitlement *question)
{
    if (!derive_key(question))
        return false;
    uint64_t now = clock_ms();
    pthread_mutex_lock(&question->table->lock);
    const struct entry *entry = find(question->table, &question->key);
    bool is_known = entry && now < max_u64(entry->verdict_until, entry->grace_until);
    pthread_mutex_unlock(&question->table->lock);
    return is_known;
}

static void on_wakeup(struct task *task)
{
    const struct wake *wake = &CONTAINER_OF(task, struct entitlement, wakeup)->wake;
    wake->call(wake->state);
}

static void lose_patience(struct timer *timer)
{
    struct entitlement *question = CONTAINER_OF(timer, struct entitlement, patience);
    question->is_impatient = true;
    on_wakeup(&question->wakeup);
}

static void wait_for(struct entitlement *question, struct entry *entry)
{
    if (question->has_waited)
        return;
    question->has_waited = true;
    question->wakeup.run = on_wakeup;
    list_append(&entry->waiters, &question->link);
    timer_init(&question->patience, question->wake.loop, lose_patience);
    timer_start(&question->patience, PATIENCE_MS);
}

/* Under the lock. False if the question has to wait. */
static bool consult(struct entitlement *question, struct entry *entry, struct denial *answer)
{
    uint64_t now = clock_ms();
    if (!entry->check && now < entry->verdict_until) {
        note_use(question->table, entry);
        *answer = answer_of(entry, now);
        return true;
    }
    bool is_asking = entry->check || start_check(question, entry);
    entry->is_failing |= question->is_impatient;
    if (entry->is_failing && now < entry->grace_until) {
        *answer = (struct denial){0};
        return true;
    }
    if (is_asking)
        wait_for(question, entry);
    return !is_asking;
}

enum flow entitlement_poll(struct entitlement *question, struct denial *denial)
{
    struct entitlements *table = question->table;
    denial_set(denial, 503, TEXT(""), "too many tokens are being checked with the Hub; retry");
    if (!derive_key(question))
        return FLOW_ERROR;
    bool has_answer = true;
    pthread_mutex_lock(&table->lock);
    struct entry *entry = find(table, &question->key);
    if (question->is_answered)
        *denial = question->answer;
    else if (entry || (entry = add(table, &question->key)))
        has_answer = consult(question, entry, denial);
    pthread_mutex_unlock(&table->lock);
    return !has_answer ? FLOW_WAIT : denial->status == 0 ? FLOW_END : FLOW_ERROR;
}

void entitlement_close(struct entitlement *question)
{
    if (!question->has_waited)
        return;
    pthread_mutex_lock(&question->table->lock);
    list_remove(&question->link);
    pthread_mutex_unlock(&question->table->lock);
    loop_cancel(question->wake.loop, &question->wakeup);
    timer_stop(&question->patience);
    question->has_waited = false;
}
