/* A durable set is the file pins/ID.pins. It is framed as a record, and lists each segment's key,
 * number and layout, and the pinned chunks of each of its blocks. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/file.h"
#include "base/log.h"
#include "cache/disk/folder.h"
#include "cache/disk/health.h"
#include "cache/disk/pin_table.h"
#include "cache/disk/watch.h"

#define PINS_FOLDER "pins"
#define PINS_SUFFIX ".pins"
#define PIN_FILE_MAX (256 * MIB)

static void name_of(const struct key *id, char name[static FILE_NAME_SIZE])
{
    char digits[KEY_HEX_SIZE];
    hex_encode(id, sizeof *id, digits);
    snprintf(name, FILE_NAME_SIZE, PINS_FOLDER "/%s" PINS_SUFFIX, digits);
}

/* False for any name that name_of() would not give. */
static bool parse_name(const char *entry, struct key *id)
{
    char name[FILE_NAME_SIZE];
    if (!hex_decode((struct text){entry, strcspn(entry, ".")}, id, sizeof *id))
        return false;
    name_of(id, name);
    return strcmp(name + sizeof PINS_FOLDER, entry) == 0;
}

static void encode_set(const struct pin_set *set, struct buffer *out)
{
    struct buffer content = {0};
    LIST_EACH (link, &set->claims) {
        const struct claim *claim = CONTAINER_OF(link, struct claim, set_link);
        buffer_append_text(&content, key_text(&claim->id.key));
        encode_u64(&content, claim->id.number);
        encode_u64(&content, claim->layout.capacity);
        encode_u64(&content, claim->layout.chunks_at);
        encode_u64(&content, claim->layout.checksums_at);
        encode_u64(&content, claim->layout.data_at);
        for (size_t i = 0; i < claim->layout.block_count; i++)
            encode_u64(&content, claim->chunks[i]);
    }
    record_encode(&(struct file_id){set->id, RECORD_NUMBER}, buffer_text(&content), out);
    out->failed |= content.failed;
    buffer_free(&content);
}

/* NULL if memory runs out or the input has failed. */
static struct claim *decode_claim(struct decoder *in)
{
    struct text key = decode_bytes(in, sizeof(struct key));
    struct file_id id = {.number = (uint32_t)decode_u64(in)};
    struct segment_layout layout = {.capacity = decode_u64(in)};
    layout.block_count = divide_up(layout.capacity, BLOCK_SIZE);
    layout.chunks_at = decode_u64(in);
    layout.checksums_at = decode_u64(in);
    layout.data_at = decode_u64(in);
    in->failed |= layout.capacity == 0 || layout.capacity > SEGMENT_SIZE;
    if (in->failed)
        return NULL;
    memcpy(&id.key, key.data, sizeof id.key);
    struct claim *claim = claim_create(&id, &layout, true);
    for (size_t i = 0; claim && i < layout.block_count; i++)
        claim->chunks[i] = decode_u64(in);
    return claim;
}

/* Copies that differ, after a crash between two disks, both count. False if memory runs out. */
static bool add_copy(struct disk *disk, struct pin_set *set, struct text bytes)
{
    uint64_t digest = checksum(bytes.data, bytes.length, 0);
    if (digest == set->digest)
        return true;
    set->digest = digest;
    struct decoder in = {0};
    in.failed = !record_decode(bytes, &(struct file_id){set->id, RECORD_NUMBER}, &in.rest);
    struct list claims;
    list_init(&claims);
    bool ok = true;
    while (ok && !in.failed && in.rest.length > 0) {
        struct claim *claim = decode_claim(&in);
        if (claim)
            list_append(&claims, &claim->set_link);
        ok = claim || in.failed;
    }
    if (in.failed)
        log_warn("a file in %s/" PINS_FOLDER " is damaged, and will be written again", disk->path);
    ok = ok && claims_stake(disk->store, &claims);
    list_splice(&set->claims, &claims);
    return ok;
}

