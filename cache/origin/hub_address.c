#include <stdlib.h>

#include "cache/origin/hub_parts.h"

/* The Hub signs for an hour. An earlier end shows as a refusal. */
#define REMEMBER_MS (30 * MINUTE_MS)
/* Errands are woken when the answer comes; this is only a backstop. */
#define WAIT_MS SECOND_MS
#define ADDRESSES_MAX 256
#define REFUSALS_MAX 3

/* An errand's dialect_flags: refusals in a row, whether it has waited, and which address it used.
 */
enum {
    REFUSALS_MASK = 3,
    HAS_WAITED = 4,
    SERIAL_UNIT = 8,
};

struct file_address {
    struct list link;
    struct key key;        /* Of the version. */
    struct redirect place; /* Without a URL if the Hub sends the bytes itself. */
    uint64_t until;        /* 0 if it is not known. */
    unsigned serial;       /* A multiple of SERIAL_UNIT that differs for each answer. */

    struct version *version; /* Held while the Hub is being asked, and otherwise NULL. */
    struct hub_head head;
    struct error failure; /* Of the last question. */
};

static void forget(struct hub *hub, struct file_address *address)
{
    list_remove(&address->link);
    hub->address_count--;
    free(address->place.url);
    free(address);
}

static void trim(struct hub *hub)
{
    LIST_EACH (link, &hub->addresses) {
        struct file_address *address = CONTAINER_OF(link, struct file_address, link);
        if (hub->address_count >= ADDRESSES_MAX && !address->version)
            forget(hub, address);
    }
}

/* NULL if memory runs out. */
static struct file_address *address_for(const struct errand *errand)
{
    struct hub *hub = hub_of(errand->http);
    LIST_EACH (link, &hub->addresses) {
        struct file_address *address = CONTAINER_OF(link, struct file_address, link);
        if (key_equals(&address->key, &errand->version->key)) {
            list_remove(link);
            list_append(&hub->addresses, link);
            return address;
        }
    }
    trim(hub);
    struct file_address *address = calloc(1, sizeof *address);
    if (!address)
        return NULL;
    address->key = errand->version->key;
    list_append(&hub->addresses, &address->link);
    hub->address_count++;
    return address;
}

static void take_answer(struct hub_head *head, const struct error *failure)
{
    struct file_address *address = CONTAINER_OF(head, struct file_address, head);
    free(address->place.url);
    address->place = head->address;
    address->serial += SERIAL_UNIT;
    address->until = failure ? 0 : clock_ms() + REMEMBER_MS;
    if (failure)
        address->failure = *failure;
    exchanges_wake(head->errand.http, address->version);
    version_release(address->version);
    address->version = NULL;
}

static void ask(struct file_address *address, const struct errand *errand)
{
    address->version = version_retain((struct version *)errand->version);
    address->failure.kind = ERROR_NONE;
    address->head = (struct hub_head){.errand = {.http = errand->http,
                                                 .path = errand->path,
                                                 .version = errand->version,
                                                 .trace = errand->trace},
                                      .done = take_answer};
    hub_head_start(&address->head);
}

enum verdict hub_address_admit(struct errand *errand)
{
    errand->start = (struct redirect){0};
    /* What git holds itself is small, and is not signed for. */
    if (errand->version->validator.length != 1 + HUB_CONTENT_ID_MAX)
        return VERDICT_GO_ON;
    struct file_address *address = address_for(errand);
    if (!address) {
        error_no_memory(&errand->error);
        return VERDICT_REFUSED;
    }
    if (clock_ms() < address->until) {
        errand->start = address->place;
        errand->dialect_flags = (errand->dialect_flags & REFUSALS_MASK) | address->serial;
        return VERDICT_GO_ON;
    }
    if (errand->dialect_flags & HAS_WAITED && address->failure.kind != ERROR_NONE) {
        errand->error = address->failure;
        errand->has_own_words = true;
        return VERDICT_REFUSED;
    }
    if (!address->version)
        ask(address, errand);
    errand->dialect_flags |= HAS_WAITED;
    errand->delay_ms = WAIT_MS;
    return VERDICT_AGAIN;
}

/* Ranges that were refused together cause one question, since only the first forgets. */
enum verdict hub_address_refused(struct errand *errand, int status)
{
    struct file_address *address = address_for(errand);
    if (address && address->serial == errand->dialect_flags / SERIAL_UNIT * SERIAL_UNIT)
        address->until = 0;
    if ((errand->dialect_flags & REFUSALS_MASK) == REFUSALS_MAX - 1)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_UPSTREAM,
                           "the address that the Hub signed answered %d, and so did new ones",
                           status);
    errand->dialect_flags++;
    errand->delay_ms = 0;
    return VERDICT_AGAIN;
}

void hub_address_worked(struct errand *errand)
{
    errand->dialect_flags &= ~(unsigned)REFUSALS_MASK;
}

void hub_addresses_free(struct hub *hub)
{
    LIST_EACH (link, &hub->addresses)
        forget(hub, CONTAINER_OF(link, struct file_address, link));
}
