/* What a fuzz target is, and what it may use. An input's first byte chooses one of the target's
 * parsers, which gets the rest. For one thread. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include <jansson.h>

#include "base/codec.h"
#include "base/error.h"
#include "tests/faults/allocations.h"

#define FUZZ_PARSERS_MAX 8

/* Returns whether the input was accepted, having observed all of the result. The input is a copy,
 * in which it may mend checksums. Any allocation may fail. */
typedef bool fuzz_parser(struct text input);

struct fuzz_target {
    const char *name;
    fuzz_parser *parsers[FUZZ_PARSERS_MAX];
    void (*sow)(void); /* Calls the two below. */
    const char *words; /* For the fuzzer's dictionary, between spaces. */
};

/* An input that the parser must accept, and one that it must refuse. */
void seed(fuzz_parser *parser, struct text input);
void seed_refused(fuzz_parser *parser, struct text input);
/* As seed(), and frees the buffer. */
void seed_buffer(fuzz_parser *parser, struct buffer *input);

#define FUZZ_TARGETS(X) \
    X(ranges)           \
    X(http1)            \
    X(safetensors) X(gguf) X(npy) X(records) X(peer) X(settings) X(pack) X(tables) X(services)
#define DECLARE(name) extern const struct fuzz_target name##_target;
FUZZ_TARGETS(DECLARE)
#undef DECLARE

/* For parsers. */

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* What is observed must be the same in every run that accepts the input. */
void observe(struct text bytes);
void observe_number(uint64_t number);
void observe_json(const json_t *value);
/* Requires a kind and a message, and returns false. */
bool refused(const struct error *err);
/* Whether this run has a failing allocation. A step that cannot otherwise fail then may. */
bool memory_is_short(void);

/* Takes the next line off *input, or "" if none is left. */
struct text take_line(struct text *input);
void require_within(struct text part, struct text whole);
/* Writes over the last eight bytes the checksum of those before them. */
void mend_checksum(struct text bytes);
/* The path of a file with these contents, until the next call. */
const char *as_file(struct text contents);
/* Has only settings and a cache, with the origin "m", which is never read. Call it while sowing
 * first, when memory cannot run out. */
struct node *fuzz_node(void);
/* Of the origin "m". The caller releases it. */
struct object *fuzz_object(const char *path, uint64_t size);

/* For the fuzzer and the replay. */

struct outcome {
    bool is_accepted;
    uint64_t digest, allocations;
};

/* Passes each seed, with its first byte, to `take`. Call it before running the target. */
void fuzz_sow(const struct fuzz_target *target, void (*take)(struct text input, bool is_good));
struct outcome fuzz_run(const struct fuzz_target *target, struct text input);
/* Requires a refusal, or the same outcome as without the fault. */
void fuzz_run_short(const struct fuzz_target *target, struct text input, struct outcome usual,
                    struct allocation_fault fault);
/* The message of the last refusal. */
const char *fuzz_refusal(void);

#endif
