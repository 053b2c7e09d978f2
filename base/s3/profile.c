#include "base/s3/profile.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/secret.h"

const char *aws_variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* Text copied from a page has no-break spaces, which AWS's own tools pass over too. */
static struct text trimmed(struct text text)
{
    const struct text space = TEXT("\u00a0");
    for (;;) {
        text = text_trim(text);
        if (text_ends_with(text, space))
            text.length -= space.length;
        else if (!text_skip(&text, space))
            return text;
    }
}

static struct text without_comment(struct text line)
{
    for (size_t i = 0; i < line.length; i++)
        if ((line.data[i] == '#' || line.data[i] == ';') &&
            (i == 0 || line.data[i - 1] == ' ' || line.data[i - 1] == '\t'))
            line.length = i;
    return trimmed(line);
}

static struct text unquoted(struct text value)
{
    value = trimmed(value);
    bool is_quoted = value.length >= 2 && (value.data[0] == '"' || value.data[0] == '\'') &&
                     value.data[value.length - 1] == value.data[0];
    return is_quoted ? (struct text){value.data + 1, value.length - 2} : value;
}

static void take_setting(struct aws_profile *profile, struct text key, struct text value)
{
    const struct {
        const char *key;
        struct text *field;
    } known[] = {{"aws_access_key_id", &profile->access_key},
                 {"aws_secret_access_key", &profile->secret},
                 {"aws_session_token", &profile->token},
                 {"role_arn", &profile->role},
                 {"role_session_name", &profile->role_session},
                 {"web_identity_token_file", &profile->identity_file},
                 {"region", &profile->region},
                 {"endpoint_url", &profile->endpoint}};
    static const char *const foreign[] = {"source_profile", "credential_source", "sso_session",
                                          "sso_start_url", "credential_process"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (text_equals_nocase(key, text_of(known[i].key)))
            *known[i].field = value;
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (text_equals_nocase(key, text_of(foreign[i])))
            profile->foreign_source = text_of(foreign[i]);
}

/* One file says [NAME] and the other [profile NAME]. People mix them up, and no harm comes of it.
 */
static bool opens_profile(struct text heading, const char *name)
{
    struct text inside;
    text_split(&heading, ']', &inside);
    inside = text_trim(inside);
    text_skip(&inside, TEXT("profile "));
    return text_equals(unquoted(inside), text_of(name));
}

bool aws_profile_parse(struct aws_profile *profile, struct text file)
{
    bool is_found = false;
    bool is_inside = false;
    for (struct text line, key; token_next(&file, &line);) {
        line = without_comment(line);
        if (text_skip(&line, TEXT("[")))
            is_found |= is_inside = opens_profile(line, profile->name);
        else if (is_inside && text_split(&line, '=', &key) && unquoted(line).length > 0)
            take_setting(profile, trimmed(key), unquoted(line));
    }
    return is_found;
}

/* A file that does not exist is empty. */
static bool read_file(const char *variable, const char *usual, struct buffer *out,
                      struct error *err)
{
    struct text name = text_of(aws_variable(variable) ? aws_variable(variable) : usual);
    struct buffer path = {0};
    if (aws_variable("HOME") && text_skip(&name, TEXT("~/")))
        buffer_printf(&path, "%s/", aws_variable("HOME"));
    buffer_append_text(&path, name);
    bool ok = path.failed ? error_no_memory(err)
                          : access(path.data, F_OK) != 0 || secret_read_file(path.data, out, err);
    buffer_free(&path);
    return ok;
}

bool aws_profile_read(struct aws_profile *profile, const char *name, struct error *err)
{
    profile->name = name ? name : aws_variable("AWS_PROFILE");
    if (!profile->name)
        profile->name = "default";
    if (!read_file("AWS_CONFIG_FILE", "~/.aws/config", &profile->files[0], err) ||
        !read_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", &profile->files[1], err))
        return false;
    bool is_found = strcmp(profile->name, "default") == 0;
    for (size_t i = 0; i < COUNT_OF(profile->files); i++)
        is_found |= aws_profile_parse(profile, buffer_text(&profile->files[i]));
    return is_found || error_set(err, ERROR_INVALID,
                                 "the shared AWS credentials and config files have no profile '%s'",
                                 profile->name);
}

void aws_profile_free(struct aws_profile *profile)
{
    for (size_t i = 0; i < COUNT_OF(profile->files); i++)
        secret_free(&profile->files[i]);
}
