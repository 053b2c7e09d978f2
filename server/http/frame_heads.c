#include "server/http/frame_heads.h"

#include <pthread.h>
#include <string.h>

#define STREAMS 4096

/* Clients' streams have odd numbers. The type and the flags are 0. */
static uint8_t heads[STREAMS][FRAME_HEADER_SIZE];

static void write_heads(void)
{
    for (size_t i = 0; i < STREAMS; i++) {
        size_t stream = 2 * i + 1;
        heads[i][1] = DEFAULT_FRAME >> 8;
        heads[i][7] = (uint8_t)(stream >> 8);
        heads[i][8] = (uint8_t)stream;
    }
}

const uint8_t *frame_head_find(const uint8_t header[static FRAME_HEADER_SIZE])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, write_heads);
    const uint8_t *head = heads[(header[7] << 8 | header[8]) / 2 % STREAMS];
    return memcmp(head, header, FRAME_HEADER_SIZE) == 0 ? head : NULL;
}
