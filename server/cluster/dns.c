/* Members from the addresses of one DNS name. An address is no id, so each is asked who it is. */
#include <stdlib.h>

#include "server/cluster/discovery.h"
#include "server/cluster/probe.h"
#include "server/cluster/resolver.h"

#define QUESTIONS_AT_ONCE 32

struct host {
    struct address_url url;
    struct profile node; /* Who answered there last; its id is "" if nobody did. */
    bool answers;        /* The last question got an answer. */
    bool must_ask, is_being_asked, failure_logged;
};

struct question {
    struct probe probe;
    struct dns_discovery *dns;
};

struct dns_discovery {
    struct discovery discovery;
    struct context *context;
    struct resolver *resolver;
    struct host *hosts; /* Sorted by URL. NULL until DNS has answered once. */
    size_t host_count, next_host;
    struct task advance;
    struct question questions[QUESTIONS_AT_ONCE];
};

static int compare_host(const void *url, const void *host)
{
    return strcmp(url, ((const struct host *)host)->url.text);
}

static struct host *find_host(const struct dns_discovery *dns, const char *url)
{
    return dns->hosts ? bsearch(url, dns->hosts, dns->host_count, sizeof *dns->hosts, compare_host)
                      : NULL;
}

/* A node with several addresses, or an old one beside its new one, is listed at the first that
 * passes one of these tests. */
enum preference {
    ANSWERS_AT_KNOWN_URL,
    ANSWERS,
    KNOWN_URL,
    ANY_URL,
    PREFERENCE_COUNT
};

static void list_host(struct roster *roster, const struct host *host, enum preference preference)
{
    const struct record *record = roster_find(roster, host->node.id);
    if (!host->node.id[0] || (record && record->marked))
        return;
    bool is_known_url = record && strcmp(record->profile.url, host->node.url) == 0;
    const bool passes[] = {host->answers && is_known_url, host->answers, is_known_url, true};
    if (passes[preference])
        roster_list(roster, &host->node);
}

static void list_hosts(struct dns_discovery *dns)
{
    struct roster *roster = &dns->context->roster;
    /* A silent address is taken for the member that was last known to be there. */
    for (size_t i = 0; i < roster->count; i++) {
        const struct record *record = roster->records[i];
        struct host *host = find_host(dns, record->profile.url);
        if (host && !host->node.id[0] && record != roster->self &&
            record->standing != STANDING_GONE)
            host->node = record->profile;
    }
    roster_begin_listing(roster);
    for (enum preference preference = 0; preference < PREFERENCE_COUNT; preference++)
        for (size_t i = 0; i < dns->host_count; i++)
            list_host(roster, &dns->hosts[i], preference);
    roster_end_listing(roster, clock_ms());
}

static void identify(struct context *context, struct host *host, const struct card *card)
{
    struct roster *roster = &context->roster;
    host->node = card->node;
    if (!host->node.url[0])
        text_copy(text_of(host->url.text), host->node.url, sizeof host->node.url);
    const struct profile *self = &roster->self->profile;
    if (strcmp(card->node.id, self->id) == 0 && card->node.run == self->run)
        roster_set_url(roster, roster->self, host->node.url);
}

static void on_answered(struct probe *probe, const struct card *card, const struct error *failure)
{
    struct dns_discovery *dns = CONTAINER_OF(probe, struct question, probe)->dns;
    struct host *host = find_host(dns, probe->member->url);
    loop_post(dns->context->loop, &dns->advance);
    if (!host)
        return;
    host->is_being_asked = false;
    host->answers = card != NULL;
    if (card)
        identify(dns->context, host, card);
    else if (!host->failure_logged && !host->node.id[0])
        log_warn("DNS lists %s, which is no member yet: %s", host->url.text, failure->message);
    host->failure_logged = !card;
}

