/* The loader's public functions: they check their arguments and keep objects alive. */
#include <inttypes.h>
#include <stdlib.h>

#include "shard/loader/api_status.h"
#include "shard/loader/checkpoint.h"
#include "shard/loader/engine.h"

struct nearshard_tensor {
    const struct tensor *entry;
    const nearshard_model *owner;
};

struct nearshard_model {
    atomic_size_t holders;
    struct cancel cancel;
    struct loader_options options;
    struct checkpoint model;
    nearshard_tensor *tensors; /* NULL until it is open. */
    char *metadata;
};

struct nearshard_load {
    nearshard_model *owner;
    struct cancel cancel;
    struct tally tally;
    _Atomic uint64_t total;
    struct want *wants;
    size_t count, capacity;
    struct engine *engine;
};

struct nearshard_result {
    struct arena *arena; /* NULL if the memory is the caller's. */
    uint8_t *data;
    uint64_t size;
    size_t index;
    char name[];
};

nearshard_model *nearshard_model_new(void)
{
    nearshard_model *model = api_allocate(sizeof *model);
    if (!model)
        return NULL;
    atomic_init(&model->holders, 1);
    loader_options_init(&model->options);
    return model;
}

nearshard_status nearshard_model_set(nearshard_model *model, const char *option, const char *value)
{
    return api_status(api_require(model && option && value, "the model, option or value is NULL") &&
                      api_require(!model->tensors, "set options before opening the model") &&
                      loader_options_set(&model->options, option, value, &last_error));
}

static bool publish(nearshard_model *model)
{
    const struct tensor_file *table = model->model.table;
    nearshard_tensor *tensors = calloc(table->count + 1, sizeof *tensors);
    char *metadata = strndup(table->metadata.data, table->metadata.length);
    if (!tensors || !metadata) {
        free(tensors);
        free(metadata);
        return error_no_memory(&last_error);
    }
    for (size_t i = 0; i < table->count; i++)
        tensors[i] = (nearshard_tensor){&table->tensors[i], model};
    model->tensors = tensors;
    model->metadata = metadata;
    return true;
}

nearshard_status nearshard_model_open(nearshard_model *model, const char *location)
{
    if (!api_require(model && location, "the model or location is NULL") ||
        !api_require(!model->tensors, "the model is open already"))
        return api_failure();
    struct error err;
    if (!checkpoint_locate(&model->model, location, &model->options, &model->cancel, &err) ||
        !checkpoint_read(&model->model, &model->cancel, &err))
        last_error = err;
    else if (publish(model))
        return NEARSHARD_OK;
    checkpoint_close(&model->model);
    return api_failure();
}

void nearshard_model_cancel(nearshard_model *model)
{
    if (model)
        cancel_request(&model->cancel);
}

void nearshard_model_free(nearshard_model *model)
{
    if (!model || atomic_fetch_sub(&model->holders, 1) > 1)
        return;
    checkpoint_close(&model->model);
    loader_options_free(&model->options);
    free(model->tensors);
    free(model->metadata);
    free(model);
}

size_t nearshard_model_count(const nearshard_model *model)
{
    return model && model->tensors ? model->model.table->count : 0;
}

const nearshard_tensor *nearshard_model_tensor(const nearshard_model *model, size_t index)
{
    return index < nearshard_model_count(model) ? &model->tensors[index] : NULL;
}

const nearshard_tensor *nearshard_model_find(const nearshard_model *model, const char *name)
{
    if (!name || nearshard_model_count(model) == 0)
        return NULL;
    const struct tensor *entry = tensor_file_find(model->model.table, text_of(name));
    return entry ? &model->tensors[entry - model->model.table->tensors] : NULL;
}

const char *nearshard_model_metadata(const nearshard_model *model)
{
    return model && model->metadata ? model->metadata : "{}";
}

const char *nearshard_tensor_name(const nearshard_tensor *tensor)
{
    return tensor->entry->name.data;
}

const char *nearshard_tensor_dtype(const nearshard_tensor *tensor)
{
    return tensor->entry->dtype->name;
}

size_t nearshard_tensor_ndim(const nearshard_tensor *tensor)
{
    return tensor->entry->rank;
}

const uint64_t *nearshard_tensor_shape(const nearshard_tensor *tensor)
{
    return tensor->entry->shape;
}

uint64_t nearshard_tensor_size(const nearshard_tensor *tensor)
{
    return tensor->entry->size;
}

const char *nearshard_tensor_file(const nearshard_tensor *tensor)
{
    return checkpoint_file_of(&tensor->owner->model, tensor->entry)->name;
}

nearshard_load *nearshard_load_new(nearshard_model *model)
{
    if (!api_require(model && model->tensors, "the model is not open"))
        return NULL;
    nearshard_load *load = api_allocate(sizeof *load);
    if (!load)
        return NULL;
    atomic_fetch_add(&model->holders, 1);
    load->owner = model;
    load->cancel.parent = &model->cancel;
    return load;
}

static bool is_unstarted(const nearshard_load *load)
{
    return api_require(load, "the load is NULL") &&
           api_require(!load->engine, "the load has started");
}

