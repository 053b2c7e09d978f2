#include "server/hot/successor.h"

#include "cache/ram/rows.h"
#include "shard/slice.h"

/* One version's side of a table. */
struct side {
    struct version *version;
    const struct tensor *tensor; /* NULL if the file has no such table. */
    bool has_keys;
    struct key_index index;
};

static bool open_side(struct side *side, const struct header *header, struct error *err)
{
    const struct tensor_file *file = header_file(header);
    *side = (struct side){.version = header_version(header), .has_keys = key_index_present(file)};
    if (side->has_keys && !key_index_open(file, &side->index, err))
        return false;
    side->tensor = side->index.table;
    return true;
}

static void drop_absent(struct loading_rows *rows)
{
    size_t kept = 0;
    for (size_t i = 0; i < rows->count; i++)
        if (rows->ids[i] < rows->table.row_count)
            rows->ids[kept++] = rows->ids[i];
    rows->count = kept;
}

/* The run lies within from's tensor. */
static bool load_table(struct loading *loading, const struct hot_run *run, const struct side *from,
                       const struct side *to, struct error *err)
{
    uint64_t row_size;
    if (!to->tensor || from->has_keys != to->has_keys ||
        !slice_row_size(to->tensor, &row_size, err) || row_size == 0 ||
        row_size > CACHED_ROW_SIZE_MAX)
        return true;
    struct loading_rows rows = {.version = to->version,
                                .table = {to->tensor->offset, row_size, to->tensor->shape[0]}};
    bool ok = true;
    for (size_t done = 0; ok && done < run->count && !loading_is_over(loading);) {
        for (rows.count = 0; rows.count < LOADING_BATCH && done < run->count; done++)
            rows.ids[rows.count++] = (run->offsets[done] - from->tensor->offset) / run->row_size;
        ok = !to->has_keys ||
             loading_follow_keys(loading, from->version, &from->index, &to->index, &rows, err);
        drop_absent(&rows);
        ok = ok && loading_add(loading, &rows, err);
    }
    return ok;
}

static bool load_tensor(struct loading *loading, const struct hot_run *run, const struct side *from,
                        successor_finder *find, void *state, struct error *err)
{
    struct loading_file file = {0};
    struct side to;
    bool is_found = find(state, loading, run->version, from->tensor->name, &file, err);
    bool ok = is_found ? open_side(&to, file.header, err) : err->kind == ERROR_NOT_FOUND;
    if (is_found && ok) {
        if (!to.has_keys)
            to.tensor = tensor_file_find(header_file(file.header), from->tensor->name);
        ok = load_table(loading, run, from, &to, err);
    }
    loading_close_file(&file);
    return ok;
}

/* The part of the run from `*at` on that lies within the tensor. Moves `*at` past it. */
static struct hot_run cut_run(const struct hot_run *run, const struct tensor *tensor, size_t *at)
{
    while (*at < run->count && run->offsets[*at] < tensor->offset)
        ++*at;
    struct hot_run part = {run->version, run->row_size, run->offsets + *at, 0};
    for (; *at < run->count && run->offsets[*at] < tensor->offset + tensor->size; ++*at)
        part.count++;
    return part;
}

/* An index's blocks are in the row cache too, and its first may begin within the vectors. */
static bool are_rows_of(const struct hot_run *run, const struct side *side)
{
    uint64_t row_size;
    struct error ignored;
    return (!side->has_keys || side->tensor == side->index.table) &&
           slice_row_size(side->tensor, &row_size, &ignored) && row_size == run->row_size;
}

bool successors_load(struct loading *loading, const struct hot_run *run, successor_finder *find,
                     void *state, struct error *err)
{
    struct loading_file former = {0};
    struct side from;
    bool ok = loading_open_frozen(&former, loading, run->version, err) &&
              open_side(&from, former.header, err);
    const struct tensor_file *file = ok ? header_file(former.header) : NULL;
    for (size_t i = 0, at = 0; ok && i < file->count && !loading_is_over(loading); i++) {
        from.tensor = &file->tensors[i];
        struct hot_run part = cut_run(run, from.tensor, &at);
        if (part.count > 0 && are_rows_of(&part, &from))
            ok = load_tensor(loading, &part, &from, find, state, err);
    }
    loading_close_file(&former);
    return ok;
}
