/* libFuzzer's entry points, for the target that FUZZ_TARGET names. With FUZZ_WRITE_SEEDS=FOLDER it
 * only writes that target's dictionary and seeds there. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct fuzz_target *target;
static const char *seed_folder;

static void write_seed(struct text input, bool is_good)
{
    (void)is_good;
    if (!seed_folder)
        return;
    char name[64];
    snprintf(name, sizeof name, "corpus/seed-%016" PRIx64, checksum(input.data, input.length, 0));
    FILE *file = fopen(name, "wb");
    REQUIRE(file && fwrite(input.data, 1, input.length, file) == input.length && fclose(file) == 0);
}

static void write_words(void)
{
    FILE *file = fopen("words", "w");
    REQUIRE(file);
    for (struct text rest = text_of(target->words), word; text_split(&rest, ' ', &word);) {
        fputc('"', file);
        for (size_t i = 0; i < word.length; i++)
            fprintf(file, "\\x%02x", (uint8_t)word.data[i]);
        fputs("\"\n", file);
    }
    REQUIRE(fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
#define ADDRESS(name) &name##_target,
    const struct fuzz_target *targets[] = {FUZZ_TARGETS(ADDRESS)};
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (text_equals(text_of(getenv("FUZZ_TARGET")), text_of(targets[i]->name)))
            target = targets[i];
    if (!target) {
#define NAME(name) " " #name
        fputs("Set FUZZ_TARGET to one of:" FUZZ_TARGETS(NAME) "\n", stderr);
        exit(2);
    }
    seed_folder = getenv("FUZZ_WRITE_SEEDS");
    REQUIRE(!seed_folder || chdir(seed_folder) == 0);
    fuzz_sow(target, write_seed);
    if (seed_folder) {
        write_words();
        exit(0);
    }
    return 0;
}

/* One input in four runs again with a failing allocation. The input chooses it, so that a finding
 * can be repeated. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text input = {(const char *)data, size};
    struct outcome usual = fuzz_run(target, input);
    uint64_t dice = checksum(data, size, 0);
    if (usual.allocations > 0 && dice % 4 == 0)
        fuzz_run_short(target, input, usual,
                       (struct allocation_fault){.after = dice / 8 % usual.allocations,
                                                 .persists = dice / 4 % 2});
    return 0;
}
