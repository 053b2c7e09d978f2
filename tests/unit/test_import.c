/* Reads inputs from memory, and compares the rows or the message. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "shard/compute/compute.h"
#include "shard/import/import.h"
#include "shard/import/number.h"

#define CLEAN "a=0.5,-1.25|007=2,0.001|"
#define KEYS(text) (&(const struct import_source){.bytes = {text, sizeof(text) - 1}})
#define CSV_KEYS(text) (&(const struct import_source){"k.CSV", .bytes = {text, sizeof(text) - 1}})

struct example {
    const char *input;
    const char *expected; /* The rows; or, for a failure, part of the message. */
    struct import_options options;
};

static const struct example readable[] = {
    {"a,0.5,-1.25\n007,2,1e-3\n", .expected = CLEAN},
    {"\xef\xbb\xbf"
     "a,0.5,-1.25\r\n\r\n  \r\n007,2,1E-03",
     .expected = CLEAN},
    {"a,.5,\xe2\x88\x92"
     "1.25\r007,+2.,0.001\r",
     .expected = CLEAN},
    {"a\t0.5\t-1.25\n007\t2\t0.001\n", .expected = CLEAN},
    {"a|0.5|-1.25\n007|2|0.001\n", .expected = CLEAN},
    {"a;0,5;-1,25\n007;2;0,001\n", .expected = CLEAN},
    {"a\t0,5\t-1,25\n007\t2\t0,001\n", .expected = CLEAN},
    {"a,\"0,5\",\"-1,25\"\n007,2,\"0,001\"\n", .expected = CLEAN},
    {"sep=;\n\"a\";\"0,5\";\"-1,25\";\n;;;\n\"007\";\"2\";\"1,0E-3\";\n", .expected = CLEAN},
    {" a , 0.5, -1.25 \n007, 2, 0.001\n", .expected = CLEAN},
    {"Item vectors,,\nRows,2\n\nsku,x,y\na,0.5,-1.25\n007,2,0.001\n,,\n", .expected = CLEAN},
    {"Item vectors 2024\na,0.5,-1.25\n007,2,0.001\n", .expected = CLEAN},
    {",0,1\na,0.5,-1.25\n007,2,0.001\n", .expected = CLEAN},
    {"id,0,1\na,0.5,-1.25\n\xef\xbb\xbfid,0,1\n007,2,0.001\n", .expected = CLEAN},
    {",id,0,1\n0,a,0.5,-1.25\n1,007,2,0.001\n", .expected = CLEAN},
    {",id,d0,d1\n0,a,0.5,-1.25\n1,007,2,0.001\n", .expected = CLEAN},
    {"0,1,id\n0.5,-1.25,a\n2,0.001,007\n", .expected = CLEAN},
    {"d10,d2,ID\n-1.25,0.5,a\n0.001,2,007\n", .expected = CLEAN},
    {"id,d0,d1,remark\na,0.5,-1.25,\"two\nlines\"\n007,2,0.001,\n", .expected = CLEAN},
    {"a,\"[0.5, -1.25]\"\n007,\"[2,0.001]\"\n", .expected = CLEAN},
    {"a,[0.5, -1.25]\n007,[2, 0.001]\n", .expected = CLEAN},
    {"a,\"{0.5,-1.25}\"\n007,\"{2,0.001}\"\n", .expected = CLEAN},
    {"a,\"[[ 0.5\n  -1.25]]\"\r\n007,[2.e+00 1.e-03]\n", .expected = CLEAN},
    {"a\t0.5 -1.25\n007\t2 0.001\n", .expected = CLEAN},
    {"a\t0.5,-1.25\n007\t2,0.001\n", .expected = CLEAN},
    {"a;\"[0,5; -1,25]\"\n007;\"[2; 0,001]\"\n", .expected = CLEAN},
    {"a;[0,5, -1,25]\n007;[2, 0,001]\n", CLEAN, {.decimal = ','}},
    {",text,item_id,embedding\n0,\"x, y\",a,\"[0.5,-1.25]\"\n1,z,007,\"[2,0.001]\"\n",
     .expected = CLEAN},
    {"9,a,0.5,-1.25,8\n9,007,2,0.001,8\n", CLEAN, {.key_column = "2", .vector_columns = "3:4"}},
    {"n,k,x,y\n9,a,0.5,-1.25\n9,007,2,0.001\n",
     CLEAN,
     {.key_column = "K", .vector_columns = "x:y"}},
    {"z,0,1\na,0.5,-1.25\n007,2,0.001\n", CLEAN, {.header = HEADER_YES}},
    {"z,9,9\na,0.5,-1.25\n007,2,0.001\n", CLEAN, {.skip = 1}},
    {"a 0.5 -1.25\n007  2 0.001 \n", .expected = CLEAN},
    {"2 2\r\na 0.5 -1.25 \r\n007 2 0.001 \r\n", .expected = CLEAN},
    {"word 0 1\na 0.5 -1.25\n007 2 0.001\n", .expected = CLEAN},
    {"\"x\" \"y\"\n\"a\" 0.5 -1.25\n\"007\" 2 0.001\n", CLEAN, {.delimiter = ' '}},
    {"{\"id\":\"a\",\"v\":[0.5,-1.25]}\n\n{\"v\": [2, 1e-3], \"id\": \"\\u0030\" }\n",
     .expected = "a=0.5,-1.25|0=2,0.001|"},
    {"{\"t\":\"x\",\"key\":18446744073709551615,\"tags\":[\"]\"],\"n\":[1],\"embedding\":[1,NaN]}",
     .expected = "18446744073709551615=1,nan|"},
    {"0.5\t-1.25\n2\t0.001\n",
     CLEAN,
     {.keys = KEYS("\xef\xbb\xbf"
                   "a\r\n\r\n007 \r\n")}},
    {"0.5 -1.25\n2 0.001\n",
     CLEAN,
     {.keys = CSV_KEYS("n,id\n0,\"a\"\n1,007\n"), .keys_header = true, .key_column = "id"}},
    {"[0.5, -1.25]\n[2, 0.001]\n", CLEAN, {.keys = KEYS("a\n007")}},
    /* Keys that look like something else. */
    {"a,1,2\nb,3,4\n", .expected = "a=1,2|b=3,4|"},
    {"7,1,2\n007,3,4\n-7,5,6\n", .expected = "7=1,2|007=3,4|-7=5,6|"},
    {"null,1,2\nnan,3,4\nid,5,6\n#x,7,8\n[CLS],9,0\n",
     .expected = "null=1,2|nan=3,4|id=5,6|#x=7,8|[CLS]=9,0|"},
    {"\"a,\"\"b\",1,2\n\" \",3,4\n5\",5,6\n\"x\ny\",7,8\n",
     .expected = "a,\"b=1,2| =3,4|5\"=5,6|x\ny=7,8|"},
    {"\" 1 2\n, 3 4\n{ 5 6\n. . . 7 8\n1,5 9 0\n\" 1 1\n",
     .expected = "\"=1,2|,=3,4|{=5,6|. . .=7,8|1,5=9,0|\"=1,1|"},
    {"route 66 1 2\nb 3 4\n", "route 66=1,2|b=3,4|", {.width = 2}},
    {"\"\t1\t2\n a\t3\t4\n", "\"=1,2| a=3,4|", {.no_quotes = true, .keep_spaces = true}},
    {"1.5,1,2\n2.5,3,4\n", "1.5=1,2|2.5=3,4|", {.key_column = "1"}},
    {"3,5\n", "1.0=3,5|", {.keys = KEYS("1.0\n"), .key_column = "1"}},
    {"2 1\n5 7\n6 8\n", "2=1|5=7|6=8|", {.format = IMPORT_GLOVE}},
    {"2 1\n5 7\n6 8\n", "5=7|6=8|", {.format = IMPORT_WORD2VEC}},
    {"a;0,5\n", "a=0.5|", {.delimiter = ';'}},
    {"a\t1,5\n", "a=1,5|", {.decimal = '.'}},
    {"a 0.5 -1.25\n\xef\xbb\xbf"
     "007 2 0.001\n",
     .expected = CLEAN},
    {"0.5,-1.25\n2,0.001\n",
     CLEAN,
     {.keys = KEYS("a\n\xef\xbb\xbf"
                   "007\n")}},
    {"0.5,-1.25\n2,0.001\n", CLEAN, {.keys = CSV_KEYS("a;\n007;\n")}},
    {"0.5,-1.25\n2,0.001\n", CLEAN, {.keys = CSV_KEYS("\"x\";a\n0,5;007\n"), .key_column = "2"}},
    {"0.5,-1.25\n2,0.001\n", CLEAN, {.keys = CSV_KEYS("a\tx, y\n007\tz\n"), .key_column = "1"}},
    {"total,1\nb,2\n", .expected = "total=1|b=2|"},
    {"id,10,2\na,-1.25,0.5\n007,0.001,2\n", CLEAN, {.header = HEADER_YES}},
    /* What is doubted can be insisted on. */
    {"1e+05,1\n'a',2\n", "1e+05=1|'a'=2|", {.key_column = "1"}},
    {"'a',1\nb 0.5,2\nc,3\n", .expected = "'a'=1|b 0.5=2|c=3|"},
    {"{\"id\":\"1e+05\",\"v\":[-0,1]}", .expected = "1e+05=-0,1|"},
    {"1 2\n1e+05 1 2\n", .expected = "1e+05=1,2|"},
    {"1,2\n", "\"a\"=1,2|", {.keys = KEYS("\"a\"\n"), .no_quotes = true}},
    {"a,-0,25\n", "a=-0,25|", {.decimal = '.'}},
    {"a,-0,25\nb,1,-1\n", .expected = "a=-0,25|b=1,-1|"},
    {"id,age,score\na,3,0.5\n", "a=3,0.5|", {.vector_columns = "age:score"}},
    {"id,age,size\na,3,5\n", .expected = "a=3,5|"},
    {"caf\xe9,1,2\n", "caf\xc3\xa9=1,2|", {.encoding = "windows-1252"}},
};

