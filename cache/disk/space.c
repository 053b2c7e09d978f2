#include "cache/disk/space.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/file.h"
#include "cache/disk/watch.h"

/* A record of a day since 1970, in UTC, and the bytes written in it. */
#define WEAR_NAME "nearshard.wear"
#define WEAR_SIZE_MAX 128
/* Left free for other programs and the node's own lists, though never much of a small disk. */
#define RESERVE (64 * MIB)
#define RESERVE_DIVISOR 50

static const struct file_id wear_id = {.number = RECORD_NUMBER};

static uint64_t today(void)
{
    return (uint64_t)clock_wall_ms() / DAY_MS;
}

uint64_t space_written_today(const struct disk *disk)
{
    return disk->wear_day == today() ? disk->wear_bytes : 0;
}

enum disk_state space_state(const struct disk *disk)
{
    enum disk_state condition = disk->condition;
    uint64_t budget = disk->setting->daily_writes;
    if (condition != DISK_OK)
        return condition;
    if (budget != 0 && space_written_today(disk) >= budget)
        return DISK_BUDGET_SPENT;
    return disk->is_full ? DISK_FULL : DISK_OK;
}

uint64_t space_size(const struct disk *disk)
{
    return min_u64(disk->limit, disk->ceiling);
}

/* How well a disk suits a new file; 0 for not at all. Capacity drives write in units of up to
 * 64 KiB, so that smaller files would wear them many times over. */
static unsigned suitability(const struct disk *disk, uint64_t size, bool is_pinned)
{
    if (space_state(disk) != DISK_OK)
        return is_pinned && disk_is_in_service(disk);
    return size <= CHUNK_SIZE && disk->setting->is_capacity ? 2 : 3;
}

struct disk *space_choose(struct store *store, const struct file_id *id, uint64_t size,
                          bool is_pinned)
{
    struct disk *chosen = NULL;
    unsigned best = 1;
    double total = 0;
    uint64_t draw = key_hash(&id->key) + id->number;
    for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++) {
        unsigned rank = suitability(disk, size, is_pinned);
        double weight = (double)disk->limit;
        draw = scramble(draw + 1);
        if (rank < best)
            continue;
        total = rank > best ? weight : total + weight;
        best = rank;
        if ((double)draw / 0x1p64 * total <= weight)
            chosen = disk;
    }
    return chosen;
}

static int open_wear(const struct disk *disk)
{
    return openat(disk->folder_fd, WEAR_NAME, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

static bool save_wear(const struct disk *disk, int fd)
{
    uint64_t words[] = {htole64(disk->wear_day), htole64(disk->wear_bytes)};
    struct buffer record = {0};
    record_encode(&wear_id, (struct text){(const char *)words, sizeof words}, &record);
    bool ok = !record.failed && file_write_at(fd, record.data, record.length, 0);
    buffer_free(&record);
    return ok;
}

static bool load_wear(struct disk *disk, int fd)
{
    char bytes[WEAR_SIZE_MAX];
    ssize_t length = pread(fd, bytes, sizeof bytes, 0);
    struct decoder in = {0};
    errno = length < 0 ? errno : EBADMSG;
    if (length < 0 || !record_decode((struct text){bytes, (size_t)length}, &wear_id, &in.rest))
        return false;
    disk->wear_day = decode_u64(&in);
    disk->wear_bytes = decode_u64(&in);
    return true;
}

void space_open(struct disk *disk)
{
    disk->wear_fd = open_wear(disk);
    if (disk->wear_fd >= 0 && !load_wear(disk, disk->wear_fd))
        save_wear(disk, disk->wear_fd);
}

/* Not synced: a power cut forgets only the writes of the last seconds. */
void space_count_written(struct disk *disk, uint64_t bytes)
{
    uint64_t day = today(); /* Once, or midnight could carry a day's count into the next. */
    disk->wear_bytes = (disk->wear_day == day ? disk->wear_bytes : 0) + bytes;
    disk->wear_day = day;
    disk->written += bytes;
    if (disk->wear_fd < 0)
        disk->wear_fd = open_wear(disk);
    if (disk->wear_fd < 0 || !save_wear(disk, disk->wear_fd))
        disk_count_error(disk, errno);
}

bool space_probe(struct disk *disk)
{
    int fd = open_wear(disk);
    if (fd < 0)
        return false;
    bool ok = save_wear(disk, fd) && fdatasync(fd) == 0;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    ok = ok && load_wear(disk, fd);
    if (disk->wear_fd >= 0)
        close(disk->wear_fd);
    disk->wear_fd = fd;
    return ok;
}

struct room {
    uint64_t free, reserve;
};

static void measure(struct disk *disk, void *state)
{
    struct statvfs space;
    bool is_known = fstatvfs(disk->folder_fd, &space) == 0 && space.f_blocks > 0;
    *(struct room *)state =
        is_known
            ? (struct room){(uint64_t)space.f_bavail * space.f_frsize,
                            min_u64((uint64_t)space.f_blocks * space.f_frsize / RESERVE_DIVISOR,
                                    RESERVE)}
            : (struct room){UINT64_MAX, 0};
}

uint64_t space_free(struct disk *disk)
{
    static const struct call_kind kind = {CALL_BRIEF, sizeof(struct room), measure, NULL};
    struct room room = {0};
    return disk_call(disk, &kind, &room) ? room.free : 0;
}

/* During a scan, the index does not know all that is ours. */
void space_measure(struct disk *disk)
{
    struct room room;
    measure(disk, &room);
    pthread_mutex_lock(&disk->store->lock);
    uint64_t held = disk->used + disk->incoming;
    pthread_mutex_unlock(&disk->store->lock);
    disk->ceiling = room.free == UINT64_MAX || disk->is_scanning
                        ? UINT64_MAX
                        : max_u64(held + room.free, room.reserve) - room.reserve;
}
