#include "server/http/output.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Below this, copying into the socket is faster. */
#define SPLICE_FROM (64 * KIB)
#define MOST_COPIED (128 * KIB)
#define PIECES_PER_STEP 4

struct output *output_create(void)
{
    return calloc(1, sizeof(struct output));
}

void output_destroy(struct output *output)
{
    if (!output)
        return;
    output_consume(output, output->unsent);
    buffer_free(&output->copies);
    free(output);
}

bool output_has_room(const struct output *output, size_t window)
{
    return output->queued < window && output->copies.length < MOST_COPIED &&
           output->count + PIECES_PER_STEP <= OUTPUT_PIECES && !output->failed;
}

static bool add_piece(struct output *output, struct span span)
{
    if (output->count == OUTPUT_PIECES)
        output->failed = true;
    if (output->failed)
        return false;
    output->pieces[output->count++] = (struct piece){span, output->copies.length};
    return true;
}

char *output_extend(struct output *output, size_t length)
{
    bool follows_copy = output->count > 0 && !output->pieces[output->count - 1].span.data;
    if (!follows_copy)
        add_piece(output, (struct span){0});
    char *added = buffer_extend(&output->copies, length);
    output->failed |= !added;
    if (output->failed)
        return NULL;
    output->pieces[output->count - 1].span.length += length;
    output->unsent += length;
    output->queued += length;
    return added;
}

void output_add_text(struct output *output, struct text text)
{
    char *added = text.length > 0 ? output_extend(output, text.length) : NULL;
    if (added)
        memcpy(added, text.data, text.length);
}

static void add_uncopied(struct output *output, struct span span)
{
    if (!add_piece(output, span)) {
        ref_release(span.owner);
        return;
    }
    output->unsent += span.length;
    output->queued += span.length;
}

void output_add_lasting(struct output *output, const uint8_t *bytes, size_t length)
{
    add_uncopied(output, (struct span){.data = bytes, .length = length, .spliceable = true});
}

void output_add_span(struct output *output, struct span span)
{
    if (span.length >= OUTPUT_COPY_BELOW) {
        add_uncopied(output, span);
        return;
    }
    output_add_text(output, (struct text){(const char *)span.data, span.length});
    ref_release(span.owner);
}

static const char *bytes_of(const struct output *output, const struct piece *piece)
{
    return piece->span.data ? (const char *)piece->span.data
                            : output->copies.data + piece->copied_at;
}

void output_consume(struct output *output, size_t length)
{
    output->unsent -= length;
    for (; output->first < output->count; output->first++) {
        struct piece *piece = &output->pieces[output->first];
        if (length < piece->span.length) {
            if (piece->span.data)
                piece->span.data += length;
            piece->copied_at += length;
            piece->span.length -= length;
            return;
        }
        length -= piece->span.length;
        ref_release(piece->span.owner);
    }
    output->first = output->count = output->queued = output->copies.length = 0;
}

struct text output_peek(const struct output *output, char *scratch, size_t size)
{
    size = min_u64(size, output->unsent);
    const struct piece *piece = &output->pieces[output->first];
    if (size > 0 && piece->span.length >= size)
        return (struct text){bytes_of(output, piece), size};
    for (size_t filled = 0; filled < size; piece++) {
        size_t part = min_u64(piece->span.length, size - filled);
        memcpy(scratch + filled, bytes_of(output, piece), part);
        filled += part;
    }
    return (struct text){scratch, size};
}

/* Where the run of spliceable pieces from `first` on ends; or `first`, if it is too short. */
static size_t end_of_splice(const struct output *output, size_t first)
{
    size_t end = first;
    size_t length = 0;
    for (; end < output->count && output->pieces[end].span.spliceable; end++)
        length += output->pieces[end].span.length;
    return length >= SPLICE_FROM ? end : first;
}

/* Of the unsent pieces before `end`. Returns their bytes. */
static size_t list_pieces(const struct output *output, size_t end, struct iovec *vector)
{
    size_t length = 0;
    for (size_t i = 0; i < end - output->first; i++) {
        const struct piece *piece = &output->pieces[output->first + i];
        vector[i] = (struct iovec){(void *)bytes_of(output, piece), piece->span.length};
        length += piece->span.length;
    }
    return length;
}

/* Sends the pieces from the first to `least_end`, and those after them that cannot be spliced. */
static ssize_t send_copying(const struct output *output, int fd, bool can_splice, size_t least_end,
                            size_t *offered)
{
    size_t end = can_splice ? least_end : output->count;
    while (end < output->count && end_of_splice(output, end) == end)
        end++;
    struct iovec vector[OUTPUT_PIECES];
    size_t count = end - output->first;
    *offered = list_pieces(output, end, vector);
    int flags = MSG_NOSIGNAL | (*offered < output->unsent ? MSG_MORE : 0);
    if (count == 1)
        return send(fd, vector[0].iov_base, vector[0].iov_len, flags);
    return sendmsg(fd, &(struct msghdr){.msg_iov = vector, .msg_iovlen = count}, flags);
}

static ssize_t send_next(const struct output *output, int fd, struct splicer *splicer,
                         size_t *offered)
{
    size_t end = end_of_splice(output, output->first);
    struct iovec vector[OUTPUT_PIECES];
    list_pieces(output, end, vector);
    *offered = end > output->first ? splicer_load(splicer, vector, end - output->first) : 0;
    if (*offered > 0)
        return splicer_send(splicer, fd, *offered, *offered < output->unsent);
    return send_copying(output, fd, !splicer->is_forbidden, max_u64(end, output->first + 1),
                        offered);
}

enum output_result output_write(struct output *output, int fd, struct splicer *splicer,
                                uint64_t *sent)
{
    if (output->failed)
        return OUTPUT_FAILED;
    while (output->unsent > 0) {
        size_t offered;
        ssize_t length = send_next(output, fd, splicer, &offered);
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            return OUTPUT_BLOCKED;
        if (length <= 0)
            return OUTPUT_FAILED;
        *sent += (size_t)length;
        output_consume(output, (size_t)length);
        if ((size_t)length < offered)
            return OUTPUT_BLOCKED;
    }
    return OUTPUT_DONE;
}
