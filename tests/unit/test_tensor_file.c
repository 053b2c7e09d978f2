#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "shard/format/json.h"
#include "shard/format/tensor_file.h"

#define U8(name, length, start, stop)                                                            \
    "\"" name "\":{\"dtype\":\"U8\",\"shape\":[" #length "],\"data_offsets\":[" #start "," #stop \
    "]}"

static void put_number(struct buffer *file, uint64_t value, size_t length)
{
    for (size_t i = 0; i < length; i++)
        buffer_append(file, &(uint8_t){(uint8_t)(value >> (8 * i))}, 1);
}

static void put_string(struct buffer *file, const char *string)
{
    put_number(file, strlen(string), 8);
    buffer_append_text(file, text_of(string));
}

static void put_zeros(struct buffer *file, size_t length)
{
    memset(buffer_extend(file, length), 0, length);
}

static struct buffer safetensors(const char *json, size_t data_length)
{
    struct buffer file = {0};
    put_string(&file, json);
    put_zeros(&file, data_length);
    return file;
}

static struct buffer plain(const char *text)
{
    struct buffer file = {0};
    buffer_append_text(&file, text_of(text));
    return file;
}

static struct buffer npy(const char *dict, size_t data_length)
{
    struct buffer file = {0};
    buffer_append_text(&file, TEXT("\x93NUMPY\1\0"));
    put_number(&file, strlen(dict), 2);
    buffer_append_text(&file, text_of(dict));
    put_zeros(&file, data_length);
    return file;
}

struct gguf_recipe {
    uint64_t words, alignment, part, parts;
    uint64_t inner, type, offset;
    const char *name;
};

static const struct gguf_recipe good_gguf = {
    .words = 2, .alignment = 64, .inner = 32, .type = 8, .name = "t"};

static void put_u32_pair(struct buffer *file, const char *key, uint64_t value)
{
    put_string(file, key);
    put_number(file, 4, 4);
    put_number(file, value, 4);
}

/* One tensor of two rows. */
static struct buffer gguf(struct gguf_recipe recipe)
{
    struct buffer file = plain("GGUF");
    put_number(&file, 3, 4);
    put_number(&file, 1, 8);
    put_number(&file, 4, 8);
    put_string(&file, "words");
    put_number(&file, 9, 4);
    put_number(&file, 8, 4);
    put_number(&file, recipe.words, 8);
    for (size_t i = 0; i < recipe.words; i++)
        put_string(&file, "w\"");
    put_u32_pair(&file, "general.alignment", recipe.alignment);
    put_u32_pair(&file, "split.no", recipe.part);
    put_u32_pair(&file, "split.count", recipe.parts);
    put_string(&file, recipe.name);
    put_number(&file, 2, 4);
    put_number(&file, recipe.inner, 8);
    put_number(&file, 2, 8);
    put_number(&file, recipe.type, 4);
    put_number(&file, recipe.offset, 8);
    put_zeros(&file, round_up(file.length, 64) - file.length + 68);
    return file;
}

/* Hands over exactly the bytes asked for, so that a sanitizer sees any read beyond them. */
static struct tensor_file *try_parse(const char *path, struct text file, struct error *err)
{
    struct tensor_file *parsed = NULL;
    for (uint64_t have = 0, needed = 0;; have = needed) {
        char *start = malloc(max_u64(have, 1));
        memcpy(start, file.data, have);
        enum parse_result result = tensor_file_parse(text_of(path), (struct text){start, have},
                                                     file.length, &parsed, &needed, err);
        free(start);
        if (result != PARSE_MORE)
            return parsed;
        assert_in_range(needed, have + 1, file.length);
    }
}

static struct tensor_file *parse(const char *path, struct buffer file)
{
    struct error err;
    struct tensor_file *parsed = try_parse(path, buffer_text(&file), &err);
    buffer_free(&file);
    if (!parsed)
        fail_msg("%s", err.message);
    return parsed;
}

static void expect_cause(const struct error *err, const char *cause)
{
    assert_int_equal(err->kind, ERROR_DAMAGED);
    if (!strstr(err->message, cause))
        fail_msg("'%s' lacks '%s'", err->message, cause);
}

static void expect_damage(const char *path, struct buffer file, const char *cause)
{
    struct error err;
    assert_null(try_parse(path, buffer_text(&file), &err));
    buffer_free(&file);
    expect_cause(&err, cause);
}

