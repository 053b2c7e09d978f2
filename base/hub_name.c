#include "base/hub_name.h"

#include <ctype.h>
#include <stdio.h>

#define REPOSITORY_PART_MAX 96

static const char *const verbs[] = {
    [HUB_FILE] = "resolve", [HUB_INFO] = "revision",         [HUB_TREE] = "tree",
    [HUB_REFS] = "refs",    [HUB_AUTH_CHECK] = "auth-check",
};

static bool has_only(struct text text, const char *punctuation)
{
    for (size_t i = 0; i < text.length; i++)
        if (!isalnum((unsigned char)text.data[i]) &&
            (text.data[i] == '\0' || !strchr(punctuation, text.data[i])))
            return false;
    return true;
}

/* A server would resolve these, encoded or not, and so reach another repository than was named. */
static bool has_dot_part(struct text encoded)
{
    size_t dots = 0, others = 0;
    for (size_t i = 0; i <= encoded.length; i++) {
        unsigned char c = i < encoded.length ? (unsigned char)encoded.data[i] : '/';
        if (c == '%' && i + 2 < encoded.length &&
            hex_decode((struct text){encoded.data + i + 1, 2}, &c, 1))
            i += 2;
        if (c != '/' && c != '\\')
            (*(c == '.' ? &dots : &others))++;
        else if (others == 0 && (dots == 1 || dots == 2))
            return true;
        else
            dots = others = 0;
    }
    return false;
}

static bool is_encoded(struct text text)
{
    return has_only(text, "-._~%!$&'()*+,;=:@/[]");
}

static bool is_repository_part(struct text part)
{
    return part.length > 0 && part.length <= REPOSITORY_PART_MAX && has_only(part, "-._") &&
           !has_dot_part(part);
}

static bool find_verb(struct text word, bool is_api, enum hub_kind *kind)
{
    for (enum hub_kind i = 0; i < COUNT_OF(verbs); i++) {
        if (text_equals(word, text_of(verbs[i])) && is_api == (i != HUB_FILE)) {
            *kind = i;
            return true;
        }
    }
    return false;
}

/* Takes the repository, and the word after it if there is one. Two parts win over one. */
static bool take_repository(struct text *rest, bool is_api, struct hub_name *name, bool *has_verb)
{
    struct text first = {0}, second = {0}, third = {0};
    text_split(rest, '/', &first);
    text_split(rest, '/', &second);
    struct text after_second = *rest;
    text_split(rest, '/', &third);
    name->kind = HUB_INFO;
    name->repository = first;
    *has_verb = find_verb(third, is_api, &name->kind);
    if (!*has_verb && find_verb(second, is_api, &name->kind)) {
        *has_verb = true;
        *rest = after_second;
    } else if (second.data) {
        name->repository.length += 1 + second.length;
        if (!is_repository_part(second))
            return false;
    }
    return is_repository_part(first) && (*has_verb || (is_api && !third.data));
}

static bool take_revision(struct text *rest, struct hub_name *name)
{
    struct text start = *rest, part = {0};
    if (name->kind == HUB_FILE && !text_skip(rest, TEXT("refs/pr/")))
        text_skip(rest, TEXT("refs/convert/"));
    if (!text_split(rest, '/', &part) || part.length == 0)
        return false;
    name->revision = (struct text){start.data, (size_t)(part.data - start.data) + part.length};
    return !has_dot_part(name->revision);
}

static bool parse_file(struct text rest, struct hub_name *name)
{
    name->type = text_skip(&rest, TEXT("datasets/")) ? TEXT("datasets")
                 : text_skip(&rest, TEXT("spaces/")) ? TEXT("spaces")
                                                     : TEXT("models");
    bool has_verb;
    if (!take_repository(&rest, false, name, &has_verb) || !take_revision(&rest, name))
        return false;
    name->path = rest;
    return true;
}

static bool parse_document(struct text text, struct hub_name *name)
{
    struct text rest = {0};
    text_split(&text, '?', &rest);
    name->query = text.length > 0 ? text : (struct text){0};
    bool has_verb;
    if (!is_encoded(rest) || !is_encoded(name->query) || has_dot_part(rest) ||
        !text_split(&rest, '/', &name->type) ||
        !(text_equals(name->type, TEXT("models")) || text_equals(name->type, TEXT("datasets")) ||
          text_equals(name->type, TEXT("spaces"))) ||
        !take_repository(&rest, true, name, &has_verb))
        return false;
    if (has_verb && name->kind != HUB_REFS && name->kind != HUB_AUTH_CHECK &&
        !take_revision(&rest, name))
        return false;
    name->path = rest.length > 0 ? rest : (struct text){0};
    return name->kind == HUB_TREE || !name->path.data;
}

