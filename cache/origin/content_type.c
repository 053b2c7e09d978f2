#include "cache/origin/content_type.h"

#include "base/macros.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

/* HTML, SVG and XML are left out: a model's files must not run scripts in the node's name. */
struct text content_type_of_path(struct text path)
{
    static const char *const types[][2] = {
        {".json", "application/json"},
        {".jsonl", "application/jsonl"},
        {".txt", PLAIN_TEXT},
        {".py", PLAIN_TEXT},
        {".jinja", PLAIN_TEXT},
        {".md", "text/markdown; charset=utf-8"},
        {".csv", "text/csv; charset=utf-8"},
        {".tsv", "text/tab-separated-values; charset=utf-8"},
        {".yaml", "application/yaml"},
        {".yml", "application/yaml"},
        {".js", "text/javascript; charset=utf-8"},
        {".mjs", "text/javascript; charset=utf-8"},
        {".wasm", "application/wasm"},
        {".parquet", "application/vnd.apache.parquet"},
        {".gz", "application/gzip"},
        {".zip", "application/zip"},
        {".tar", "application/x-tar"},
        {".png", "image/png"},
        {".jpg", "image/jpeg"},
        {".jpeg", "image/jpeg"},
        {".webp", "image/webp"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct text ending = text_of(types[i][0]);
        if (path.length >= ending.length &&
            text_equals_nocase(
                (struct text){path.data + path.length - ending.length, ending.length}, ending))
            return text_of(types[i][1]);
    }
    return TEXT("application/octet-stream");
}