static const char good_safetensors[] =
    " {\"b\\u00e9\\ud83d\\ude00\\n\":{\"x\":[{},-1.5e3,null],\"shape\":[],\"dtype\":\"F32\","
    "\"data_offsets\":[2,6]},\"__metadata__\":{\"k\":\"v\"}," U8("a", 2, 0, 2) "," U8("", 0, 2,
                                                                                      2) "}  ";

static void safetensors_are_listed_by_offset(void **state)
{
    (void)state;
    struct tensor_file *file = parse("m.SafeTensors", safetensors(good_safetensors, 6));
    assert_int_equal(file->count, 3);
    assert_string_equal(file->metadata.data, "{\"k\":\"v\"}");
    assert_ptr_equal(tensor_file_find(file, TEXT("a")), &file->tensors[0]);
    assert_ptr_equal(tensor_file_find(file, TEXT("")), &file->tensors[1]);
    assert_ptr_equal(tensor_file_find(file, TEXT("b\xc3\xa9\xf0\x9f\x98\x80\n")),
                     &file->tensors[2]);
    assert_null(tensor_file_find(file, TEXT("b")));
    assert_int_equal(file->tensors[2].offset, 8 + strlen(good_safetensors) + 2);
    assert_int_equal(file->tensors[2].rank, 0);
    tensor_file_free(file);
}

static void damaged_safetensors_name_the_cause(void **state)
{
    (void)state;
    /* clang-format off */
    static const struct { const char *json; size_t data; const char *cause; } cases[] = {
        {"", 0, "expected an object"},
        {"{" U8("a", 2, 0, 2) "} x", 2, "nothing more"},
        {"{" U8("a", 2, 0, 2) ",}", 2, "expected a string"},
        {"{" U8("a", 2, 0, 2) "}", 1, "cut short"},
        {"{" U8("a", 2, 0, 2) "}", 3, "too long"},
        {"{" U8("a", 2, 1, 3) "}", 3, "a gap"},
        {"{" U8("a", 2, 0, 2) "," U8("b", 2, 1, 3) "}", 3, "an overlap"},
        {"{" U8("a", 2, 0, 2) "," U8("\\u0061", 2, 2, 4) "}", 4, "'a' appears twice"},
        {"{" U8("a", 3, 0, 2) "}", 2, "take 3 bytes"},
        {"{" U8("a", 2, 2, 0) "}", 2, "data_offsets are [2, 0]"},
        {"{" U8("a", -2, 0, 2) "}", 2, "whole number"},
        {"{" U8("a", 2.0, 0, 2) "}", 2, "whole number"},
        {"{" U8("a", 18446744073709551616, 0, 0) "}", 0, "whole number"},
        {"{" U8("\xff", 2, 0, 2) "}", 2, "UTF-8"},
        {"{" U8("\\ud83d", 2, 0, 2) "}", 2, "valid escape"},
        {"{" U8("a\\u0000", 2, 0, 2) "}", 2, "NUL"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[0,4294967296,4294967296],"
         "\"data_offsets\":[0,0]}}", 0, "too many elements"},
        {"{\"a\":{\"dtype\":\"F4\",\"shape\":[3],\"data_offsets\":[0,2]}}", 2, "whole bytes"},
        {"{\"a\":{\"dtype\":\"Q8_0\"}}", 0, "unknown dtype 'Q8_0'"},
        {"{\"a\":{\"dtype\":\"U8\",\"dtype\":\"I8\"}}", 0, "dtype appears twice"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[]}}", 0, "two data_offsets"},
        {"{\"a\":{\"shape\":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}}", 0, "more than 16"},
        {"{\"a\":{\"x\":[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", 0, "less nesting"},
        {"{\"__metadata__\":{\"a\":1}}", 0, "strings to strings"},
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_damage("m.safetensors", safetensors(cases[i].json, cases[i].data), cases[i].cause);
    expect_damage("m.safetensors", plain(""), "has only 0");
}

static void a_huge_header_is_refused_unread(void **state)
{
    (void)state;
    struct buffer start = {0};
    struct tensor_file *file;
    uint64_t needed;
    struct error err;
    put_number(&start, TENSOR_HEADER_MAX + 1, 8);
    assert_int_equal(
        tensor_file_parse(TEXT("m.safetensors"), buffer_text(&start), TIB, &file, &needed, &err),
        PARSE_FAILED);
    expect_cause(&err, "over the limit");
    buffer_free(&start);
}