static bool may_add(const nearshard_load *load, const nearshard_tensor *tensor)
{
    return is_unstarted(load) &&
           api_require(tensor && tensor->owner == load->owner, "the model has no such tensor");
}

static bool reserve(nearshard_load *load, size_t more)
{
    if (load->capacity - load->count >= more)
        return true;
    size_t capacity = max_u64(2 * load->capacity, load->count + more);
    struct want *wants = reallocarray(load->wants, capacity, sizeof *wants);
    if (!wants)
        return error_no_memory(&last_error);
    load->wants = wants;
    load->capacity = capacity;
    return true;
}

static bool add_want(nearshard_load *load, struct want *want, void *into, size_t capacity)
{
    if (into && capacity < want->slice.size)
        return error_set(&last_error, ERROR_INVALID,
                         "tensor '%s' needs %" PRIu64 " bytes, but the buffer has %zu", want->name,
                         want->slice.size, capacity);
    if (!reserve(load, 1))
        return false;
    want->data = into;
    want->index = load->count;
    load->wants[load->count++] = *want;
    load->total += want->slice.size;
    return true;
}

nearshard_status nearshard_load_add(nearshard_load *load, const nearshard_tensor *tensor,
                                    void *into, size_t capacity)
{
    if (!may_add(load, tensor))
        return api_failure();
    struct want want = checkpoint_want(&load->owner->model, tensor->entry);
    return api_status(add_want(load, &want, into, capacity));
}

nearshard_status nearshard_load_add_all(nearshard_load *load)
{
    if (!is_unstarted(load) || !reserve(load, nearshard_model_count(load->owner)))
        return api_failure();
    /* With the room reserved, these cannot fail. */
    for (size_t i = 0; i < nearshard_model_count(load->owner); i++)
        nearshard_load_add(load, &load->owner->tensors[i], NULL, 0);
    return NEARSHARD_OK;
}

nearshard_status nearshard_load_add_slice(nearshard_load *load, const nearshard_tensor *tensor,
                                          int dim, uint64_t start, uint64_t stop, void *into,
                                          size_t capacity)
{
    if (!may_add(load, tensor))
        return api_failure();
    const struct tensor *entry = tensor->entry;
    struct want want = checkpoint_want(&load->owner->model, entry);
    want.cut = (struct cut){dim < 0 ? dim + (int)entry->rank : dim, start, stop};
    if (!slice_range(entry, dim, start, stop, &want.slice, &last_error))
        return api_status(error_wrap(&last_error, "tensor '%s'", want.name));
    return api_status(add_want(load, &want, into, capacity));
}

nearshard_status nearshard_load_start(nearshard_load *load, uint64_t memory_limit)
{
    if (!is_unstarted(load))
        return api_failure();
    load->engine = engine_start(load->owner->model.source, load->wants, load->count, memory_limit,
                                &load->tally, &load->cancel, &last_error);
    return api_status(load->engine);
}

static bool deliver(nearshard_load *load, const struct want *want, nearshard_result **out)
{
    nearshard_result fields = {want->in_arena ? engine_arena(load->engine) : NULL, want->data,
                               want->slice.size, want->index};
    size_t name_size = strlen(want->name) + 1;
    if (!(*out = malloc(sizeof fields + name_size))) {
        if (fields.arena)
            arena_give_back(fields.arena, fields.data, fields.size);
        error_no_memory(&last_error);
        engine_abort(load->engine, &last_error);
        return false;
    }
    **out = fields;
    memcpy((*out)->name, want->name, name_size);
    return true;
}

nearshard_status nearshard_load_next(nearshard_load *load, int timeout_ms,
                                     nearshard_result **result)
{
    if (!api_require(load && result, "the load or result is NULL"))
        return api_failure();
    *result = NULL;
    if (!api_require(load->engine, "start the load first"))
        return api_failure();
    struct want *want;
    switch (engine_next(load->engine, timeout_ms, &want, &last_error)) {
    case ENGINE_READY:
        return api_status(deliver(load, want, result));
    case ENGINE_PENDING:
        return NEARSHARD_PENDING;
    case ENGINE_END:
        return NEARSHARD_END;
    default:
        return api_failure();
    }
}

void nearshard_load_progress(const nearshard_load *load, uint64_t *done, uint64_t *total,
                             uint64_t *received)
{
    if (done)
        *done = load->tally.placed;
    if (total)
        *total = load->total;
    if (received)
        *received = load->tally.received;
}

void nearshard_load_cancel(nearshard_load *load)
{
    if (load)
        cancel_request(&load->cancel);
}

void nearshard_load_free(nearshard_load *load)
{
    if (!load)
        return;
    engine_destroy(load->engine);
    nearshard_model_free(load->owner);
    free(load->wants);
    free(load);
}

size_t nearshard_result_index(const nearshard_result *result)
{
    return result->index;
}

const char *nearshard_result_name(const nearshard_result *result)
{
    return result->name;
}

void *nearshard_result_data(const nearshard_result *result)
{
    return result->data;
}

uint64_t nearshard_result_size(const nearshard_result *result)
{
    return result->size;
}

void nearshard_result_free(nearshard_result *result)
{
    if (result && result->arena)
        arena_give_back(result->arena, result->data, result->size);
    free(result);
}