static const struct example refused[] = {
    {"a,1,2\nb,3\nc,5,6\n", .expected = "line 2: the row has 2 cells, but line 1 has 3"},
    {"a,1\nb,3,4\nc,5,6\n", .expected = "line 1: the row has 2 cells, but line 2 has 3"},
    {"a,1,2\nb,3,4\n\nc,5,6,7\n", .expected = "line 4: the row has 4 cells"},
    {"a,[1 2]\nb,[1 2 3]\n", .expected = "line 2: the row has 3 values, but line 1 gives 2"},
    {"a 1 2\nb 1 2 3\nc 1 2\n", .expected = "line 2: the row has 3 values, but line 1 gives 2"},
    {"a 1 2\nb 1\nc 1 2\n", .expected = "line 2: the row has 1 value,"},
    {"a 1 2\nb 1 x 2\nc 1 2\n", .expected = "line 2: value 2 is 'x'"},
    /* A damaged first row is not a header. */
    {"a,n/a,2\nb,3,4\n", .expected = "line 1: value 1 is 'n/a'"},
    {"a,NA,NA\nb,3,4\n", .expected = "line 1: value 1 is 'NA'"},
    {"a,1x,2x\nb,3,4\n", .expected = "line 1: value 1 is '1x'"},
    {"a,[]\nb,[3 4]\n", .expected = "line 1: the vector is empty"},
    {"7,,\n8,3,4\n", .expected = "line 1: value 1 is empty"},
    {"a;1;2\nb,3,4\nc,5,6\n", .expected = "line 1: the row has 1 cell"},
    {"id,x,y\na,,\nb,3,4\n", .expected = "line 2: value 1 is empty"},
    {"a,[0.1 ... 0.9]\n", .expected = "abbreviated"},
    {"a;0,5;1.234\nb;0,5;1\n",
     .expected = "line 1: value 2 is '1.234', but the decimal mark here is ','"},
    {"a,\"1,234.5\",2\nb,1,2\n", .expected = "line 1: value 1 is '1,234.5'"},
    /* Unclear forms name the option. */
    {"a,\"1,234\",2\nb,1,2\n", .expected = "--decimal"},
    {"a\t1,5\nb\t2,5\n", .expected = "--decimal"},
    {"a;[0,5, 1,5]\nb;[0,5, 1,5]\n", .expected = "--decimal"},
    {"a;0,5\n", .expected = "--delimiter"},
    {"z,0,1\na,0.5,1.5\n", .expected = "line 1: this may be a header"},
    {"0.5,1.5,2\n0.25,1,2\n", .expected = "--key-column 1"},
    {"d0,d1,d2\n1,2,3\n", .expected = "--key-column 1"},
    {"id,x,y\n1.23457E+18,1,2\n", .expected = "--key-column 1"},
    {"0.5 1.5 2\n0.25 1 2\n", .expected = "--keys FILE"},
    {"1,a,0.5,0.5\n2,b,0.5,0.5\n", .expected = "--key-column"},
    {"id,count,d0,d1\na,9,0.5,0.5\n", .expected = "column 2, 'count', may be no part"},
    {"id,user_id,x,y\na,9,0.5,0.5\n", .expected = "--vector-columns"},
    {"a,[1 2],[3 4]\n", .expected = "--vector-columns"},
    {"2 1\n5 7\n6 8\n", .expected = "--format word2vec"},
    {"\"a\" 1 2\n\"b\" 3 4\n", .expected = "--delimiter space"},
    {"3 2\na 1 2\nb 3 4\n", .expected = "line 1: 3 rows are stated, but 2 follow"},
    {"a\t1\t2\n\"\t3\t4\nc\t5\t6\n", .expected = "line 2: a quote is never closed"},
    {"a\t1\t2\n\"\t3\t4\n5\"\t5\t6\n", .expected = "line 2: a quote makes one key of several rows"},
    {"a,1,2\n\"b\"c,3,4\n", .expected = "line 2: cell 1 goes on"},
    {"a,1,2\n", "there is no column 'sku'", {.key_column = "sku"}},
    {"id,d0,d1\n", .expected = "line 1: neither"},
    {"{\"id\":1.0,\"v\":[1]}", .expected = "line 1: the key 1.0 is neither"},
    {"{\"id\":1,\"v\":[1]}\n{\"v\":[1]}", .expected = "line 2: the field 'id' is missing"},
    {"{\"id\":1,\"v\":[1]}\n{\"id\":2,\"v\":[1],\"v\":[2]}",
     .expected = "line 2: the field 'v' is there twice"},
    {"{\"id\":1,\"v\":[1]}\n{\"id\":2,\"v\":[null]}", .expected = "line 2: value 1 is 'null'"},
    {"{\"id\":1,\"v\":[1]}{\"id\":2,\"v\":[1]}", .expected = "line 1 is not one whole JSON object"},
    {"{\"a\":1,\"b\":2,\"v\":[1]}", .expected = "either 'a' or 'b' may hold the key"},
    {"[\n  {\"id\":1,\"v\":[1]}\n]", .expected = "JSON array"},
    {"1,2\n3,5\n",
     "3 keys for 2 rows; if its first line is a header",
     {.keys = KEYS("id\na\nb\n")}},
    {"1,2\n", "saved as a float", {.keys = KEYS("7.000e+00\n")}},
    {"1,2\n3,5\n", "ends after 1 keys", {.keys = KEYS("a\n")}},
    {"1,2\n3,5\n", "line 1 has several cells", {.keys = CSV_KEYS("0,a\n1,b\n")}},
    /* These could be read, but would give another table than was meant. */
    {"a 0.5,1.5,2.5\nb 0.5,1.5,2.5\n", .expected = "line 1: the key 'a 0.5' seems to run into"},
    {"a,0.5|1.5|2\nb,1.5|1.5|2\n", .expected = "the key 'a,0.5' seems to run into"},
    {"a:0.5 1.5 2.5\n", .expected = "the key 'a:0.5' seems to run into"},
    {"a,1\n\n1.23457E+18,2\n", .expected = "line 3: the key '1.23457E+18' looks like an id"},
    {"1,2\n3,4\n", "key list: line 2: the key '1e+05'", {.keys = KEYS("99999\n1e+05\n")}},
    {"1,2\n", "saved as a float", {.keys = KEYS("7.0\n")}},
    {"a,1\nb,2\nTotal,3\n", .expected = "line 3: the key 'Total' seems to be"},
    {"b'a',1\nb'b',2\n", .expected = "line 1: the key 'b'a'' is in quotes"},
    {"=\"007\",1\n", .expected = "is in quotes"},
    {"1,2\n3,4\n", "line 2 is in quotes", {.keys = KEYS("a\n\"b, c\"\n")}},
    {"1,2\n", "line 1 has a tab", {.keys = KEYS("a\t17\n")}},
    {"1,2\n", "line 1 has several cells", {.keys = CSV_KEYS("a;17\n")}},
    {"a,0,5,1,25\nb,-0,25,1,5\n", .expected = "line 2: the values seem split at decimal commas"},
    {"a,[0,5,1,05]\n", .expected = "line 1: the values seem split"},
    {"a,-0,25\n", "the values seem split", {.decimal = ','}},
    {"id,x,y,time\na,0.5,1.5,1700000000\n", .expected = "column 4, 'time', has whole numbers"},
    {",movie,x,y\n0,17,0.5,1.5\n", .expected = "column 2, 'movie', has whole numbers"},
    {"id,price,embedding\na,3.5,\"tensor([0.5, 1.5])\"\n", .expected = "column 3, 'embedding'"},
    {"id,dims,vector\na,[2 3],AAAAPwAAwD8=\n", .expected = "column 3, 'vector'"},
    {"{\"id\":1,\"input_ids\":[1,2],\"embedding\":[[0.5]]}", .expected = "'embedding' is not a"},
    {"{\"text\":\"x\",\"_id\":{\"$oid\":\"a\"},\"v\":[1]}", .expected = "is neither a string"},
    {"id,0,1,10,2\n5,0.5,1.5,2.5,1\n", .expected = "line 1: this may be a header"},
    {"id,d0,d1,d0\n5,0.5,1.5,2.5\n", .expected = "columns 2 and 4 have the same name"},
    {"\x93NUMPY", .expected = "--keys"},
    {"\x93NUMPY\1", "cut short", {.keys = KEYS("a\n")}},
    {"\x1f\x8b\x08", .expected = "zcat"},
};

