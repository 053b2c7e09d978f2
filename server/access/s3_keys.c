#include "server/access/s3_keys.h"

#include <stdlib.h>

#include "base/secret.h"
#include "server/access/tokens.h"

#define KEY_PART_MAX 128

struct s3_key {
    char id[KEY_PART_MAX + 1];
    struct buffer secret;
};

static bool add_key(struct s3_keys *keys, struct text id, struct text secret, struct error *err)
{
    struct error ignored;
    if (id.length == 0 || id.length > KEY_PART_MAX || !token_check(id, &ignored) ||
        memchr(id.data, '/', id.length))
        return error_set(err, ERROR_INVALID,
                         "an id has 1 to %d ASCII characters, with no space, quote, comma or slash",
                         KEY_PART_MAX);
    if (secret.length < TOKEN_LENGTH_MIN || secret.length > KEY_PART_MAX ||
        !token_check(secret, &ignored))
        return error_set(err, ERROR_INVALID,
                         "a secret has %d to %d ASCII characters, with no space, quote or comma; "
                         "'openssl rand -hex 20' makes one",
                         TOKEN_LENGTH_MIN, KEY_PART_MAX);
    struct text known = s3_keys_secret(keys, id);
    if (known.data)
        return text_equals(known, secret) ||
               error_set(err, ERROR_INVALID, "this id was given before, with another secret");
    if (keys->count == S3_KEYS_MAX)
        return error_set(err, ERROR_INVALID, "there may be at most %d keys", S3_KEYS_MAX);
    struct s3_key *items = reallocarray(keys->items, keys->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(err);
    keys->items = items;
    struct s3_key *key = &items[keys->count++];
    *key = (struct s3_key){0};
    text_copy(id, key->id, sizeof key->id);
    buffer_append_text(&key->secret, secret);
    return !key->secret.failed || error_no_memory(err);
}

/* Fills in what the line gives. Of a credentials file, other settings are passed over. */
static bool read_line(struct text line, bool is_in_profile, struct text *id, struct text *secret)
{
    struct text value = line;
    struct text name;
    text_split(&value, '=', &name);
    name = text_trim(name);
    if (value.data && text_equals_nocase(name, TEXT("aws_access_key_id"))) {
        *id = text_trim(value);
    } else if (value.data && text_equals_nocase(name, TEXT("aws_secret_access_key"))) {
        *secret = text_trim(value);
    } else if (!is_in_profile) {
        text_split(&line, ':', id);
        if (!line.data)
            return false;
        *id = text_trim(*id);
        *secret = text_trim(line);
    }
    return true;
}

static bool add_list(struct s3_keys *keys, struct text list, const char *place, struct error *err)
{
    struct text id = {0};
    struct text secret = {0};
    size_t count = 0;
    bool is_in_profile = false;
    bool ok = true;
    for (struct text line; ok && token_next(&list, &line);) {
        bool starts_profile = line.data[0] == '[';
        is_in_profile |= starts_profile;
        ok = starts_profile ? !id.data && !secret.data
                            : read_line(line, is_in_profile, &id, &secret);
        if (!ok || !id.data || !secret.data)
            continue;
        if (!add_key(keys, id, secret, err))
            return error_wrap(err, "%s, key %zu", place, count + 1);
        count++;
        id = secret = (struct text){0};
    }
    return (ok && count > 0 && !id.data && !secret.data) ||
           error_set(err, ERROR_INVALID,
                     "%s, key %zu: write ID:SECRET on each line, or aws_access_key_id and "
                     "aws_secret_access_key as in an AWS credentials file",
                     place, count + 1);
}

bool s3_keys_add_file(struct s3_keys *keys, const char *path, struct error *err)
{
    struct buffer file = {0};
    bool ok = secret_read_file(path, &file, err) && add_list(keys, buffer_text(&file), path, err);
    secret_free(&file);
    return ok;
}

bool s3_keys_add_variable(struct s3_keys *keys, const char *name, struct error *err)
{
    struct text value = secret_variable(name, err);
    return value.data && add_list(keys, value, name, err);
}

void s3_keys_free(struct s3_keys *keys)
{
    for (size_t i = 0; i < keys->count; i++)
        secret_free(&keys->items[i].secret);
    free(keys->items);
    *keys = (struct s3_keys){0};
}

struct text s3_keys_secret(const struct s3_keys *keys, struct text id)
{
    for (size_t i = 0; i < keys->count; i++)
        if (text_equals(text_of(keys->items[i].id), id))
            return buffer_text(&keys->items[i].secret);
    return (struct text){0};
}
