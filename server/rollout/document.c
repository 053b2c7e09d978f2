#include "server/rollout/document.h"

#include <ctype.h>
#include <stdlib.h>

#include "server/rollout/plan.h"
#include "server/rollout/registry/head.h"

bool document_check_name(struct text name, struct error *err)
{
    bool ok = name.length > 0 && name.length <= DOCUMENT_NAME_MAX;
    for (size_t i = 0; ok && i < name.length; i++) {
        unsigned char c = (unsigned char)name.data[i];
        ok = (c < 0x80 && isalnum(c)) || (i > 0 && (c == '.' || c == '_' || c == '-'));
    }
    name.length = min_u64(name.length, 200);
    return ok || error_set(err, ERROR_INVALID,
                           "'%.*s' cannot be a name: use up to %d letters, digits, '.', '_' and "
                           "'-', starting with a letter or digit",
                           TEXT_ARGS(name), DOCUMENT_NAME_MAX);
}

const char *document_kind_name(enum document_kind kind)
{
    static const char *const names[DOCUMENT_KIND_COUNT] = {"release", "alias", "job"};
    return names[kind];
}

static void destroy_document(struct ref *ref)
{
    struct document *document = CONTAINER_OF(ref, struct document, ref);
    json_decref(document->fields);
    plan_release(document->plan);
    free(document->sources);
    free(document->head);
    free(document);
}

struct document *document_create(enum document_kind kind, const char *name, struct error *err)
{
    if (!document_check_name(text_of(name), err))
        return NULL;
    struct document *document = calloc(1, sizeof *document);
    if (!document) {
        error_no_memory(err);
        return NULL;
    }
    ref_init(&document->ref, destroy_document);
    document->kind = kind;
    text_copy(text_of(name), document->name, sizeof document->name);
    return document;
}

struct document *document_retain(struct document *document)
{
    if (document)
        ref_retain(&document->ref);
    return document;
}

struct text document_request_id(enum document_kind kind, const char *name,
                                char out[static TRACE_ID_MAX + 1])
{
    char *at = stpcpy(out, kind == DOCUMENT_JOB ? "job-" : "release-");
    *(char *)mempcpy(at, name, strnlen(name, TRACE_ID_MAX - (size_t)(at - out))) = '\0';
    return text_of(out);
}

void document_release(struct document *document)
{
    if (document)
        ref_release(&document->ref);
}

static void destroy_documents(struct ref *ref)
{
    struct documents *documents = CONTAINER_OF(ref, struct documents, ref);
    for (size_t i = 0; i < documents->count; i++)
        document_release(documents->items[i]);
    free(documents);
}

static struct documents *allocate(size_t capacity)
{
    struct documents *documents =
        calloc(1, sizeof *documents + capacity * sizeof(struct document *));
    if (documents)
        ref_init(&documents->ref, destroy_documents);
    return documents;
}

struct documents *documents_create(void)
{
    return allocate(0);
}

void documents_release(struct documents *documents)
{
    if (documents)
        ref_release(&documents->ref);
}

static int compare_slot(const struct document *document, enum document_kind kind, struct text name)
{
    int order = (document->kind == DOCUMENT_JOB) - (kind == DOCUMENT_JOB);
    size_t length = strlen(document->name);
    if (order == 0 && name.length > 0)
        order = memcmp(document->name, name.data, min_u64(length, name.length));
    return order != 0 ? order : (length > name.length) - (length < name.length);
}

/* The position of that name, or of the first after it. */
static size_t search(const struct documents *documents, enum document_kind kind, struct text name)
{
    size_t low = 0, high = documents->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_slot(documents->items[middle], kind, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct document *documents_slot(const struct documents *documents, enum document_kind kind,
                                struct text name)
{
    size_t at = search(documents, kind, name);
    return at < documents->count && compare_slot(documents->items[at], kind, name) == 0
               ? documents->items[at]
               : NULL;
}

struct document *documents_find(const struct documents *documents, enum document_kind kind,
                                struct text name)
{
    struct document *document = documents_slot(documents, kind, name);
    return document && document->kind == kind && !document->is_deleted ? document : NULL;
}

static void append(struct documents *documents, struct document *document)
{
    documents->items[documents->count++] = document_retain(document);
    for (size_t i = 0; i < sizeof documents->summary.bytes; i++)
        documents->summary.bytes[i] ^= document->key.bytes[i];
}

struct documents *documents_with(const struct documents *documents, struct document *document,
                                 bool is_removal)
{
    struct documents *copy = allocate(documents->count + 1);
    if (!copy)
        return NULL;
    struct text name = text_of(document->name);
    size_t at = search(documents, document->kind, name);
    for (size_t i = 0; i < at; i++)
        append(copy, documents->items[i]);
    if (!is_removal)
        append(copy, document);
    for (size_t i = at + (documents_slot(documents, document->kind, name) != NULL);
         i < documents->count; i++)
        append(copy, documents->items[i]);
    return copy;
}

bool documents_merge(struct documents **documents, struct document *document, struct error *err)
{
    if (!document_supersedes(document,
                             documents_slot(*documents, document->kind, text_of(document->name))))
        return true;
    struct documents *next = documents_with(*documents, document, false);
    if (!next)
        return error_no_memory(err);
    documents_release(*documents);
    *documents = next;
    return true;
}
