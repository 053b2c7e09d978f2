#include "server/cluster/visit.h"

#include <stdlib.h>

#include "server/routes/route.h"

/* Each of the two loops holds a reference. */
struct visit {
    struct ref ref;
    struct reception *reception;
    struct proof proof;
    struct task answer, send;
    struct buffer body, reply;
    struct error err;
    bool ok;

    pthread_mutex_t lock;
    struct request *request; /* Guarded. NULL once it is closed. */
};

static void destroy(struct ref *ref)
{
    struct visit *visit = CONTAINER_OF(ref, struct visit, ref);
    pthread_mutex_destroy(&visit->lock);
    buffer_free(&visit->body);
    buffer_free(&visit->reply);
    free(visit);
}

static void answer(struct task *task)
{
    struct visit *visit = CONTAINER_OF(task, struct visit, answer);
    visit->ok = visit->body.failed
                    ? error_no_memory(&visit->err)
                    : visit->reception->answer(visit->reception, buffer_text(&visit->body),
                                               &visit->reply, &visit->err);
    pthread_mutex_lock(&visit->lock);
    if (visit->request)
        loop_post(visit->request->loop, &visit->send);
    pthread_mutex_unlock(&visit->lock);
    ref_release(&visit->ref);
}

static void send_reply(struct task *task)
{
    struct visit *visit = CONTAINER_OF(task, struct visit, send);
    struct request *request = visit->request;
    if (!visit->ok) {
        reply_problem(request, &visit->err);
        return;
    }
    struct text reply = buffer_text(&visit->reply);
    char signature[PROOF_TEXT_SIZE];
    reply_header(request, TEXT(PROOF_HEADER),
                 trust_sign_reply(visit->reception->trust, &visit->proof, reply, signature));
    reply_header(request, TEXT("content-type"), TEXT("application/json"));
    reply_send(request, 200, reply);
}

static void on_close(void *state)
{
    struct visit *visit = state;
    pthread_mutex_lock(&visit->lock);
    loop_cancel(visit->request->loop, &visit->send);
    visit->request = NULL;
    pthread_mutex_unlock(&visit->lock);
    ref_release(&visit->ref);
}

void visit_start(struct reception *reception, struct request *request, const struct proof *proof)
{
    struct visit *visit = malloc(sizeof *visit);
    if (!visit) {
        reply_json(request, 200, NULL);
        return;
    }
    *visit = (struct visit){.reception = reception,
                            .proof = *proof,
                            .answer.run = answer,
                            .send.run = send_reply,
                            .request = request};
    ref_init(&visit->ref, destroy);
    ref_retain(&visit->ref);
    pthread_mutex_init(&visit->lock, NULL);
    buffer_append_text(&visit->body, request->body);
    request_on_close(request, on_close, visit);
    loop_post(reception->loop, &visit->answer);
}
