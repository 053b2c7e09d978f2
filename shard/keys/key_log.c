#include "shard/keys/key_log.h"

#include "shard/keys/layout.h"

#define LENGTH_SIZE 2
#define PLACE_SIZE 6
#define HEAD_SIZE (LENGTH_SIZE + PLACE_SIZE)

bool key_log_append(struct key_log *log, struct text key, uint64_t place, struct error *err)
{
    uint8_t *room = spool_extend(log->spool, HEAD_SIZE + key.length, err);
    if (!room)
        return false;
    field_put(room, LENGTH_SIZE, key.length);
    field_put(room + LENGTH_SIZE, PLACE_SIZE, place);
    memcpy(room + HEAD_SIZE, key.data, key.length);
    size_t size = entry_size(key.length);
    log->count++;
    log->text_size += key.length;
    log->digest = checksum(key.data, key.length, log->digest);
    log->entry_bytes += size;
    log->entry_squares += size * size;
    return true;
}

bool key_log_read(const struct key_log *log, struct spool_reader *reader, struct error *err)
{
    *reader = (struct spool_reader){
        .spool = log->spool, .end = spool_position(log->spool), .capacity = SPOOL_BUFFER};
    return spool_flush(log->spool, err);
}

bool key_log_next(struct spool_reader *reader, struct text *key, uint64_t *place, struct error *err)
{
    const uint8_t *head = spool_take(reader, HEAD_SIZE, err);
    if (!head)
        return false;
    key->length = field_get(head, LENGTH_SIZE);
    *place = field_get(head + LENGTH_SIZE, PLACE_SIZE);
    return (key->data = (const char *)spool_take(reader, key->length, err)) != NULL;
}

bool key_log_rewind(struct key_log *log, struct error *err)
{
    *log = (struct key_log){.spool = log->spool};
    return spool_seek(log->spool, 0, err);
}
