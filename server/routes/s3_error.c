#include "server/routes/s3_error.h"

#include "base/buffer.h"

static const char *code_of_status(int status)
{
    static const struct {
        int status;
        const char *code;
    } codes[] = {
        {400, "InvalidArgument"}, {401, "AccessDenied"},     {403, "AccessDenied"},
        {404, "NoSuchKey"},       {405, "MethodNotAllowed"}, {412, "PreconditionFailed"},
        {413, "EntityTooLarge"},  {416, "InvalidRange"},     {502, "BadGateway"},
        {503, "SlowDown"},        {504, "GatewayTimeout"},   {508, "LoopDetected"},
    };
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].status == status)
            return codes[i].code;
    return "InternalError";
}

/* XML cannot carry control characters, U+FFFE, U+FFFF or invalid UTF-8, even escaped. */
static void append_escaped(struct buffer *out, struct text text)
{
    while (text.length > 0) {
        size_t length = text_utf8_length(text);
        struct text character = {text.data, max_u64(length, 1)};
        unsigned char c = (unsigned char)text.data[0];
        text_skip(&text, character);
        if (length == 0 || c < ' ' || text_equals(character, TEXT("\xef\xbf\xbe")) ||
            text_equals(character, TEXT("\xef\xbf\xbf")))
            character = TEXT("\xef\xbf\xbd");
        else if (c == '&' || c == '<' || c == '>')
            character = c == '&' ? TEXT("&amp;") : c == '<' ? TEXT("&lt;") : TEXT("&gt;");
        buffer_append_text(out, character);
    }
}

void reply_end_s3_error(struct request *request, int status, const char *code, const char *message)
{
    struct buffer body = {0};
    buffer_printf(&body,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error><Code>%s</Code><Message>",
                  code ? code : code_of_status(status));
    append_escaped(&body, text_of(message));
    buffer_append_text(&body, TEXT("</Message><Resource>"));
    append_escaped(&body, request->path);
    buffer_append_text(&body, TEXT("</Resource></Error>\n"));
    reply_header(request, TEXT("content-type"), TEXT("application/xml"));
    reply_send(request, status, body.failed ? TEXT("") : buffer_text(&body));
    buffer_free(&body);
}