static void many_tensors_are_found_in_little_memory(void **state)
{
    (void)state;
    const size_t count = 200000;
    struct buffer json = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&json,
                      "%c\"layer.%zu\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[%zu,%zu]}",
                      i ? ',' : '{', i, i, i + 1);
    buffer_printf(&json, "}");
    struct tensor_file *file = parse("m.safetensors", safetensors(json.data, count));
    for (size_t i = 0; i < count; i++)
        assert_ptr_equal(tensor_file_find(file, file->tensors[i].name), &file->tensors[i]);
    assert_in_range(file->memory, count * sizeof(struct tensor), count * 100);
    tensor_file_free(file);
    buffer_free(&json);
}

static const char good_index[] = "\xef\xbb\xbf{\"metadata\":{\"total_size\":4},\"weight_map\":"
                                 "{\"a\":\"z/2.safetensors\",\"b\":\"./1.safetensors\"}}";

static void the_index_decides(void **state)
{
    (void)state;
    struct tensor_file *index = parse("d/m.safetensors.index.json", plain(good_index));
    struct tensor_file *both =
        parse("1.safetensors", safetensors("{" U8("a", 1, 0, 1) "," U8("b", 2, 1, 3) "}", 3));
    struct tensor_file *one = parse("2.safetensors", safetensors("{" U8("a", 5, 0, 5) "}", 5));
    struct error err;
    struct tensor_file *model =
        tensor_file_join(index, (const struct tensor_file *[]){both, one}, &err);
    assert_int_equal(model->count, 2);
    assert_string_equal(model->metadata.data, "{\"total_size\":4}");
    const struct tensor *a = tensor_file_find(model, TEXT("a"));
    assert_int_equal(a->size, 5);
    struct buffer path = {0};
    tensor_file_shard_path(model, TEXT("d/m.safetensors.index.json"), a->shard, &path);
    assert_string_equal(path.data, "d/z/2.safetensors");
    assert_null(tensor_file_join(index, (const struct tensor_file *[]){one, one}, &err));
    expect_cause(&err, "'b' in 1.safetensors, which lacks it");
    buffer_free(&path);
    tensor_file_free(model);
    tensor_file_free(one);
    tensor_file_free(both);
    tensor_file_free(index);
}

static void shard_names_stay_in_the_folder(void **state)
{
    (void)state;
    static const char *const names[] = {"../a.safetensors",
                                        "/a.safetensors",
                                        "b/../../a.safetensors",
                                        "b//a.safetensors",
                                        "..\\\\a.safetensors",
                                        "a\\u0000.safetensors",
                                        "http://h/a.safetensors",
                                        "",
                                        "a.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct buffer index = {0};
        buffer_printf(&index, "{\"weight_map\":{\"a\":\"%s\"}}", names[i]);
        expect_damage("i.json", index, "is not a");
    }
    expect_damage("config.json", plain("{\"n_layer\":12}"), "no weight_map");
}

static const char good_npy[] = "{\"shape\": (2L, 3), 'fortran_order': False, 'descr': '<f2'}\n";

static void npy_headers(void **state)
{
    (void)state;
    struct tensor_file *file = parse("d/table.npy", npy(good_npy, 12));
    assert_string_equal(file->tensors[0].name.data, "table");
    assert_string_equal(file->tensors[0].dtype->name, "F16");
    assert_int_equal(file->tensors[0].offset, 10 + strlen(good_npy));
    assert_int_equal(file->tensors[0].shape[1], 3);
    tensor_file_free(file);
    expect_damage("a.npy", npy(good_npy, 11), "cut short");
    expect_damage("a.npy", npy("{'descr': '<f2', 'shape': (2,)}", 4), "not a dict of");
    expect_damage("a.npy", plain("0.5, 0.25, 0.125\n"), "start as a .npy file");
}

static void gguf_headers(void **state)
{
    (void)state;
    struct tensor_file *file = parse("m.gguf", gguf(good_gguf));
    assert_string_equal(file->metadata.data,
                        "{\"words\":[\"w\\\"\",\"w\\\"\"],"
                        "\"general.alignment\":64,\"split.no\":0,\"split.count\":0}");
    assert_int_equal(file->tensors[0].shape[0], 2);
    assert_int_equal(file->tensors[0].size, 68);
    assert_int_equal(file->tensors[0].offset, 256);
    tensor_file_free(file);

    struct gguf_recipe recipe = good_gguf;
    recipe.words = 150000;
    file = parse("m.gguf", gguf(recipe));
    assert_non_null(strstr(file->metadata.data, "{\"array_length\":150000}"));
    tensor_file_free(file);
}