static struct host *next_to_ask(struct dns_discovery *dns)
{
    for (size_t seen = 0; dns->hosts && seen < dns->host_count; seen++) {
        dns->next_host = (dns->next_host + 1) % dns->host_count;
        struct host *host = &dns->hosts[dns->next_host];
        if (host->must_ask && !host->is_being_asked)
            return host;
    }
    return NULL;
}

/* Returns whether any question is open. */
static bool ask(struct dns_discovery *dns)
{
    bool any_open = false;
    for (size_t i = 0; i < QUESTIONS_AT_ONCE; i++) {
        struct probe *probe = &dns->questions[i].probe;
        struct host *host = probe->member ? NULL : next_to_ask(dns);
        if (host) {
            struct member *stranger = member_create("", host->url.text, "", 1, false);
            struct error ignored; /* Memory ran out; the next look-up asks again. */
            host->must_ask = false;
            host->is_being_asked = stranger && probe_start(probe, dns->context, stranger, &ignored);
            member_release(stranger);
        }
        any_open |= probe->member != NULL;
    }
    return any_open;
}

static void advance(struct task *task)
{
    struct dns_discovery *dns = CONTAINER_OF(task, struct dns_discovery, advance);
    if (dns->hosts)
        list_hosts(dns);
    if (!ask(dns))
        dns->context->has_listing = true;
    context_review(dns->context);
}

/* While its member passes health checks, an address need not be asked again. */
static bool is_confirmed(const struct roster *roster, const struct host *host)
{
    const struct record *record = roster_find(roster, host->node.id);
    return host->answers && record && member_is_up(record->member) &&
           record->profile.run == host->node.run;
}

static bool replace_hosts(struct dns_discovery *dns, const struct address_url *urls, size_t count)
{
    struct host *hosts = calloc(count, sizeof *hosts);
    if (!hosts)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct host *known = find_host(dns, urls[i].text);
        hosts[i] = known ? *known : (struct host){.url = urls[i]};
        hosts[i].must_ask =
            !hosts[i].is_being_asked && !is_confirmed(&dns->context->roster, &hosts[i]);
    }
    free(dns->hosts);
    dns->hosts = hosts;
    dns->host_count = count;
    return true;
}

static void on_addresses(void *state, const struct address_url *urls, size_t count,
                         const struct error *failure)
{
    struct dns_discovery *dns = state;
    struct error err;
    if (!failure && !replace_hosts(dns, urls, count)) {
        error_no_memory(&err);
        failure = &err;
    }
    advance(&dns->advance);
    discovery_report(dns->context, failure);
}

static void poll_dns(struct discovery *discovery)
{
    resolver_look_up(CONTAINER_OF(discovery, struct dns_discovery, discovery)->resolver);
}

static void destroy(struct discovery *discovery)
{
    struct dns_discovery *dns = CONTAINER_OF(discovery, struct dns_discovery, discovery);
    resolver_destroy(dns->resolver);
    for (size_t i = 0; i < QUESTIONS_AT_ONCE; i++)
        probe_stop(&dns->questions[i].probe);
    loop_cancel(dns->context->loop, &dns->advance);
    free(dns->hosts);
    free(dns);
}

struct discovery *dns_discovery_create(struct context *context, const struct dns_target *target,
                                       struct error *err)
{
    struct dns_discovery *dns = calloc(1, sizeof *dns);
    if (!dns) {
        error_no_memory(err);
        return NULL;
    }
    dns->discovery = (struct discovery){.poll = poll_dns, .destroy = destroy};
    dns->context = context;
    dns->advance.run = advance;
    for (size_t i = 0; i < QUESTIONS_AT_ONCE; i++)
        dns->questions[i] = (struct question){.probe.on_done = on_answered, .dns = dns};
    dns->resolver = resolver_create(context->loop, target, context->settings->peer_timeout,
                                    on_addresses, dns, err);
    if (!dns->resolver) {
        destroy(&dns->discovery);
        return NULL;
    }
    return &dns->discovery;
}
