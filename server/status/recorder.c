#include "server/status/recorder.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/json_build.h"
#include "base/macros.h"
#include "base/ticker.h"
#include "server/status/hottest.h"

#define SECOND_NS ((uint64_t)1000000000)
/* No round number, so that work with a round period is not always met in the same phase. */
#define LOOK_EVERY_NS 97000000
#define READINGS (RECORDED_SECONDS + 1)

struct recorder {
    struct ticker ticker;
    uint64_t started_ns;
    pthread_mutex_t lock; /* Guards the rest. */
    struct reading current;
    uint64_t count; /* Of readings ever kept. */
    struct reading readings[READINGS];
};

/* 0 is the newest. */
static const struct reading *reading_ago(const struct recorder *recorder, uint64_t seconds)
{
    return &recorder->readings[(recorder->count - 1 - seconds) % READINGS];
}

static uint64_t seconds_remembered(const struct recorder *recorder)
{
    return min_u64(recorder->count - 1, RECORDED_SECONDS);
}

static void keep_reading(struct recorder *recorder)
{
    reading_refresh(&recorder->current);
    recorder->readings[recorder->count++ % READINGS] = recorder->current;
}

/* A process that was frozen repeats its reading, so that each place in the ring stays a second. */
static void tick(struct recorder *recorder)
{
    uint64_t due = recorder_uptime_seconds(recorder) + 1;
    pthread_mutex_lock(&recorder->lock);
    reading_look(&recorder->current);
    uint64_t seconds = due - recorder->count;
    recorder->count += seconds - min_u64(seconds, READINGS);
    while (recorder->count < due)
        keep_reading(recorder);
    pthread_mutex_unlock(&recorder->lock);
    if (seconds > 0)
        hottest_age(seconds);
}

static void *record(void *argument)
{
    struct recorder *recorder = argument;
    while (ticker_sleep(&recorder->ticker, LOOK_EVERY_NS))
        tick(recorder);
    return NULL;
}

struct recorder *recorder_open(struct error *err)
{
    struct recorder *recorder = malloc(sizeof *recorder);
    if (!recorder) {
        error_no_memory(err);
        return NULL;
    }
    /* Touched now, so that the process does not seem to grow for minutes. */
    explicit_bzero(recorder, sizeof *recorder);
    pthread_mutex_init(&recorder->lock, NULL);
    recorder->started_ns = clock_ns();
    keep_reading(recorder);
    if (ticker_start(&recorder->ticker, "recorder", record, recorder, err))
        return recorder;
    recorder_close(recorder);
    return NULL;
}

void recorder_close(struct recorder *recorder)
{
    if (!recorder)
        return;
    ticker_stop(&recorder->ticker);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder);
}

uint64_t recorder_uptime_seconds(const struct recorder *recorder)
{
    return (clock_ns() - recorder->started_ns) / SECOND_NS;
}

void recorder_recent(struct recorder *recorder, unsigned seconds, struct activity *out)
{
    pthread_mutex_lock(&recorder->lock);
    reading_refresh(&recorder->current);
    activity_between(reading_ago(recorder, min_u64(seconds, seconds_remembered(recorder))),
                     &recorder->current, out);
    pthread_mutex_unlock(&recorder->lock);
}

json_t *recorder_history(struct recorder *recorder, unsigned step, unsigned count)
{
    json_t *points = json_array();
    pthread_mutex_lock(&recorder->lock);
    uint64_t end = min_u64((uint64_t)step * count, seconds_remembered(recorder));
    for (uint64_t ago = 0; ago < end; ago += step) {
        struct activity activity;
        activity_between(reading_ago(recorder, min_u64(ago + step, end)),
                         reading_ago(recorder, ago), &activity);
        json_push(&points, activity_encode(&activity, true));
    }
    pthread_mutex_unlock(&recorder->lock);
    return points;
}
