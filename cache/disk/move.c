/* Moves a segment to another disk. The copy is written as a draft, synced, read back and renamed;
 * only then does the index turn to it, and the old file go. A crash leaves one whole copy or two,
 * and the scan keeps one. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "cache/disk/eviction.h"
#include "cache/disk/folder.h"
#include "cache/disk/pin_table.h"
#include "cache/disk/segment.h"
#include "cache/disk/space.h"
#include "cache/disk/upkeep.h"
#include "cache/disk/watch.h"

struct move {
    struct place from;
    struct buffer head;
    struct handle *draft;
    uint8_t *bytes; /* A block. */
    struct block_part part;
    uint64_t copied[SEGMENT_BLOCKS];
    bool ok; /* The last step's outcome. */
};

static void free_move(void *state)
{
    struct move *move = state;
    buffer_free(&move->head);
    handle_release(move->draft);
    free(move->bytes);
}

/* Runs a step on a thread of the new disk. */
static bool step(struct disk *to, struct move *move, const struct call_kind *kind)
{
    if (!disk_call(to, kind, move))
        *move = (struct move){0};
    return move->ok;
}

static void conclude(struct disk *to, struct move *move, bool ok)
{
    move->ok = ok;
    if (!ok)
        disk_report(to, "take over", &move->from.id, errno);
}

/* Under the lock. */
static bool has_room_for_pins(const struct disk_file *file, const struct disk *to)
{
    int64_t room[PIN_TALLY_COUNT];
    pin_room_on(to, to->store->settings->pin_percent, max_u64(space_size(to), to->used) - to->used,
                room);
    for (size_t i = 0; file->pins && i < PIN_TALLY_COUNT; i++)
        if ((int64_t)file->pins->costs[i] > room[i])
            return false;
    return true;
}

static void write_block(struct disk *to, void *state)
{
    struct move *move = state;
    const struct segment_layout *layout = &move->from.layout;
    uint64_t cost = segment_block_cost(layout, move->part.block, move->part.chunks) +
                    (move->draft ? 0 : segment_overhead(layout));
    /* A disk that has just come back may hold a fuller copy, which its scan has yet to find. */
    move->ok = space_state(to) == DISK_OK && !to->is_scanning && evict_for(to, cost, false);
    if (!move->ok)
        return;
    to->incoming += cost;
    if (!move->draft)
        move->draft = handle_open_name(to, SEGMENT_DRAFT, O_CREAT | O_TRUNC);
    bool ok = move->draft != NULL;
    uint64_t start = move->part.block * BLOCK_SIZE;
    uint64_t rest = move->part.chunks;
    for (struct chunk_run run; ok && chunk_run_take(&rest, BLOCK_CHUNK_COUNT, &run);) {
        watch_note_progress();
        ok = segment_write(move->draft, &move->from,
                           (struct extent_in_segment){start + run.offset,
                                                      min_u64(start + run.end, move->part.length)},
                           move->bytes + run.offset);
    }
    conclude(to, move, ok);
    space_count_written(to, cost);
    move->copied[move->part.block] = move->part.chunks;
}

static void seal_draft(struct disk *to, void *state)
{
    struct move *move = state;
    move->head.length = move->from.layout.chunks_at;
    for (size_t i = 0; i < move->from.layout.block_count; i++)
        encode_u64(&move->head, move->copied[i]);
    errno = ENOMEM;
    conclude(to, move,
             !move->head.failed &&
                 file_write_at(move->draft->fd, move->head.data, move->head.length, 0) &&
                 fdatasync(move->draft->fd) == 0);
}

static void check_block(struct disk *to, void *state)
{
    struct move *move = state;
    move->ok = segment_read_back(move->draft, &move->from, move->part, move->bytes) == 0;
    if (!move->ok)
        disk_report_damage(to, &move->from.id, errno);
}

/* Under the lock. The old file, if the copy can stand in for it. Unpinned chunks that came during
 * the copying are given up, or a table that is being filled could never move. */
static struct disk_file *find_replaceable(const struct move *move, const struct disk *to)
{
    struct disk_file *file = index_find_at(&move->from);
    for (size_t i = 0; file && i < file->block_count; i++)
        if (file->blocks[i].chunks & index_pinned_chunks(&file->blocks[i]) & ~move->copied[i])
            return NULL;
    return file && has_room_for_pins(file, to) ? file : NULL;
}

