/* An origin's extra request headers, whose secrets may come from variables and files. */
#include <ctype.h>
#include <stdlib.h>

#include "base/secret.h"
#include "config/input.h"
#include "config/value.h"

static bool append_file(struct buffer *out, struct text name, const struct value_context *context,
                        struct error *err)
{
    char *path = NULL;
    struct buffer secret = {0};
    bool ok = path_parse(name, context, &path, err) && secret_read_file(path, &secret, err) &&
              (secret.length > 0 || error_set(err, ERROR_INVALID, "%s is empty", path));
    buffer_append_text(out, buffer_text(&secret));
    secret_free(&secret);
    free(path);
    return ok;
}

/* *rest starts after a "${". */
static bool append_reference(struct buffer *out, struct text *rest,
                             const struct value_context *context, struct error *err)
{
    struct text name;
    if (!text_split(rest, '}', &name) || !rest->data)
        return error_set(err, ERROR_INVALID,
                         "a '${' is not closed; write '$${' for the text itself");
    if (text_skip(&name, TEXT("file:")))
        return append_file(out, name, context, err);
    const char *value = environment_find(context->environment, name);
    if (!value)
        return error_set(err, ERROR_INVALID, "the variable %.*s is not set", TEXT_ARGS(name));
    buffer_append_text(out, text_trim(text_of(value)));
    return true;
}

static bool append_value(struct buffer *out, struct text rest, const struct value_context *context,
                         struct error *err)
{
    if (rest.length == 0)
        return error_set(err, ERROR_INVALID, "the value is empty");
    if (text_equals(rest, TEXT(SECRET_HIDDEN)))
        return error_set(err, ERROR_INVALID,
                         SECRET_HIDDEN " is what check-config prints for a secret; write "
                                       "${VARIABLE} or ${file:PATH} in its place");
    while (rest.length > 0) {
        if (text_skip(&rest, TEXT("$${"))) {
            buffer_append_text(out, TEXT("${"));
        } else if (text_skip(&rest, TEXT("${"))) {
            if (!append_reference(out, &rest, context, err))
                return false;
        } else {
            buffer_append(out, rest.data++, 1);
            rest.length--;
        }
    }
    if (out->failed)
        return error_no_memory(err);
    for (size_t i = 0; i < out->length; i++)
        if (iscntrl((unsigned char)out->data[i]) && out->data[i] != '\t')
            return error_set(err, ERROR_INVALID, "the value must be one line of UTF-8 text");
    return true;
}

/* A fill depends on these, so nearshard alone sets them. */
static bool is_reserved(struct text name)
{
    static const char *const reserved[] = {
        "range",
        "if-range",
        "if-match",
        "if-none-match",
        "accept-encoding",
        "content-length",
        "transfer-encoding",
        "if-modified-since",
        "if-unmodified-since",
    };
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (text_equals_nocase(name, text_of(reserved[i])))
            return true;
    return false;
}

bool header_parse(struct text line, const struct value_context *context, char **out,
                  struct error *err)
{
    struct text name;
    if (!text_split(&line, ':', &name) || !line.data || !is_word(name, "!#$%&'*+-.^_`|~"))
        return error_set(err, ERROR_INVALID, "a header is written as 'Name: value'");
    if (is_reserved(name))
        return error_set(err, ERROR_INVALID, "%.*s cannot be set, since nearshard sets it itself",
                         TEXT_ARGS(name));
    struct buffer header = {0};
    buffer_printf(&header, "%.*s: ", TEXT_ARGS(name));
    bool ok = append_value(&header, text_trim(line), context, err);
    *out = header.data;
    return ok || error_wrap(err, "%.*s", TEXT_ARGS(name));
}