bool hub_name_parse(struct text text, struct hub_name *name, struct error *err)
{
    struct text rest = text;
    *name = (struct hub_name){0};
    if (text_skip(&rest, TEXT("api/")) ? parse_document(rest, name) : parse_file(rest, name))
        return true;
    return error_set(err, ERROR_NOT_FOUND,
                     "a hub has no %.*s; its files are named ORG/MODEL/resolve/REVISION/FILE",
                     TEXT_ARGS(text));
}

/* Escapes that are there already stay. */
static void append_segment(struct buffer *out, struct text text, const char *punctuation)
{
    for (size_t i = 0; i < text.length; i++) {
        if (has_only((struct text){text.data + i, 1}, punctuation))
            buffer_append(out, text.data + i, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)text.data[i]);
    }
}

static void append(struct buffer *out, const struct hub_name *name, bool encodes_path)
{
    if (name->kind != HUB_FILE)
        buffer_printf(out, "api/%.*s/", TEXT_ARGS(name->type));
    else if (!text_equals(name->type, TEXT("models")))
        buffer_printf(out, "%.*s/", TEXT_ARGS(name->type));
    buffer_append_text(out, name->repository);
    if (name->kind != HUB_INFO || name->revision.data)
        buffer_printf(out, "/%s", verbs[name->kind]);
    if (name->revision.data) {
        buffer_append_text(out, TEXT("/"));
        append_segment(out, name->revision, "-._~%");
    }
    if (name->path.data) {
        buffer_append_text(out, TEXT("/"));
        (encodes_path ? buffer_append_url_path : buffer_append_text)(out, name->path);
    }
    if (name->query.length > 0) {
        buffer_append_text(out, TEXT("?"));
        append_segment(out, name->query, "-._~%!$&'()*+,;=:@");
    }
}

void hub_name_append(struct buffer *out, const struct hub_name *name)
{
    append(out, name, false);
}

void hub_name_append_target(struct buffer *out, const struct hub_name *name)
{
    append(out, name, name->kind == HUB_FILE);
}

struct text hub_name_folder(const struct hub_name *name, char out[static HUB_FOLDER_SIZE])
{
    if (text_equals(name->type, TEXT("models")))
        snprintf(out, HUB_FOLDER_SIZE, "%.*s/", TEXT_ARGS(name->repository));
    else
        snprintf(out, HUB_FOLDER_SIZE, "%.*s/%.*s/", TEXT_ARGS(name->type),
                 TEXT_ARGS(name->repository));
    return text_of(out);
}

bool hub_url_is_auth_check(const char *endpoint, const char *url)
{
    struct text rest = text_of(url);
    struct hub_name name;
    struct error ignored;
    return text_skip(&rest, text_of(endpoint)) && text_skip(&rest, TEXT("/")) &&
           hub_name_parse(rest, &name, &ignored) && name.kind == HUB_AUTH_CHECK;
}

struct hub_name hub_name_of_description(const struct hub_name *name)
{
    return (struct hub_name){.kind = HUB_INFO,
                             .type = name->type,
                             .repository = name->repository,
                             .revision = name->revision};
}

struct hub_name hub_name_of_tree(const struct hub_name *name)
{
    return (struct hub_name){.kind = HUB_TREE,
                             .type = name->type,
                             .repository = name->repository,
                             .revision = name->revision,
                             .query = TEXT("recursive=true")};
}

static bool is_next(struct text parameters)
{
    struct text own = {0};
    text_split(&parameters, ',', &own);
    for (struct text parameter; text_split(&own, ';', &parameter);)
        if (text_equals_nocase(text_trim(parameter), TEXT("rel=\"next\"")) ||
            text_equals_nocase(text_trim(parameter), TEXT("rel=next")))
            return true;
    return false;
}

struct text hub_next_query(struct text link)
{
    for (struct text before, url; text_split(&link, '<', &before) && text_split(&link, '>', &url);)
        if (is_next(link) && text_split(&url, '?', &before))
            return url;
    return (struct text){0};
}

static bool is_hex(struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!isxdigit((unsigned char)text.data[i]) || isupper((unsigned char)text.data[i]))
            return false;
    return true;
}

bool hub_is_commit(struct text revision)
{
    return revision.length == HUB_COMMIT_LENGTH && is_hex(revision);
}

struct text hub_content_id(struct text etag)
{
    text_skip(&etag, TEXT("W/"));
    if (text_ends_with(etag, TEXT("\"")) && etag.length > 1 && text_skip(&etag, TEXT("\"")))
        etag.length--;
    bool is_id =
        (etag.length == HUB_COMMIT_LENGTH || etag.length == HUB_CONTENT_ID_MAX) && is_hex(etag);
    return is_id ? etag : (struct text){0};
}