/* False with errno set. */
static bool load_file(struct disk *disk, const struct key *id)
{
    char name[FILE_NAME_SIZE];
    name_of(id, name);
    int fd = openat(disk->folder_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    struct stat status;
    struct pin_set *set = fstat(fd, &status) == 0 ? pin_set_open(disk->store, id) : NULL;
    size_t length = set ? min_u64((uint64_t)status.st_size, PIN_FILE_MAX) : 0;
    char *bytes = set ? malloc(length + 1) : NULL;
    bool ok = bytes && file_read_at(fd, bytes, length, 0) &&
              add_copy(disk, set, (struct text){bytes, length});
    int number = errno;
    if (set)
        set->is_leftover = set->has_files = true;
    free(bytes);
    close(fd);
    errno = number;
    return ok;
}

/* Leaves the cause in errno. */
static bool load_disk(struct disk *disk, struct error *err)
{
    DIR *listing = folder_list(disk, PINS_FOLDER);
    int number = listing || errno == ENOENT ? 0 : errno;
    while (listing && number == 0) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        struct key id;
        if (!entry || (parse_name(entry->d_name, &id) && !load_file(disk, &id)))
            number = errno;
        if (!entry)
            break;
    }
    if (listing)
        closedir(listing);
    if (number != 0)
        error_errno(err, number, "cannot read the files in %s/" PINS_FOLDER, disk->path);
    errno = number;
    return number == 0;
}

bool pin_files_load(struct store *store, struct error *err)
{
    for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++) {
        if (!disk_is_in_service(disk) || load_disk(disk, err))
            continue;
        if (!health_is_device_error(errno))
            return false;
        health_write_off(disk, err);
    }
    return true;
}

/* Also syncs the folders that lead to the segments. The state is an errno. */
static void prepare_folders(struct disk *disk, void *state)
{
    mkdirat(disk->folder_fd, PINS_FOLDER, 0700); /* A real failure shows at the next step. */
    *(int *)state = folder_sync(disk, "segments") && folder_sync(disk, ".") ? 0 : errno;
}

/* Without bytes, removes it. False with errno set. */
static bool change_copy(struct disk *disk, const char *name, const struct buffer *bytes)
{
    static const struct call_kind preparing = {CALL_LONG, sizeof(int), prepare_folders, NULL};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", disk->path, name);
    if (!bytes)
        return disk_remove_file(disk, path);
    int number = 0;
    if (!disk_call(disk, &preparing, &number))
        return false;
    if (number != 0)
        disk_count_error(disk, number);
    errno = number;
    return number == 0 && disk_replace_file(disk, path, buffer_text(bytes));
}

bool pin_files_save(struct store *store, struct pin_set *set, struct error *err)
{
    struct buffer bytes = {0};
    encode_set(set, &bytes);
    if (bytes.failed) {
        buffer_free(&bytes);
        return error_no_memory(err);
    }
    uint64_t digest = checksum(bytes.data, bytes.length, 0);
    char name[FILE_NAME_SIZE];
    name_of(&set->id, name);
    size_t failures = 0;
    for (size_t i = 0; i < store->disk_count && (digest != set->digest || set->is_leftover); i++) {
        if (change_copy(&store->disks[i], name, &bytes))
            continue;
        error_errno(err, errno, "cannot write %s/%s", store->disks[i].path, name);
        if (disk_is_in_service(&store->disks[i]))
            log_warn("%s", err->message);
        failures++;
    }
    buffer_free(&bytes);
    set->has_files = true;
    set->digest = failures == 0 ? digest : 0;
    return failures < store->disk_count;
}

/* Not synced: a file that comes back is a leftover, and is dropped again. */
void pin_files_remove(struct store *store, struct pin_set *set)
{
    char name[FILE_NAME_SIZE];
    name_of(&set->id, name);
    for (size_t i = 0; set->has_files && i < store->disk_count; i++)
        change_copy(&store->disks[i], name, NULL);
    set->has_files = false;
    set->digest = 0;
}