static struct buffer rows, notes;
static struct error err;

static bool take_rows(void *context, const struct pack_batch *batch, struct error *error)
{
    (void)context, (void)error;
    assert_int_equal(batch->count, 1);
    assert_in_range(batch->width, 1, PACK_WIDTH_MAX);
    buffer_append_text(&rows, batch->keys[0]);
    for (size_t i = 0; i < batch->width; i++)
        buffer_printf(&rows, "%c%g", i ? ',' : '=', ((const double *)batch->vectors)[i]);
    buffer_append_text(&rows, TEXT("|"));
    return true;
}

static void take_note(void *context, const char *message)
{
    (void)context;
    buffer_printf(&notes, "%s|", message);
}

static bool read_source(const struct import_source *source, struct import_options options)
{
    buffer_free(&rows);
    buffer_free(&notes);
    options.take = take_rows;
    options.note = take_note;
    err = (struct error){0};
    return import_rows(source, &options, &err);
}

static bool read_text(struct text input, struct import_options options)
{
    return read_source(&(struct import_source){.bytes = input}, options);
}

static bool give_one_byte(void *context, void *into, size_t capacity, size_t *count,
                          struct error *error)
{
    (void)capacity, (void)error;
    struct text *rest = context;
    *count = rest->length > 0;
    memcpy(into, rest->data, *count);
    *rest = (struct text){rest->data + *count, rest->length - *count};
    return true;
}

