#include "server/cluster/member.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"

static void destroy(struct ref *ref)
{
    struct member *member = CONTAINER_OF(ref, struct member, ref);
    ref_release(member->attachment);
    curl_slist_free_all(member->connect_to);
    free(member);
}

/* The "address:port" of an https URL that consists of nothing else; otherwise NULL. */
static const char *tls_address(const char *url)
{
    struct text rest = text_of(url);
    if (!text_skip(&rest, TEXT("https://")) || strchr(rest.data, '/'))
        return NULL;
    bool is_numeric = rest.data[0] == '[' || strspn(rest.data, "0123456789.:") == rest.length;
    return is_numeric ? rest.data : NULL;
}

static const char *keep(char **room, const char *string)
{
    size_t size = strlen(string) + 1;
    const char *copy = memcpy(*room, string, size);
    *room += size;
    return copy;
}

struct member *member_create(const char *id, const char *url, const char *zone, uint32_t weight,
                             bool is_self)
{
    struct member *member = calloc(1, sizeof *member + strlen(id) + strlen(url) + strlen(zone) + 3);
    if (!member)
        return NULL;
    ref_init(&member->ref, destroy);
    char *room = member->strings;
    member->id = keep(&room, id);
    member->url = keep(&room, url);
    member->zone = keep(&room, zone);
    member->weight = weight;
    member->is_self = is_self;
    member->up = is_self;

    const char *address = tls_address(url);
    if (address) {
        char rule[MEMBER_URL_MAX];
        snprintf(rule, sizeof rule, "::%s", address);
        member->connect_to = curl_slist_append(NULL, rule);
        if (!member->connect_to) {
            free(member);
            return NULL;
        }
    }
    return member;
}

void member_inherit(struct member *member, const struct member *earlier)
{
    member->up = member_is_up(earlier);
    member->problems = atomic_load(&earlier->problems);
    for (size_t i = 0; i < COUNT_OF(member->other_origins.words); i++) {
        member->missing_origins.words[i] = atomic_load(&earlier->missing_origins.words[i]);
        member->other_origins.words[i] = atomic_load(&earlier->other_origins.words[i]);
        member->exposed_origins.words[i] = atomic_load(&earlier->exposed_origins.words[i]);
    }
}

struct member *member_retain(struct member *member)
{
    ref_retain(&member->ref);
    return member;
}

void member_release(struct member *member)
{
    if (member)
        ref_release(&member->ref);
}

void member_report_failure(struct member *member)
{
    if (!member->is_self && atomic_exchange(&member->up, false))
        log_warn("member %s failed a read, and is passed over until it answers a health check",
                 member->id);
}

struct ref *member_attachment(const struct member *member)
{
    return atomic_load_explicit(&member->attachment, memory_order_acquire);
}

struct ref *member_attach(struct member *member, struct ref *attachment)
{
    struct ref *earlier = NULL;
    if (atomic_compare_exchange_strong(&member->attachment, &earlier, attachment))
        return attachment;
    ref_release(attachment);
    return earlier;
}
