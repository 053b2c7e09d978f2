/* Takes in a whole list of heads, in an order that never leaves an alias without its release. */
#include "server/rollout/registry/state.h"

enum turn {
    TURN_RELEASES,
    TURN_ALIASES,
    TURN_REST, /* Jobs, and deletions of releases. */
    TURN_COUNT,
};

static enum turn turn_of(const struct document *draft)
{
    return draft->kind == DOCUMENT_ALIAS                           ? TURN_ALIASES
           : draft->kind == DOCUMENT_RELEASE && !draft->is_deleted ? TURN_RELEASES
                                                                   : TURN_REST;
}

struct document *intake_add(struct intake *intake, struct text head, struct error *err)
{
    struct document *draft = document_from_head(head, err);
    if (!draft)
        return NULL;
    buffer_append(&intake->drafts, &draft, sizeof(struct document *));
    if (!intake->drafts.failed)
        return draft;
    document_release(draft);
    error_no_memory(err);
    return NULL;
}

bool intake_finish(struct intake *intake, struct registry *registry, struct plan_source *source,
                   struct error *err)
{
    struct document **drafts = (void *)intake->drafts.data;
    size_t count = intake->drafts.length / sizeof(struct document *);
    bool ok = true;
    for (enum turn turn = 0; turn < TURN_COUNT; turn++) {
        for (size_t i = 0; i < count; i++) {
            struct error failure;
            if (turn_of(drafts[i]) != turn ||
                registry_learn(registry, drafts[i], source, &failure) || !ok)
                continue;
            *err = failure;
            ok = error_wrap(err, "%s %s", document_kind_name(drafts[i]->kind), drafts[i]->name);
        }
    }
    intake_free(intake);
    return ok;
}

void intake_free(struct intake *intake)
{
    struct document **drafts = (void *)intake->drafts.data;
    for (size_t i = 0; i < intake->drafts.length / sizeof(struct document *); i++)
        document_release(drafts[i]);
    buffer_free(&intake->drafts);
    *intake = (struct intake){0};
}
