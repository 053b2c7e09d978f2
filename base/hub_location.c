#include "base/hub_location.h"

static struct text before(struct text whole, struct text rest)
{
    return (struct text){whole.data, rest.data ? whole.length - rest.length - 1 : whole.length};
}

/* Takes up to `count` parts, and stops after one that has an '@'. */
static struct text take_parts(struct text *rest, int count)
{
    struct text whole = *rest, part;
    for (int i = 0; i < count && text_split(rest, '/', &part); i++)
        if (memchr(part.data, '@', part.length))
            break;
    return before(whole, *rest);
}

static bool starts_with(struct text text, struct text prefix)
{
    return text_skip(&text, prefix);
}

bool hub_location_parse(struct text location, struct buffer *spelled, struct hub_name *name,
                        struct error *err)
{
    struct text rest = location.data ? location : TEXT("");
    struct hub_name typed = {.kind = HUB_FILE, .revision = TEXT("main")};
    typed.type = text_skip(&rest, TEXT("datasets/")) ? TEXT("datasets")
                 : text_skip(&rest, TEXT("spaces/")) ? TEXT("spaces")
                                                     : TEXT("models");
    const char *end = rest.data + rest.length;
    struct text head = take_parts(&rest, 2);
    text_split(&head, '@', &typed.repository);
    if (head.data) {
        rest = (struct text){head.data, (size_t)(end - head.data)};
        bool is_special =
            starts_with(rest, TEXT("refs/pr/")) || starts_with(rest, TEXT("refs/convert/"));
        typed.revision = take_parts(&rest, is_special ? 3 : 1);
    }
    typed.repository.length -= text_ends_with(typed.repository, TEXT("/"));
    typed.path = rest.data ? rest : TEXT("");
    hub_name_append(spelled, &typed);
    if (spelled->failed)
        return error_no_memory(err);
    return (hub_name_parse(buffer_text(spelled), name, err) && name->kind == HUB_FILE &&
            text_equals(name->repository, typed.repository)) ||
           error_set(err, ERROR_INVALID,
                     "'%.*s' names no repository; write [datasets/]ORG/MODEL[@REVISION][/PATH]",
                     (int)min_u64(location.length, 200), location.data ? location.data : "");
}
