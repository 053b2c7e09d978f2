/* The inputs of `nearshard pack`. However the bytes are split, the same rows must come out. */
#include "base/checksum.h"
#include "shard/import/import.h"
#include "tests/fuzz/target.h"

struct rows {
    uint64_t width, digest;
};

static bool take(void *context, const struct pack_batch *batch, struct error *err)
{
    (void)err;
    struct rows *rows = context;
    REQUIRE(batch->width > 0 && (rows->width == 0 || rows->width == batch->width));
    rows->width = batch->width;
    size_t size = batch->width * batch->dtype->block_bytes;
    for (size_t i = 0; i < batch->count; i++) {
        rows->digest = checksum(batch->keys[i].data, batch->keys[i].length, rows->digest);
        rows->digest = checksum((const char *)batch->vectors + i * size, size, rows->digest);
    }
    return true;
}

static bool trickle(void *context, void *into, size_t capacity, size_t *count, struct error *err)
{
    (void)err;
    struct text *rest = context;
    *count = min_u64(min_u64(capacity, 61), rest->length);
    memcpy(into, rest->data, *count);
    *rest = (struct text){rest->data + *count, rest->length - *count};
    return true;
}

/* A letter for each option. */
static struct import_options options_of(struct text letters)
{
    struct import_options options = {.take = take};
    for (size_t i = 0; i < letters.length; i++) {
        char letter = letters.data[i];
        if (letter >= '1' && letter <= '0' + IMPORT_NPY)
            options.format = (enum import_format)(letter - '0');
        if (letter == 'H' || letter == 'h')
            options.header = letter == 'H' ? HEADER_YES : HEADER_NO;
        if (letter == 'k' || letter == 'K')
            options.key_column = letter == 'k' ? "2" : "id";
        if (letter == ';' || letter == '|')
            options.delimiter = letter;
        if (letter == ',')
            options.decimal = letter;
        if (letter == 'v')
            options.vector_columns = "2:3";
        if (letter == 'e')
            options.encoding = "CP1252";
        if (letter == 'b')
            options.dtype = dtype_by_name(TEXT("BF16"));
        options.skip += letter == 's';
        options.width += letter == 'w';
        options.no_quotes |= letter == 'q';
        options.keep_spaces |= letter == 'p';
        options.keys_header |= letter == 'l';
    }
    return options;
}

static bool import(struct text input, struct import_options options)
{
    struct rows whole = {0}, split = {0};
    struct error err = {0};
    options.context = &whole;
    bool ok = import_rows(&(struct import_source){.bytes = input}, &options, &err) || refused(&err);
    observe_number(whole.digest);
    if (!memory_is_short()) {
        options.context = &split;
        REQUIRE(ok == import_rows(&(struct import_source){.read = trickle, .context = &input},
                                  &options, &err));
        REQUIRE(!ok || whole.digest == split.digest);
    }
    return ok;
}

/* A line of options, and the file. */
static bool parse_table(struct text input)
{
    struct import_options options = options_of(take_line(&input));
    return import(input, options);
}

/* A line of options, and the keys of two vectors. */
static bool parse_keys(struct text input)
{
    struct text letters = take_line(&input);
    struct import_options options = options_of(letters);
    struct import_source keys = {.name = memchr(letters.data, 'c', letters.length) ? "k.csv" : "k",
                                 .bytes = input};
    options.keys = &keys;
    return import(
        TEXT("\x93NUMPY\1\0\x36\0{'descr':'<f2','fortran_order':False,'shape':(2,1)}  \nabcd"),
        options);
}

static void sow(void)
{
    seed(parse_table, TEXT("\nid,x,y\r\n\"a,\"\"b\",1.5,-2e-3\r\nc,3,4\r\n"));
    seed(parse_table, TEXT("\n\xef\xbb\xbfsep=;\nid;x;y\na;1,5;2,25\nb;3,5;4\n"));
    seed(parse_table, TEXT("\nid\tvector\na\t[1, 2]\nb\t[3, 4]\n"));
    seed(parse_table, TEXT("b\n{\"id\": \"a\\u00e9\", \"vector\": [1, 2.5]}\n{\"id\": 7, "
                           "\"vector\": [0, 1e9]}\n"));
    seed(parse_table, TEXT("\n2 3\nthe 0.1 0.2 0.3\nof 1 2 3\n"));
    seed(parse_table, TEXT("5\nthe 0.1 0.2\n, 1 2\n"));
    seed(parse_table, TEXT("1h\n\xff\xfe"
                           "a\0,\0"
                           "1\0\n\0"));
    /* Without the memory to try commas, this was taken for GloVe. */
    seed_refused(parse_table, TEXT("b\n2\xb3 3\nthe1.234,5 0\xaa.g1\xca"
                                   "0.\xff"
                                   "2 0."));
    seed(parse_keys, TEXT("\na\n\nb\n"));
    seed(parse_keys, TEXT("clK\nn,id\n1,a\n2,\"b\"\n"));
    seed(parse_keys, TEXT("\n\x93NUMPY\1\0\x36\0{'descr':'<i2','fortran_order':False,'shape':(2,)} "
                          "  \n\1\0\2\0"));
}

const struct fuzz_target pack_target = {
    "pack",
    {parse_table, parse_keys},
    sow,
    "sep= \"key\": \"embedding\": nan -inf 1e400 0x1p3 \xe2\x88\x92 \xc2\xa0 \xef\xbb\xbf \xfe\xff "
    "\r\n \"\" # 1.234,5"};
