#include "config/small_file.h"

#include <errno.h>
#include <stdio.h>

#include "config/units.h"

bool small_file_read(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_errno(err, errno, "cannot open %s", path);
    size_t total = 0;
    char piece[4096];
    while (total <= limit && !feof(file) && !ferror(file)) {
        size_t length = fread(piece, 1, sizeof piece, file);
        buffer_append(out, piece, length);
        total += length;
    }
    int failure = ferror(file) ? errno : 0;
    fclose(file);

    char size[UNIT_TEXT_SIZE];
    if (failure)
        return error_errno(err, failure, "cannot read %s", path);
    if (total > limit)
        return error_set(err, ERROR_LIMIT, "%s is larger than %s; is it the right file?", path,
                         unit_format(UNIT_SIZE, limit, size));
    return !out->failed || error_no_memory(err);
}
