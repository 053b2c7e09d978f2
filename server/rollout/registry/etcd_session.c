#include "server/rollout/registry/etcd_session.h"

#include <semaphore.h>
#include <stdlib.h>

struct etcd_session {
    const struct string_list *endpoints;
    size_t endpoint;
    struct dialer dialer;
    struct etcd_client client;

    /* The loop's, from posting `start` until `ended` is signalled. */
    struct etcd_call call;
    struct task start;
    const char *method;
    json_t *request, *reply;
    struct error failure;
    sem_t ended;
};

static void on_message(struct etcd_call *call, json_t *message)
{
    struct etcd_session *session = CONTAINER_OF(call, struct etcd_session, call);
    session->reply = json_incref(message);
    sem_post(&session->ended);
}

static void on_failure(struct etcd_call *call, const struct error *failure)
{
    struct etcd_session *session = CONTAINER_OF(call, struct etcd_session, call);
    session->failure = *failure;
    sem_post(&session->ended);
}

static void start(struct task *task)
{
    struct etcd_session *session = CONTAINER_OF(task, struct etcd_session, start);
    if (!etcd_call_start(&session->call, &session->client,
                         session->endpoints->items[session->endpoint], session->method,
                         json_incref(session->request), &session->failure))
        sem_post(&session->ended);
}

struct etcd_session *etcd_session_open(const struct settings *settings, struct error *err)
{
    struct etcd_session *session = calloc(1, sizeof *session);
    if (!session) {
        error_no_memory(err);
        return NULL;
    }
    sem_init(&session->ended, 0, 0);
    session->endpoints = &settings->etcd;
    session->dialer.ca_file = settings->peer_ca_file;
    session->call = (struct etcd_call){.on_message = on_message, .on_failure = on_failure};
    session->start.run = start;
    session->client.dialer = &session->dialer;
    session->client.loop = loop_create("registry-etcd", err);
    if (session->client.loop)
        session->client.transfers = transfers_create(session->client.loop, 1, err);
    if (session->client.transfers)
        return session;
    etcd_session_close(session);
    return NULL;
}

void etcd_session_close(struct etcd_session *session)
{
    if (!session)
        return;
    if (session->client.loop)
        loop_stop(session->client.loop);
    transfers_destroy(session->client.transfers);
    loop_destroy(session->client.loop);
    sem_destroy(&session->ended);
    free(session);
}

static void do_nothing(void *unused)
{
    (void)unused;
}

static void call_once(struct etcd_session *session)
{
    loop_post(session->client.loop, &session->start);
    while (sem_wait(&session->ended) != 0)
        continue;
    /* The callback's caller still holds the reply until its turn of the loop is over. */
    loop_call(session->client.loop, do_nothing, NULL);
}

json_t *etcd_session_call(struct etcd_session *session, const char *method, json_t *request,
                          uint64_t timeout_ms, struct error *err)
{
    if (!request) {
        error_no_memory(err);
        return NULL;
    }
    session->method = method;
    session->request = request;
    session->reply = NULL;
    session->client.timeout_ms = timeout_ms;
    for (size_t tried = 0; tried < session->endpoints->count; tried++) {
        call_once(session);
        if (session->reply)
            break;
        const char *endpoint = session->endpoints->items[session->endpoint];
        const char *password_end = strrchr(endpoint, '@');
        *err = session->failure;
        error_wrap(err, "etcd at %s", password_end ? password_end + 1 : endpoint);
        session->endpoint = (session->endpoint + 1) % session->endpoints->count;
    }
    json_decref(request);
    return session->reply;
}