#define EXPECT_GGUF_DAMAGE(field, value, cause)       \
    do {                                              \
        struct gguf_recipe recipe = good_gguf;        \
        recipe.field = (value);                       \
        expect_damage("m.gguf", gguf(recipe), cause); \
    } while (0)

static void damaged_gguf_names_the_cause(void **state)
{
    (void)state;
    EXPECT_GGUF_DAMAGE(alignment, 0, "power of two");
    EXPECT_GGUF_DAMAGE(alignment, 48, "power of two");
    EXPECT_GGUF_DAMAGE(inner, 16, "whole Q8_0 blocks");
    EXPECT_GGUF_DAMAGE(inner, 64, "cut short");
    EXPECT_GGUF_DAMAGE(offset, UINT64_MAX - 63, "cut short");
    EXPECT_GGUF_DAMAGE(type, 4, "unknown ggml type 4");
    EXPECT_GGUF_DAMAGE(parts, 2, "-00001-of-00002.gguf");
    EXPECT_GGUF_DAMAGE(name, "\xc3", "UTF-8");
}

static void split_gguf_parts_must_agree(void **state)
{
    (void)state;
    struct gguf_recipe recipe = good_gguf;
    recipe.parts = 2;
    struct tensor_file *head = parse("d/m-00001-of-00002.gguf", gguf(recipe));
    recipe.part = 1;
    struct tensor_file *twin = parse("d/m-00002-of-00002.gguf", gguf(recipe));
    assert_string_equal(head->shards[1].data, "m-00002-of-00002.gguf");
    assert_int_equal(twin->shard_count, 0);
    struct error err;
    assert_null(tensor_file_join(head, (const struct tensor_file *[]){head, head}, &err));
    expect_cause(&err, "part 1 of 2");
    assert_null(tensor_file_join(head, (const struct tensor_file *[]){head, twin}, &err));
    expect_cause(&err, "appears twice");
    tensor_file_free(head);
    tensor_file_free(twin);
}

/* Whatever is accepted must lie within the file and have valid JSON for metadata. */
static void check_sound_or_damaged(const char *path, struct text bytes)
{
    struct error err;
    struct tensor_file *file = try_parse(path, bytes, &err);
    if (!file) {
        assert_int_equal(err.kind, ERROR_DAMAGED);
        return;
    }
    for (size_t i = 0; i < file->count; i++) {
        assert_in_range(file->tensors[i].offset, 0, bytes.length);
        assert_in_range(file->tensors[i].size, 0, bytes.length - file->tensors[i].offset);
    }
    struct json_scan scan;
    json_scan_open(&scan, file->metadata, ERROR_DAMAGED, &err);
    json_scan_skip(&scan, TENSOR_NESTING_MAX + 2);
    assert_true(json_scan_close(&scan));
    tensor_file_free(file);
}

static void every_cut_and_changed_byte_is_survived(void **state)
{
    (void)state;
    const char *paths[] = {"m.safetensors", "i.json", "a.npy", "m.gguf"};
    struct buffer files[] = {safetensors(good_safetensors, 6), plain(good_index), npy(good_npy, 12),
                             gguf(good_gguf)};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        for (size_t at = 0; at < files[i].length; at++) {
            check_sound_or_damaged(paths[i], (struct text){files[i].data, at});
            for (int step = 0; step < 256; step++) {
                files[i].data[at] = (char)((uint8_t)files[i].data[at] + 1);
                check_sound_or_damaged(paths[i], buffer_text(&files[i]));
            }
        }
        buffer_free(&files[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(safetensors_are_listed_by_offset),
        cmocka_unit_test(damaged_safetensors_name_the_cause),
        cmocka_unit_test(a_huge_header_is_refused_unread),
        cmocka_unit_test(many_tensors_are_found_in_little_memory),
        cmocka_unit_test(the_index_decides),
        cmocka_unit_test(shard_names_stay_in_the_folder),
        cmocka_unit_test(npy_headers),
        cmocka_unit_test(gguf_headers),
        cmocka_unit_test(damaged_gguf_names_the_cause),
        cmocka_unit_test(split_gguf_parts_must_agree),
        cmocka_unit_test(every_cut_and_changed_byte_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