/* Under the lock. */
static bool switch_index(const struct move *move, struct disk *to)
{
    struct disk_file *old = find_replaceable(move, to);
    struct disk_file *file = old ? index_add(to, &old->id, &move->from.layout) : NULL;
    if (!file)
        return false;
    file->heat = old->heat;
    for (size_t i = 0; i < file->block_count; i++) {
        struct disk_block *block = &file->blocks[i];
        index_add_chunks(file, i, move->copied[i],
                         segment_block_cost(&move->from.layout, i, move->copied[i]));
        block->is_verified = old->blocks[i].is_verified;
        if (!to->setting->is_capacity && list_is_linked(&block->node.link))
            s3fifo_promote(&to->fifo, &block->node);
    }
    index_disown(old, true);
    return true;
}

/* On the writer, which therefore is not making a file of this name meanwhile. */
static void adopt_draft(struct disk *to, void *state)
{
    struct move *move = state;
    struct store *store = to->store;
    evict_disowned(to);
    pthread_mutex_lock(&store->lock);
    move->ok = find_replaceable(move, to) != NULL;
    pthread_mutex_unlock(&store->lock);
    if (!move->ok)
        return;
    char name[FILE_NAME_SIZE];
    file_name(&move->from.id, name);
    conclude(to, move,
             renameat(to->folder_fd, SEGMENT_DRAFT, to->folder_fd, name) == 0 &&
                 folder_sync_name(to, &move->from.id));
    pthread_mutex_lock(&store->lock);
    move->ok = move->ok && switch_index(move, to);
    const struct disk_file *file = index_find(store, &move->from.id);
    bool is_indexed = file && file->disk == to;
    pthread_mutex_unlock(&store->lock);
    to->incoming = 0;
    if (!is_indexed)
        unlinkat(to->folder_fd, name, 0);
}

static void tidy_up(struct disk *disk, void *state)
{
    (void)state;
    folder_remove_draft(disk);
    evict_disowned(disk);
}

static const struct call_kind writing = {CALL_ON_WRITER, sizeof(struct move), write_block,
                                         free_move};
static const struct call_kind sealing = {CALL_LONG, sizeof(struct move), seal_draft, free_move};
static const struct call_kind checking = {CALL_LONG, sizeof(struct move), check_block, free_move};
static const struct call_kind adopting = {CALL_ON_WRITER, sizeof(struct move), adopt_draft,
                                          free_move};
static const struct call_kind tidying = {CALL_ON_WRITER, sizeof(char), tidy_up, NULL};

static bool begin(struct move *move, const struct disk *to)
{
    const struct place *from = &move->from;
    pthread_mutex_lock(&to->store->lock);
    const struct disk_file *file = index_find_at(from);
    bool fits = file && has_room_for_pins(file, to);
    pthread_mutex_unlock(&to->store->lock);
    struct segment_head head;
    return fits && folder_read_start(from->disk, &from->id, SEGMENT_HEAD_READ, &move->head) &&
           segment_decode_head(buffer_text(&move->head), &from->id, &head) &&
           head.layout.chunks_at == from->layout.chunks_at &&
           (move->bytes = aligned_alloc(PAGE_BYTES, BLOCK_SIZE));
}

static bool pace(struct store *store, const struct move *move)
{
    return upkeep_pace(store,
                       segment_block_cost(&move->from.layout, move->part.block, move->part.chunks));
}

/* Damage on the way ends the move; what is left of the segment can go another time. */
static bool copy_blocks(struct move *move, struct disk *to)
{
    uint64_t length = 0;
    for (size_t i = 0; i < move->from.layout.block_count; i++) {
        move->part = (struct block_part){i, UINT64_MAX, 0};
        uint64_t good = segment_check(&move->from, &move->part, false, &move->bytes);
        if (good != move->part.chunks ||
            (good != 0 && !(step(to, move, &writing) && pace(to->store, move))))
            return false;
        length = max_u64(length, move->part.length);
    }
    move->part.length = length;
    return move->draft != NULL;
}

static bool check_blocks(struct move *move, struct disk *to)
{
    for (size_t i = 0; i < move->from.layout.block_count; i++) {
        move->part.block = i;
        move->part.chunks = move->copied[i];
        if (move->copied[i] != 0 && !(step(to, move, &checking) && pace(to->store, move)))
            return false;
    }
    return true;
}

bool move_segment(const struct place *from, struct disk *to)
{
    struct store *store = to->store;
    struct move move = {.from = *from};
    bool ok = begin(&move, to) && copy_blocks(&move, to) && step(to, &move, &sealing) &&
              check_blocks(&move, to);
    if (ok) {
        pthread_mutex_lock(&store->pins_lock); /* No request is weighed against the old accounts. */
        ok = step(to, &move, &adopting);
        pthread_mutex_unlock(&store->pins_lock);
    }
    free_move(&move);
    disk_call(ok ? from->disk : to, &tidying, &(char){0});
    to->moved_in += ok;
    return ok;
}