static bool gave(const struct example *example, bool ok)
{
    if (ok && text_equals(buffer_text(&rows), text_of(example->expected)))
        return true;
    print_error("%s\n  gave %s\n", example->input, ok ? buffer_text(&rows).data : err.message);
    return false;
}

static void saved_forms_give_their_rows(void **state)
{
    (void)state;
    bool all = true;
    for (const struct example *example = readable; example < readable + COUNT_OF(readable);
         example++) {
        struct text input = text_of(example->input);
        struct import_source trickle = {.read = give_one_byte, .context = &input};
        all &= gave(example, read_text(input, example->options)) &&
               gave(example, read_source(&trickle, example->options));
    }
    assert_true(all);
}

static void bad_and_unclear_forms_say_why(void **state)
{
    (void)state;
    bool all = true;
    for (const struct example *example = refused; example < refused + COUNT_OF(refused);
         example++) {
        bool ok = read_text(text_of(example->input), example->options);
        if (ok || !strstr(err.message, example->expected)) {
            print_error("%s\n  gave %s\n", example->input,
                        ok ? buffer_text(&rows).data : err.message);
            all = false;
        }
    }
    assert_true(all);
}

static void whatever_is_left_out_is_noted(void **state)
{
    (void)state;
    assert_true(
        read_text(TEXT("Title\nid,x,text\na,1,b\nid,x,text\n"), (struct import_options){0}));
    assert_string_equal(
        notes.data, "column 3 is left out: text|the keys are in column 1|"
                    "line 1 is taken as a title: Title|line 2 is taken as the header: id,x,text|"
                    "lines that repeat the header are left out: 1|");
}

