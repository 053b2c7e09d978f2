#include "server/routes/table_request.h"

#define TRIES 3

bool table_request_open(struct table_request *table, struct node *node, struct request *request,
                        struct text rest, void (*wake)(void *), void *state, struct error *err)
{
    table->request = request;
    table->model.node = node;
    table->model.options = route_resolve_options(request, wake, state);
    return target_open(&table->model.target, node, request, rest, err);
}

void table_request_close(struct table_request *table)
{
    model_close(&table->model);
    target_close(&table->model.target);
}

static bool take_option(const struct table_options *options, struct text name, struct text value,
                        struct text *values, struct error *err)
{
    size_t i = 0;
    while (i < options->count && !text_equals(name, text_of(options->names[i])))
        i++;
    if (i == options->count)
        return error_set(err, ERROR_INVALID, "option '%.*s' is unknown; %s",
                         (int)min_u64(name.length, 60), name.data, options->advice);
    if (values[i].data && !text_equals(name, text_of(options->repeats)))
        return error_set(err, ERROR_INVALID, "option '%.*s' is given twice", TEXT_ARGS(name));
    values[i] = value.data ? value : TEXT("");
    return true;
}

bool table_request_options(struct request *request, const struct table_options *options,
                           struct text *values, struct error *err)
{
    struct text rest = request->query, name, value;
    enum flow flow;
    while ((flow = route_next_parameter(request, &rest, &name, &value, err)) == FLOW_DATA)
        if (!take_option(options, name, value, values, err))
            return false;
    return flow == FLOW_END;
}

static const struct text *headers_of(const struct header *file)
{
    return resolve_object(header_resolve(file))->headers;
}

/* The ETag leaves out which rows or which slice, so that one reply's can pin the next request to
 * the same version. */
static void make_etag(struct table_request *table, const struct key *key, const struct text *form,
                      size_t words)
{
    char *at = table->etag_bytes;
    *at++ = '"';
    hex_encode(key->bytes, sizeof key->bytes, at);
    at += 2 * sizeof key->bytes;
    for (size_t i = 0; i < words; i++) {
        if (form[i].length > 0) {
            *at++ = '-';
            at = mempcpy(at, form[i].data, form[i].length);
        }
    }
    *at++ = '"';
    table->etag = (struct text){table->etag_bytes, (size_t)(at - table->etag_bytes)};
}

int table_request_precondition(struct table_request *table, const struct key *key,
                               const struct text *form, size_t words, const struct header *holder)
{
    make_etag(table, key, form, words);
    struct text wanted = request_header(table->request, TEXT("nearshard-if-file-match"));
    if (holder && wanted.data && !text_equals(wanted, headers_of(holder)[OBJECT_ETAG]))
        return 412;
    return route_precondition(table->request, table->etag, (struct text){0});
}

void table_reply_unmet(struct table_request *table, int status, const struct header *source)
{
    if (status == 304) {
        table_reply_validators(table, source, TIER_RAM);
        reply_send(table->request, status, TEXT(""));
        return;
    }
    struct error detail;
    error_set(&detail, ERROR_CHANGED,
              "the precondition does not hold for the current version, whose ETag is %.*s; ask "
              "without it to read that version",
              TEXT_ARGS(table->etag));
    reply_problem_status(table->request, status, detail.message);
}

void table_reply_validators(struct table_request *table, const struct header *source,
                            enum tier tier)
{
    reply_header(table->request, TEXT("etag"), table->etag);
    target_reply_header(&table->model.target, table->request);
    target_reply_caching(&table->model.target, table->request,
                         resolve_object(header_resolve(source)));
    reply_cache_status(table->request, header_resolve(source),
                       (enum tier)max_u64(tier, header_tier(source)));
}

void table_reply_layout(struct table_request *table, const struct header *holder,
                        const struct dtype *dtype, const uint64_t *shape, size_t rank)
{
    char list[TENSOR_RANK_MAX * 21], digits[20], *at = list;
    for (size_t i = 0; i < rank; i++) {
        struct text length = text_from_u64(shape[i], digits);
        if (i > 0)
            *at++ = ',';
        at = mempcpy(at, length.data, length.length);
    }
    struct request *request = table->request;
    reply_header(request, TEXT("nearshard-dtype"), text_of(dtype->name));
    reply_header(request, TEXT("nearshard-shape"), (struct text){list, (size_t)(at - list)});
    reply_header(request, TEXT("nearshard-file-etag"), headers_of(holder)[OBJECT_ETAG]);
    reply_note_object(request, resolve_object(header_resolve(holder)));
}

bool table_request_recover(struct table_request *table, struct error *err)
{
    model_close(&table->model);
    if (err->kind == ERROR_CHANGED && target_can_change(&table->model.target, err)) {
        if (++table->changes < TRIES)
            return true;
        error_set(err, ERROR_UPSTREAM,
                  "the file changed at the origin during each of %d tries; ask again once it has "
                  "settled",
                  TRIES);
    }
    reply_problem(table->request, err);
    return false;
}
