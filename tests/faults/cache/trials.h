/* Runs a scenario again and again, with each of its allocations and disk calls failing in turn.
 * For the main thread, in a folder of the test's own, whose parent is its own too. */
#ifndef TESTS_FAULTS_CACHE_TRIALS_H
#define TESTS_FAULTS_CACHE_TRIALS_H

#include "base/error.h"

/* The steps of one trial, in order. */
struct scenario {
    const char *name;
    void (*prepare)(void);
    /* Runs under the fault, and then again without it, when all of it must succeed. */
    void (*act)(void);
    /* Between the two. It checks what was promised under the fault. */
    void (*recover)(void);
    void (*end)(void); /* No memory of the budget and no descriptor may be left after it. */
    bool has_disk_calls;
    unsigned stride; /* Unless a run is thorough, only every so many calls are made to fail. */
};

/* Call it before any thread starts. */
void trials_set_up(void);
/* Prints each complaint with its trial, and returns their number. A hang ends the process. */
unsigned trials_run(const struct scenario *scenario, bool is_thorough);

/* Both return their first argument. The second lets a step fail under a fault, with an error that
 * blames neither the caller nor the data. */
bool trial_expect(bool holds, const char *format, ...) PRINTF_LIKE(2, 3);
bool trial_step(bool ok, const char *step, const struct error *err);

bool trial_is_faulty(void);
/* Whether this trial's fault is one that can cost stored bytes. */
bool trial_breaks_disk(void);
/* How often a call of this kind, such as "sync", has failed in this trial. */
unsigned trial_failed_calls(const char *call);

#endif