static void lesser_doubts_are_noted(void **state)
{
    (void)state;
    assert_true(
        read_text(TEXT("0,17,0.5\n1,18,1.5\n2,19,2\n3,7,1\n4,8,1\n"), (struct import_options){0}));
    assert_non_null(strstr(notes.data, "column 2 has whole numbers"));
    assert_true(read_text(TEXT("1,2\n"), (struct import_options){.keys = KEYS("the 1061396\n")}));
    assert_non_null(strstr(notes.data, "with the number at their end: the 1061396"));
    assert_true(read_text(TEXT("1e+05,1\n2e+05,1\n"), (struct import_options){.key_column = "1"}));
    assert_string_equal(notes.data,
                        "line 1: the key '1e+05' looks like an id that was saved as a float|");
}

static void doubts_hold_in_long_inputs(void **state)
{
    (void)state;
    struct buffer rounded = {0}, quoted = {0};
    for (size_t line = 0; line < 150; line++) {
        buffer_printf(&rounded, "%zu,1\n", line);
        buffer_printf(&quoted, "'%zu',1\n", line);
    }
    buffer_printf(&rounded, "1e+05,1\n");
    assert_false(read_text(buffer_text(&rounded), (struct import_options){0}));
    assert_non_null(strstr(err.message, "line 151: the key '1e+05'"));
    assert_false(read_text(buffer_text(&quoted), (struct import_options){0}));
    assert_non_null(strstr(err.message, "is in quotes"));
    buffer_free(&rounded);
    buffer_free(&quoted);
}

