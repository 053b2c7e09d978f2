#include "base/s3/xml.h"

#include <expat.h>
#include <limits.h>

#include "base/secret.h"

struct walk {
    XML_Parser parser;
    void (*visit)(void *context, const struct xml_element *element);
    void *context;
    size_t depth;
    char names[XML_DEPTH_MAX][64]; /* Of the open elements; "" where that is too long. */
    struct buffer value;
    bool is_stopped; /* expat may still call back then. */
};

static void stop(struct walk *walk)
{
    walk->is_stopped = true;
    XML_StopParser(walk->parser, XML_FALSE);
}

static void on_start(void *argument, const char *name, const char **attributes)
{
    (void)attributes;
    struct walk *walk = argument;
    walk->value.length = 0;
    if (walk->depth == XML_DEPTH_MAX)
        stop(walk);
    else
        text_copy(text_of(name), walk->names[walk->depth++], sizeof walk->names[0]);
}

static void on_text(void *argument, const char *text, int length)
{
    buffer_append(&((struct walk *)argument)->value, text, (size_t)length);
}

static void on_end(void *argument, const char *name)
{
    struct walk *walk = argument;
    if (walk->is_stopped || walk->value.failed)
        return;
    walk->depth--;
    walk->visit(walk->context,
                &(struct xml_element){walk->depth, name,
                                      walk->depth > 0 ? walk->names[walk->depth - 1] : "",
                                      walk->value.length ? buffer_text(&walk->value) : TEXT("")});
    walk->value.length = 0;
}

/* Entities, which could blow a small document up, need one. */
static void on_doctype(void *argument, const char *name, const char *system_id,
                       const char *public_id, int has_subset)
{
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    stop(argument);
}

bool xml_walk(struct text document, void (*visit)(void *context, const struct xml_element *element),
              void *context, struct error *err)
{
    struct walk walk = {.parser = XML_ParserCreate(NULL), .visit = visit, .context = context};
    if (!walk.parser)
        return error_no_memory(err);
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_start, on_end);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);
    bool ok = XML_Parse(walk.parser, document.data, (int)min_u64(document.length, INT_MAX),
                        XML_TRUE) == XML_STATUS_OK ||
              error_set(err, ERROR_UPSTREAM, "the reply is not S3's XML: %s",
                        walk.is_stopped ? "it has a DOCTYPE, or is nested too deep"
                                        : XML_ErrorString(XML_GetErrorCode(walk.parser)));
    if (walk.value.failed)
        ok = error_no_memory(err);
    XML_ParserFree(walk.parser);
    secret_free(&walk.value);
    return ok;
}

struct search {
    const char *name;
    char *out;
    size_t capacity;
};

static void take_if_named(void *context, const struct xml_element *element)
{
    const struct search *search = context;
    if (strcmp(element->name, search->name) == 0)
        text_copy(text_trim(element->value), search->out, search->capacity);
}

bool xml_find(struct text document, const char *name, char *out, size_t capacity)
{
    struct error ignored;
    out[0] = '\0';
    xml_walk(document, take_if_named, &(struct search){name, out, capacity}, &ignored);
    return out[0] != '\0';
}
