#include "server/tables/row_ids.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>

#include "shard/format/json.h"

struct json_ids {
    struct offload offload;
    uint64_t limit;
    size_t length;
    char json[];
};

static bool too_many(uint64_t limit, struct error *err)
{
    return error_set(err, ERROR_LIMIT,
                     "a request may have at most %" PRIu64 " ids; split it, or raise --max-ids",
                     limit);
}

static uint64_t *allocate(struct request *request, size_t count, uint64_t limit,
                          struct row_ids *out, struct error *err)
{
    if (count > limit) {
        too_many(limit, err);
        return NULL;
    }
    uint64_t *ids = request_alloc(request, max_u64(count, 1) * sizeof *ids);
    if (!ids)
        error_no_memory(err);
    *out = (struct row_ids){ids, count};
    return ids;
}

bool row_ids_from_list(struct request *request, struct text list, uint64_t limit,
                       struct row_ids *out, struct error *err)
{
    size_t count = list.length > 0;
    for (size_t i = 0; i < list.length; i++)
        count += list.data[i] == ',';
    uint64_t *ids = allocate(request, count, limit, out, err);
    struct text item;
    for (size_t i = 0; ids && i < count && text_split(&list, ',', &item); i++)
        if (!text_to_u64(text_trim(item), &ids[i]))
            return error_set(
                err, ERROR_INVALID,
                "ids[%zu] is '%.*s'; ids are whole numbers from 0, with commas between", i,
                (int)min_u64(item.length, 40), item.data);
    return ids != NULL;
}

bool row_ids_from_binary(struct request *request, uint64_t limit, struct row_ids *out,
                         struct error *err)
{
    struct text body = request->body;
    if (body.length % sizeof(uint64_t) != 0)
        return error_set(err, ERROR_INVALID,
                         "the body has %zu bytes, but binary ids take 8 each, little-endian; for "
                         "JSON, send Content-Type: application/json",
                         body.length);
    uint64_t *ids = allocate(request, body.length / sizeof *ids, limit, out, err);
    for (size_t i = 0; ids && i < out->count; i++) {
        memcpy(&ids[i], body.data + i * sizeof *ids, sizeof *ids);
        ids[i] = le64toh(ids[i]);
    }
    return ids != NULL;
}

static bool scan_ids(struct json_scan *scan, uint64_t limit, struct buffer *out)
{
    size_t count = 0;
    for (bool more = json_scan_enter(scan, '['); more; more = json_scan_next(scan, ']')) {
        uint64_t id;
        if (count == limit)
            return too_many(limit, scan->err);
        if (!json_scan_u64(scan, &id))
            return error_wrap(scan->err, "ids[%zu]", count);
        buffer_append(out, &id, sizeof id);
        count++;
    }
    return !scan->failed;
}

static bool refuse_member(struct text key, struct error *err)
{
    static const char *const planned[] = {"keys", "offsets", "weights", "lookups"};
    const char *fault = text_equals(key, TEXT("ids")) ? "given twice" : "unknown";
    for (size_t i = 0; i < COUNT_OF(planned); i++)
        if (text_equals(key, text_of(planned[i])))
            fault = "not supported by this version";
    return error_set(err, ERROR_INVALID, "\"%.*s\" is %s", (int)min_u64(key.length, 60), key.data,
                     fault);
}

static bool scan_body(struct offload *offload, struct buffer *out, struct error *err)
{
    struct json_ids *work = CONTAINER_OF(offload, struct json_ids, offload);
    struct text json = {work->json, work->length}, key;
    struct json_scan scan;
    bool found = false;
    text_skip(&json, TEXT("\xef\xbb\xbf"));
    json_scan_open(&scan, json, ERROR_INVALID, err);
    for (bool more = json_scan_enter(&scan, '{'); more; more = json_scan_next(&scan, '}')) {
        if (!json_scan_key(&scan, &key))
            break;
        bool wanted = !found && text_equals(key, TEXT("ids"));
        if (!(wanted ? scan_ids(&scan, work->limit, out) : refuse_member(key, err)))
            json_scan_fail(&scan);
        found = true;
    }
    if (json_scan_close(&scan) && (found || error_set(err, ERROR_INVALID, "it has no ids")))
        return true;
    return err->kind == ERROR_INVALID && error_wrap(err, "the body must be like {\"ids\": [3, 1]}");
}

static void free_work(struct offload *offload)
{
    free(CONTAINER_OF(offload, struct json_ids, offload));
}

struct offload *row_ids_from_json(struct node *node, struct wake wake, struct text json,
                                  uint64_t limit, struct error *err)
{
    struct json_ids *work = malloc(sizeof *work + json.length + 1);
    if (!work) {
        error_no_memory(err);
        return NULL;
    }
    *work = (struct json_ids){{.produce = scan_body, .destroy = free_work}, limit, json.length};
    text_copy(json, work->json, json.length + 1);
    offload_start(&work->offload, node, wake, json.length, PRIORITY_URGENT);
    return &work->offload;
}
