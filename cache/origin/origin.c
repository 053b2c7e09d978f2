#include "cache/origin/origin.h"

/* What comes before the last slash is a folder, and must not lead out of the origin. */
bool origin_check_prefix(struct text prefix, struct error *err)
{
    if (prefix.length > OBJECT_PATH_MAX)
        return origin_check_path(prefix, err);
    const char *slash = prefix.length > 0 ? memrchr(prefix.data, '/', prefix.length) : NULL;
    return !slash ||
           origin_check_path((struct text){prefix.data, (size_t)(slash - prefix.data)}, err);
}

bool origin_list(const struct origin *origin, struct listing *listing, struct error *err)
{
    if (!origin_check_prefix(listing->prefix, err))
        return false;
    if (listing->after.length > OBJECT_PATH_MAX)
        return error_set(err, ERROR_INVALID, "a marker may have up to %d bytes", OBJECT_PATH_MAX);
    if (!origin->source->list)
        return error_set(err, ERROR_INVALID,
                         "origin %s is plain HTTP, which cannot list a prefix; name the files or "
                         "an index file, or give a list of them with --manifest",
                         origin->name.data);
    return origin->source->list(origin->source, listing, err) &&
           (!listing->failed || error_no_memory(err));
}

/* Some servers take a backslash for a slash. */
static bool has_dot_part(struct text part)
{
    for (struct text name; text_split(&part, '\\', &name);)
        if (text_equals(name, TEXT(".")) || text_equals(name, TEXT("..")))
            return true;
    return false;
}

bool origin_check_path(struct text path, struct error *err)
{
    if (path.length == 0)
        return error_set(err, ERROR_INVALID, "the path is empty: name an object after the origin");
    if (path.length > OBJECT_PATH_MAX)
        return error_set(err, ERROR_INVALID, "the path has %zu bytes; the limit is %d", path.length,
                         OBJECT_PATH_MAX);
    if (memchr(path.data, '\0', path.length))
        return error_set(err, ERROR_INVALID, "the path holds a NUL byte");
    for (struct text part; text_split(&path, '/', &part);) {
        if (part.length == 0)
            return error_set(err, ERROR_INVALID,
                             "the path has an empty part: remove the doubled or final slash");
        if (has_dot_part(part))
            return error_set(err, ERROR_INVALID,
                             "the path has a \".\" or \"..\" part: give the object's own path");
    }
    return true;
}