static void utf16_is_read_in_either_order(void **state)
{
    (void)state;
    struct text inputs[] = {TEXT("\xff\xfe\x3d\xd8\x00\xde,\0"
                                 "1\0\r\0\n\0"),
                            TEXT("\xfe\xff\xd8\x3d\xde\x00\0,\0"
                                 "1\0\n")};
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        struct import_source trickle = {.read = give_one_byte, .context = &inputs[i]};
        assert_true(read_source(&trickle, (struct import_options){0}));
        assert_string_equal(rows.data, "\xf0\x9f\x98\x80=1|");
    }
    assert_false(read_text(TEXT("a\0,\0"
                                "1\0\n\0b"),
                           (struct import_options){0}));
    assert_non_null(strstr(err.message, "line 2 is not valid"));
}

static void lines_count_on_past_the_sample_and_have_a_limit(void **state)
{
    (void)state;
    struct buffer input = {0};
    for (size_t line = 0; line < 5000; line++)
        buffer_printf(&input, "%01000zu,1\r\n", line);
    memset(buffer_extend(&input, IMPORT_LINE_MAX), 'x', IMPORT_LINE_MAX);
    assert_false(read_text(buffer_text(&input), (struct import_options){0}));
    assert_string_equal(err.message, "line 5001 is longer than 4 MiB");
    assert_int_equal(rows.length, 5000 * 1003);
    buffer_free(&input);
}

