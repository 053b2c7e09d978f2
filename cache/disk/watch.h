/* No thread of the node's waits for a disk without a limit. A thread that makes a disk's calls does
 * so under a watch, and stays behind if one hangs. Others hand their work to such a thread.
 * For the files of cache/disk/ alone. */
#ifndef CACHE_DISK_WATCH_H
#define CACHE_DISK_WATCH_H

#include "cache/disk/index.h"

/* On its thread's stack, and under the disk's lock. */
struct watch {
    struct list link;
    struct disk *disk;
    struct rescue *rescue;
    uint64_t age_ms; /* In the watchdog's ticks, so that a frozen process blames no disk. */
    bool is_paused, is_stuck, is_being_rescued;
};

/* One at a time for each thread. `rescue` may be NULL. */
void watch_begin(struct watch *watch, struct disk *disk, struct rescue *rescue);
/* False if the rescue was run. */
bool watch_end(struct watch *watch);
/* For long work: this thread's watch, if it has one, starts counting again. */
void watch_note_progress(void);
/* For the watchdog. Ages the disk's watches; true if one has just passed the limit. */
bool watches_age(struct disk *disk, uint64_t ms, uint64_t limit_ms);
/* The same thread. Counts them all as stuck, and runs their rescues. */
void watches_give_up(struct disk *disk);

enum call_lane {
    CALL_BRIEF,
    CALL_LONG,
    CALL_ON_WRITER
};

struct call_kind {
    enum call_lane lane;
    size_t state_size;
    void (*run)(struct disk *disk, void *state);
    void (*dispose)(void *state); /* May be NULL. */
};

/* Runs a copy of the state on one of the disk's threads, and copies it back. False, with errno set,
 * if the disk is out of service before that ends. The state is then disposed of, perhaps later, so
 * it must own all that it points to. */
bool disk_call(struct disk *disk, const struct call_kind *kind, void *state);

/* Any thread. Both fail with errno set. `path` is as for file_replace(). */
bool disk_replace_file(struct disk *disk, const char *path, struct text bytes);
bool disk_remove_file(struct disk *disk, const char *path);

#endif
