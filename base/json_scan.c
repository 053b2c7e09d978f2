#include "base/json_scan.h"

void json_scan_open(struct json_scan *scan, struct text text, enum error_kind kind,
                    struct error *err)
{
    const char *start = text.data ? text.data : "";
    *scan = (struct json_scan){
        .start = start, .at = start, .end = start + text.length, .err = err, .kind = kind};
}

bool json_scan_fail(struct json_scan *scan)
{
    scan->failed = true;
    return false;
}

static bool expected(struct json_scan *scan, const char *what)
{
    if (!scan->failed)
        error_set(scan->err, scan->kind, "expected %s at byte %td of the JSON%s", what,
                  scan->at - scan->start, scan->at == scan->end ? ", where it ends" : "");
    return json_scan_fail(scan);
}

static char current(const struct json_scan *scan)
{
    if (scan->failed || scan->at == scan->end)
        return '\0';
    return *scan->at;
}

static bool take(struct json_scan *scan, char wanted)
{
    bool found = current(scan) == wanted;
    scan->at += found;
    return found;
}

static bool take_word(struct json_scan *scan, struct text word)
{
    struct text rest = {scan->at, (size_t)(scan->end - scan->at)};
    bool found = !scan->failed && text_skip(&rest, word);
    scan->at = rest.data;
    return found;
}

static bool take_digits(struct json_scan *scan)
{
    const char *first = scan->at;
    while (current(scan) >= '0' && current(scan) <= '9')
        scan->at++;
    return scan->at > first;
}

char json_scan_peek(struct json_scan *scan)
{
    char c = current(scan);
    while (c == ' ' || c == '\n' || c == '\r' || c == '\t') {
        scan->at++;
        c = current(scan);
    }
    return c;
}

static bool take_token(struct json_scan *scan, char wanted)
{
    json_scan_peek(scan);
    return take(scan, wanted);
}

bool json_scan_close(struct json_scan *scan)
{
    buffer_free(&scan->unescaped);
    json_scan_peek(scan);
    return (!scan->failed && scan->at == scan->end) || expected(scan, "nothing more");
}

bool json_scan_enter(struct json_scan *scan, char bracket)
{
    if (!take_token(scan, bracket))
        return expected(scan, bracket == '{' ? "an object" : "an array");
    return !take_token(scan, bracket == '{' ? '}' : ']');
}

bool json_scan_next(struct json_scan *scan, char bracket)
{
    if (take_token(scan, ','))
        return true;
    if (!take(scan, bracket))
        expected(scan, bracket == '}' ? "',' or '}'" : "',' or ']'");
    return false;
}

/* Passes over the characters that stand for themselves. */
static void take_literal_run(struct json_scan *scan)
{
    while (scan->at < scan->end) {
        unsigned char c = (unsigned char)*scan->at;
        size_t length = c >= ' ' && c != '"' && c != '\\';
        if (c >= 0x80)
            length = text_utf8_length((struct text){scan->at, (size_t)(scan->end - scan->at)});
        if (length == 0)
            return;
        scan->at += length;
    }
}

static bool take_code_unit(struct json_scan *scan, uint32_t *unit)
{
    uint8_t bytes[2];
    if (!take_word(scan, TEXT("\\u")) || scan->end - scan->at < 4 ||
        !hex_decode((struct text){scan->at, 4}, bytes, sizeof bytes))
        return false;
    scan->at += 4;
    *unit = (uint32_t)bytes[0] << 8 | bytes[1];
    return true;
}

static void append_utf8(struct buffer *out, uint32_t code)
{
    static const uint8_t lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        bytes[i] = (uint8_t)(0x80 | (code & 0x3f));
    bytes[0] = (uint8_t)(lead[length] | code);
    buffer_append(out, bytes, length);
}

static bool take_escape(struct json_scan *scan)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        scan->end - scan->at >= 2 ? memchr(letters, scan->at[1], sizeof letters - 1) : NULL;
    if (letter) {
        buffer_append(&scan->unescaped, &meanings[letter - letters], 1);
        scan->at += 2;
        return true;
    }
    uint32_t code, low;
    if (!take_code_unit(scan, &code) || (code & 0xfc00) == 0xdc00)
        return false;
    if ((code & 0xfc00) == 0xd800) {
        if (!take_code_unit(scan, &low) || (low & 0xfc00) != 0xdc00)
            return false;
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    append_utf8(&scan->unescaped, code);
    return true;
}

/* Continues a string at its first escape. */
static bool unescape(struct json_scan *scan, struct text *string)
{
    scan->unescaped.length = 0;
    buffer_append_text(&scan->unescaped, *string);
    while (current(scan) == '\\') {
        if (!take_escape(scan))
            return expected(scan, "a valid escape");
        const char *run = scan->at;
        take_literal_run(scan);
        buffer_append(&scan->unescaped, run, (size_t)(scan->at - run));
    }
    if (scan->unescaped.failed) {
        error_no_memory(scan->err);
        return json_scan_fail(scan);
    }
    *string = buffer_text(&scan->unescaped);
    return true;
}

bool json_scan_string(struct json_scan *scan, struct text *string)
{
    *string = TEXT("");
    if (!take_token(scan, '"'))
        return expected(scan, "a string");
    string->data = scan->at;
    take_literal_run(scan);
    string->length = (size_t)(scan->at - string->data);
    if (current(scan) == '\\' && !unescape(scan, string))
        return false;
    return take(scan, '"') || expected(scan, "valid UTF-8 or a closing quote");
}

bool json_scan_key(struct json_scan *scan, struct text *key)
{
    return json_scan_string(scan, key) && (take_token(scan, ':') || expected(scan, "':'"));
}

static bool take_number(struct json_scan *scan)
{
    take(scan, '-');
    if (!take(scan, '0') && !take_digits(scan))
        return false;
    if (take(scan, '.') && !take_digits(scan))
        return false;
    if (!take(scan, 'e') && !take(scan, 'E'))
        return true;
    if (!take(scan, '+'))
        take(scan, '-');
    return take_digits(scan);
}

bool json_scan_u64(struct json_scan *scan, uint64_t *value)
{
    *value = 0;
    json_scan_peek(scan);
    const char *first = scan->at;
    if (take_number(scan) && text_to_u64((struct text){first, (size_t)(scan->at - first)}, value))
        return true;
    scan->at = first;
    return expected(scan, "a whole number from 0 to 2^64 - 1");
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by depth. */
bool json_scan_skip(struct json_scan *scan, unsigned depth)
{
    struct text ignored;
    char first = json_scan_peek(scan);
    if (first == '"')
        return json_scan_string(scan, &ignored);
    if (first != '{' && first != '[')
        return take_word(scan, TEXT("true")) || take_word(scan, TEXT("false")) ||
               take_word(scan, TEXT("null")) || take_number(scan) || expected(scan, "a value");
    if (depth == 0)
        return expected(scan, "less nesting");
    char last = first == '{' ? '}' : ']';
    for (bool more = json_scan_enter(scan, first); more; more = json_scan_next(scan, last))
        if (first == '[' || json_scan_key(scan, &ignored))
            json_scan_skip(scan, depth - 1);
    return !scan->failed;
}
