/* How documents are made and written down. A document travels as a head, which is a short JSON
 * text, and an encoded plan, which the head names by its key. Any thread. */
#ifndef SERVER_ROLLOUT_REGISTRY_HEAD_H
#define SERVER_ROLLOUT_REGISTRY_HEAD_H

#include "base/clock.h"
#include "server/rollout/document.h"

#define HEAD_FORMAT 1
#define HEAD_MAX (DOCUMENT_FIELDS_MAX + KIB)
#define DELETION_KEPT_MS ((int64_t)(30 * DAY_MS))

/* A document is a draft, for one thread, until it has its plan and its head. Both return NULL on
 * failure; a head of a later format gives ERROR_LIMIT, and a malformed one ERROR_DAMAGED. */
struct document *document_create(enum document_kind kind, const char *name, struct error *err);
struct document *document_from_head(struct text head, struct error *err);

/* For a new draft: the first retains the plan, and the second ends the draft. */
bool document_set_plan(struct document *draft, struct plan *plan, struct error *err);
bool document_make_head(struct document *draft, struct error *err);

/* For a draft from a head. Fails with ERROR_DAMAGED unless the head names these bytes. */
bool document_load_plan(struct document *draft, struct cache *cache, struct text encoded,
                        struct error *err);
/* Empty if it has none. */
struct text document_encoded_plan(const struct document *document);

/* "names/NAME" or "jobs/NAME": the same for all states of a name. */
void document_append_slot(const struct document *document, struct buffer *out);
/* Of two states of one name, every node keeps the same one. `known` may be NULL. */
bool document_supersedes(const struct document *document, const struct document *known);
/* Whether both have been complete releases, with other bytes. `known` may be NULL. */
bool document_contradicts(const struct document *document, const struct document *known);
/* Whether it is a deletion that no longer has to be remembered. */
bool document_is_spent(const struct document *document, int64_t wall_ms);

/* The caller releases these two; NULL if memory runs out. The second is a copy in which the
 * document has taken its name's place, or with `is_removal` that place is gone. */
struct documents *documents_create(void);
struct documents *documents_with(const struct documents *documents, struct document *document,
                                 bool is_removal);
/* Replaces *documents with such a copy, if the document supersedes what is there. */
bool documents_merge(struct documents **documents, struct document *document, struct error *err);
/* Whatever has that name among releases and aliases, or among jobs, even if deleted; or NULL. */
struct document *documents_slot(const struct documents *documents, enum document_kind kind,
                                struct text name);

#endif
