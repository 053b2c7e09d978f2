#include "cache/inbox.h"

const struct error source_closing = {ERROR_CANCELLED, "the node is stopping"};

static void take_all(struct task *task)
{
    struct inbox *inbox = CONTAINER_OF(task, struct inbox, task);
    struct list lookups;
    struct list fills;
    list_init(&lookups);
    list_init(&fills);
    pthread_mutex_lock(&inbox->lock);
    list_splice(&lookups, &inbox->lookups);
    list_splice(&fills, &inbox->fills);
    pthread_mutex_unlock(&inbox->lock);
    inbox->deliver(inbox, &lookups, &fills);
}

void inbox_init(struct inbox *inbox, struct loop *loop,
                void (*deliver)(struct inbox *, struct list *, struct list *))
{
    *inbox = (struct inbox){.loop = loop, .task.run = take_all, .deliver = deliver};
    pthread_mutex_init(&inbox->lock, NULL);
    list_init(&inbox->lookups);
    list_init(&inbox->fills);
}

void inbox_put_lookup(struct inbox *inbox, struct lookup *lookup)
{
    pthread_mutex_lock(&inbox->lock);
    list_append(&inbox->lookups, &lookup->link);
    pthread_mutex_unlock(&inbox->lock);
    loop_post(inbox->loop, &inbox->task);
}

void inbox_put_fills(struct inbox *inbox, struct list *fills)
{
    pthread_mutex_lock(&inbox->lock);
    list_splice(&inbox->fills, fills);
    pthread_mutex_unlock(&inbox->lock);
    loop_post(inbox->loop, &inbox->task);
}

bool inbox_is_empty(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->lock);
    bool is_empty = list_is_empty(&inbox->lookups) && list_is_empty(&inbox->fills);
    pthread_mutex_unlock(&inbox->lock);
    return is_empty;
}

void inbox_close(struct inbox *inbox)
{
    for (struct list *link; (link = list_pop(&inbox->lookups));)
        lookup_fail(CONTAINER_OF(link, struct lookup, link), &source_closing);
    for (struct list *link; (link = list_pop(&inbox->fills));)
        fill_fail(CONTAINER_OF(link, struct fill, link), &source_closing);
    pthread_mutex_destroy(&inbox->lock);
}