/* For the sanitizers, mostly. Each input has an allocation of its exact size. */
static void mutated_inputs_end_in_rows_or_a_message(void **state)
{
    (void)state;
    static const char marks[] = "\",;\t \n\r[]{}.-e0\xff";
    uint64_t random = 0;
    for (size_t round = 0; round < 6000; round++) {
        size_t which = round % (COUNT_OF(readable) + COUNT_OF(refused));
        const struct example *example =
            which < COUNT_OF(readable) ? &readable[which] : &refused[which - COUNT_OF(readable)];
        size_t length = strlen(example->input);
        length -= round % 5 ? 0 : scramble(round) % length;
        char *input = malloc(length);
        memcpy(input, example->input, length);
        for (size_t i = 0; i <= round % 3; i++) {
            random = scramble(random + 1);
            input[random % length] = marks[(random >> 32) % sizeof marks];
        }
        if (!read_text((struct text){input, length}, example->options))
            assert_true((err.kind == ERROR_INVALID || err.kind == ERROR_LIMIT) && err.message[0]);
        free(input);
    }
}

static uint32_t stored_bits(const char *text, const char *type)
{
    const struct dtype *dtype = dtype_by_name(text_of(type));
    double value;
    uint32_t bits = 0;
    assert_true(number_parse(text_of(text), '.', precision_of(dtype), &value));
    compute_convert(kernels_best(), dtype_by_name(TEXT("F64")), &value, dtype, &bits, 1);
    return bits;
}

static void assert_as_strtof(const char *text)
{
    float expected = strtof(text, NULL);
    uint32_t bits;
    memcpy(&bits, &expected, sizeof bits);
    if (stored_bits(text, "F32") != bits)
        fail_msg("%s", text);
}

static void decimals_are_rounded_once(void **state)
{
    (void)state;
    char text[256];
    for (uint64_t i = 1; i < 30000; i++) {
        uint32_t bits = (uint32_t)scramble(i) % 0x7f7fffff;
        float value;
        memcpy(&value, &bits, sizeof value);
        double halfway = ((double)value + (double)nextafterf(value, INFINITY)) / 2;
        snprintf(text, sizeof text, "%.*e", i % 50 ? (int)(i % 25) : 200,
                 i % 2 ? halfway : -halfway);
        assert_as_strtof(text);
    }
    const char *const edges[] = {"0",
                                 "-0.0",
                                 "1e-46",
                                 "7.1e-46",
                                 "1e-999999999999",
                                 "1e400",
                                 "3.4028235e38",
                                 "16777217",
                                 "16777217.00000000000000000000001",
                                 "0.000000000000000000000000001e27"};
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        assert_as_strtof(edges[i]);
    assert_int_equal(stored_bits("2049", "F16"), 0x6800);
    assert_int_equal(stored_bits("2049.00000000000000000001", "F16"), 0x6801);
    assert_int_equal(stored_bits("2050.99999999999999999999", "F16"), 0x6801);
    assert_int_equal(stored_bits("2.98023223876953125000001e-8", "F16"), 1);
    assert_int_equal(stored_bits("257.00000000000000000001", "BF16"), 0x4381);
    const char *const others[] = {"",     "-",     ".",   "e1",  "1e", "1e+",
                                  "0x10", "1.2.3", "1 2", "1_0", "--1"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(number_is_valid(text_of(others[i])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_forms_give_their_rows),
        cmocka_unit_test(bad_and_unclear_forms_say_why),
        cmocka_unit_test(whatever_is_left_out_is_noted),
        cmocka_unit_test(lesser_doubts_are_noted),
        cmocka_unit_test(doubts_hold_in_long_inputs),
        cmocka_unit_test(utf16_is_read_in_either_order),
        cmocka_unit_test(lines_count_on_past_the_sample_and_have_a_limit),
        cmocka_unit_test(mutated_inputs_end_in_rows_or_a_message),
        cmocka_unit_test(decimals_are_rounded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
