#include "cache/disk/read_batch.h"

#include <errno.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

struct read_batch {
    _Alignas(PAGE_BYTES) uint8_t bytes[STORE_RUNS_BYTES];
    size_t used;
    struct {
        uint32_t at, length;
        bool is_whole;
    } reads[STORE_RUNS_MOST];
    struct iocb calls[STORE_RUNS_MOST];
    size_t call_count;
    aio_context_t context;
    struct read_batch *next_spare;
};

/* Batches last as long as the process, since the kernel takes tens of milliseconds to end a
 * context. There are as many as were ever in use at once. */
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static struct read_batch *spares;
static atomic_bool was_refused;

static struct read_batch *create(void)
{
    struct read_batch *batch = was_refused ? NULL : aligned_alloc(PAGE_BYTES, sizeof *batch);
    if (!batch)
        return NULL;
    batch->context = 0;
    if (syscall(SYS_io_setup, (long)STORE_RUNS_MOST, &batch->context) == 0)
        return batch;
    if (errno != ENOMEM && !atomic_exchange(&was_refused, true))
        log_info("this system refuses asynchronous I/O, or fs.aio-max-nr is reached, so rows "
                 "may be read from disk one by one");
    free(batch);
    return NULL;
}

struct read_batch *read_batch_take(void)
{
    pthread_mutex_lock(&spares_lock);
    struct read_batch *batch = spares;
    if (batch)
        spares = batch->next_spare;
    pthread_mutex_unlock(&spares_lock);
    if (!batch && !(batch = create()))
        return NULL;
    batch->used = batch->call_count = 0;
    memset(batch->reads, 0, sizeof batch->reads);
    return batch;
}

void read_batch_give_back(struct read_batch *batch)
{
    if (!batch)
        return;
    pthread_mutex_lock(&spares_lock);
    batch->next_spare = spares;
    spares = batch;
    pthread_mutex_unlock(&spares_lock);
}

void read_batch_add(struct read_batch *batch, size_t number, int fd, uint64_t offset, size_t length)
{
    size_t whole_pages = round_up(length, PAGE_BYTES);
    if (whole_pages > sizeof batch->bytes - batch->used)
        return;
    batch->reads[number].at = (uint32_t)batch->used;
    batch->reads[number].length = (uint32_t)length;
    batch->calls[batch->call_count++] =
        (struct iocb){.aio_data = number,
                      .aio_lio_opcode = IOCB_CMD_PREAD,
                      .aio_fildes = (uint32_t)fd,
                      .aio_buf = (uintptr_t)(batch->bytes + batch->used),
                      .aio_nbytes = whole_pages,
                      .aio_offset = (int64_t)offset};
    batch->used += whole_pages;
}

void read_batch_run(struct read_batch *batch)
{
    struct iocb *calls[STORE_RUNS_MOST];
    for (size_t i = 0; i < batch->call_count; i++)
        calls[i] = &batch->calls[i];
    long running = syscall(SYS_io_submit, batch->context, (long)batch->call_count, calls);
    while (running > 0) {
        struct io_event ends[STORE_RUNS_MOST];
        /* With these arguments, only a signal can fail it. */
        long ended = syscall(SYS_io_getevents, batch->context, running, running, ends, NULL);
        for (long i = 0; i < ended; i++, running--)
            batch->reads[ends[i].data].is_whole = ends[i].res >= batch->reads[ends[i].data].length;
    }
}

const uint8_t *read_batch_bytes(const struct read_batch *batch, size_t number)
{
    return batch->reads[number].is_whole ? batch->bytes + batch->reads[number].at : NULL;
}
