/* What a hub origin is made of. Everything here is for the origin's loop. */
#ifndef CACHE_ORIGIN_HUB_PARTS_H
#define CACHE_ORIGIN_HUB_PARTS_H

#include "base/hub_tree.h"
#include "base/pool.h"
#include "cache/origin/dialect.h"
#include "cache/origin/hub_refusal.h"
#include "cache/resolve.h"

/* How long what is named by a commit stays fresh. */
#define HUB_PINNED_MS ((int64_t)(365 * DAY_MS))

enum {
    HUB_SLOW_TREES = 64
};

struct hub {
    struct dialect dialect;
    struct http_origin *http;
    struct buffer token; /* Empty if there is none. */
    struct pool *pool;   /* Parses trees, and purges. */
    bool is_stopping;

    struct list surveys;
    struct list trees;     /* Parsed, or being so; the latest used comes last. */
    struct list addresses; /* Of large files, in the same order. */
    size_t address_count;
    /* Repositories whose files are looked up one by one for a while, by a hash of their names. */
    struct slow_tree {
        uint64_t repository, until;
    } slow_trees[HUB_SLOW_TREES];
};

static inline struct hub *hub_of(const struct http_origin *http)
{
    return CONTAINER_OF(http->dialect, struct hub, dialect);
}

/* hub.c */

/* For the Hub's word on `name`, given at this wall-clock time. */
struct freshness hub_freshness(const struct origin *origin, const struct hub_name *name,
                               int64_t born);

/* hub_closing.c */

/* For the name of an auth-check that had said yes, and now says no. */
void hub_note_closed(struct http_origin *http, struct text path);

/* hub_document.c */

void hub_look_up_document(struct http_origin *http, struct lookup *lookup);
void hub_fetch_document(struct http_origin *http, struct fill *fill);

/* hub_survey.c: finds a revision's commit and files, in documents that it reads through the cache.
 * Lives inside its owner, who zeroes it and sets the first group. */
struct hub_survey {
    struct http_origin *http;
    struct hub_name name; /* Only the repository and the revision count. */
    struct text via;
    const struct trace *trace;
    int64_t age_limit; /* For the description; as in struct resolve_options. */
    /* Called once, never from within a call here. Without a failure, the second group is valid
     * until the survey is closed, which `done` must do. */
    void (*done)(struct hub_survey *survey, const struct error *failure);

    char commit[HUB_COMMIT_LENGTH + 1]; /* "" until it is known. */
    struct freshness freshness;         /* Of the word that the revision is at that commit. */
    const struct hub_tree *tree;
    enum tier tier; /* The farthest that its documents' look-ups needed. */

    struct list link;
    struct task step;
    struct resolve *resolve;
    struct parsed_tree *parsed;
    struct list waiting; /* In that tree's list. */
    unsigned restarts;
};

void hub_survey_start(struct hub_survey *survey);
/* At any time after starting. */
void hub_survey_close(struct hub_survey *survey);
/* Fails every survey, and starts no more reads. */
void hub_surveys_stop(struct http_origin *http);

/* hub_trees.c: trees that have been parsed, so that each is parsed once. */

/* Makes the survey wait for the tree in this version. False if memory runs out. */
bool hub_trees_join(struct hub_survey *survey, struct version *version);
/* FLOW_END with survey->tree set; FLOW_WAIT, and its step will be posted; or FLOW_ERROR. */
enum flow hub_trees_poll(struct hub_survey *survey, struct error *err);
/* Accepts a survey that has not joined. */
void hub_trees_leave(struct hub_survey *survey);
/* Closes their reads. */
void hub_trees_stop(struct hub *hub);
/* Once the loop and the pool have stopped. */
void hub_trees_free(struct hub *hub);

/* hub_head.c: asks the Hub about one file, with HEAD. Lives inside its owner, who zeroes it and
 * sets the first group, and the errand's origin, path and perhaps version. */
struct hub_head {
    struct errand errand;
    bool needs_size; /* Or else the address. */
    /* Called once, maybe from within hub_head_start(). May free the head. */
    void (*done)(struct hub_head *head, const struct error *failure);

    /* As the Hub itself stated them. */
    char id[HUB_CONTENT_ID_MAX + 1], commit[HUB_COMMIT_LENGTH + 1];
    uint64_t size;
    struct redirect address; /* Where its bytes are. The owner frees the URL. */
};

void hub_head_start(struct hub_head *head);
bool errand_is_hub_head(const struct errand *errand);
/* For a head's redirect: whether it has learnt enough, or must follow. */
enum verdict hub_head_judge_redirect(struct errand *errand);
/* The content id that the Hub states in the reply under way; absent for another server's reply. */
struct text hub_stated_id(const struct errand *errand);

/* hub_file.c */

void hub_look_up_file(struct http_origin *http, struct lookup *lookup, const struct hub_name *name);
/* The first letter of a file's validator; its content id follows. */
#define HUB_VALIDATOR 'h'

/* hub_address.c: remembers where large files are, so that a range does not cost a question. */

/* As in struct dialect, for errands that fetch a range of a file. */
enum verdict hub_address_admit(struct errand *errand);
/* The address that it was sent to refused it. */
enum verdict hub_address_refused(struct errand *errand, int status);
void hub_address_worked(struct errand *errand);
/* Once every errand has ended. */
void hub_addresses_free(struct hub *hub);

/* hub_list.c */

/* Any other thread. As in struct source. */
bool hub_list(struct http_origin *http, struct listing *listing, struct error *err);

#endif
