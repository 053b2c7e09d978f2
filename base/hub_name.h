/* The names of a Hugging Face hub's files and documents. No I/O. Any thread.
 *
 *     [datasets/|spaces/]REPO/resolve/REV/FILE          a file; FILE is decoded
 *     api/TYPE/REPO[/revision/REV][?QUERY]              a repository's description
 *     api/TYPE/REPO/tree/REV[/FOLDER][?QUERY]           its files
 *     api/TYPE/REPO/refs[?QUERY]                        its branches and tags
 *     api/TYPE/REPO/auth-check                          whether it may be read
 *
 * REPO has one part or two. REV is percent-encoded, so a slash in it is %2F; but in a file's name
 * refs/pr/N and refs/convert/X may stand as they are. A document's name is encoded throughout. */
#ifndef BASE_HUB_NAME_H
#define BASE_HUB_NAME_H

#include "base/buffer.h"
#include "base/error.h"

#define HUB_COMMIT_LENGTH 40
#define HUB_CONTENT_ID_MAX 64
#define HUB_FOLDER_SIZE 256

enum hub_kind {
    HUB_FILE,
    HUB_INFO,
    HUB_TREE,
    HUB_REFS,
    HUB_AUTH_CHECK,
};

/* Borrows all its texts, as the name spells them. Those that a kind lacks are absent. */
struct hub_name {
    enum hub_kind kind;
    struct text type; /* "models", "datasets" or "spaces". */
    struct text repository;
    struct text revision;
    struct text path; /* The file, or a tree's folder. Empty for the root. */
    struct text query;
};

/* A file's path may be empty or end in a slash, so that folders parse too. Fails with
 * ERROR_NOT_FOUND for any other shape of name. */
bool hub_name_parse(struct text text, struct hub_name *name, struct error *err);
/* The reverse. Slashes in the revision and the query are encoded. */
void hub_name_append(struct buffer *out, const struct hub_name *name);
/* The same as part of a URL, without a first slash. */
void hub_name_append_target(struct buffer *out, const struct hub_name *name);

/* What the names of all the repository's files start with, such as "datasets/ORG/NAME/". */
struct text hub_name_folder(const struct hub_name *name, char out[static HUB_FOLDER_SIZE]);

/* The description, and all the files, of the repository and revision of `name`. */
struct hub_name hub_name_of_description(const struct hub_name *name);
struct hub_name hub_name_of_tree(const struct hub_name *name);
/* A renamed repository's auth-check redirects to another. The 200 of any other page, such as a
 * login form, is no yes. Accepts a NULL url. */
bool hub_url_is_auth_check(const char *endpoint, const char *url);
/* The query of the next page's URL in a Link header; absent on the last page. */
struct text hub_next_query(struct text link);

/* 40 lower-case hex digits. */
bool hub_is_commit(struct text revision);
/* From a file's ETag: its SHA-256 or git SHA-1, without quotes. Absent if it is no such thing. */
struct text hub_content_id(struct text etag);

#endif
