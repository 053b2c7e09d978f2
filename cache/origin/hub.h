/* An origin that is a Hugging Face hub. Its files and its API's documents are all objects, named as
 * in base/hub_name.h, so they are resolved, read, shared, stored and frozen like any others.
 *
 * A document is stored as the Hub sent it, but with all the pages of a tree as one list. A
 * description's object has its "sha" as OBJECT_REPO_COMMIT.
 *
 * A file is looked up in two documents: hub_name_of_description() unless its revision is a commit,
 * then hub_name_of_tree() of the commit. With those in the cache, no file's name needs the Hub. Its
 * object has the Hub's ETag and OBJECT_REPO_COMMIT. Its version is named by repository, content id
 * and path, so revisions share what did not change, and repositories share nothing.
 *
 * Files and trees of a commit stay fresh; the rest lasts for the node's ttl. All is fetched with
 * the node's own token, and nothing here asks who the caller is. The exception is auth-check, which
 * is asked without credentials: it resolves exactly if the repository is open to everybody. */
#ifndef CACHE_ORIGIN_HUB_H
#define CACHE_ORIGIN_HUB_H

#include "base/hub_name.h"
#include "cache/origin/origin.h"

/* Reads the token, which may block. The source closes itself. On failure returns NULL and fills
 * err.
 */
struct source *hub_source_open(struct origin *origin, const struct origin_settings *settings,
                               struct error *err);

static inline bool origin_is_hub(const struct origin *origin)
{
    return origin->settings->kind == ORIGIN_HUB;
}

/* Whether each node works this name out for itself, from documents that their owners hold. */
static inline bool hub_name_is_derived(const struct origin *origin, struct text path)
{
    return origin_is_hub(origin) && !text_skip(&path, TEXT("api/"));
}

/* The Hub's own no. Borrows from the error. */
struct hub_refusal {
    int status;          /* 401, 403, 404 or 410. */
    struct text code;    /* X-Error-Code; may be empty. */
    struct text commit;  /* X-Repo-Commit; may be empty. */
    struct text message; /* X-Error-Message, or words of our own. Printable ASCII. */
};

/* Any thread. Finds it in a look-up's failure, though that came from a peer or from memory. False
 * for all else, such as an outage. Read it before wrapping the error. */
bool hub_refusal_read(const struct error *failure, struct hub_refusal *refusal);

#endif
