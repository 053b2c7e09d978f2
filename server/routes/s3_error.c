#include "server/routes/s3_error.h"

#include "server/routes/route.h"
#include "server/s3/xml.h"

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

/* A refused signature names its code at the start of the message. */
static const char *take_code(struct text *message, int status)
{
    static const char *const codes[] = {
        "AuthorizationHeaderMalformed", "AuthorizationQueryParametersError",
        "InvalidAccessKeyId",           "InvalidRequest",
        "RequestTimeTooSkewed",         "SignatureDoesNotMatch"};
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        struct text rest = *message;
        if (text_skip(&rest, text_of(codes[i])) && text_skip(&rest, TEXT(": "))) {
            *message = rest;
            return codes[i];
        }
    }
    return code_of_status(status);
}

void reply_end_s3_error(struct request *request, int status, const char *code, const char *message)
{
    struct text cause = text_of(message);
    struct buffer body = {0};
    buffer_printf(&body, XML_DECLARATION "<Error><Code>%s</Code>",
                  code ? code : take_code(&cause, status));
    xml_element(&body, "Message", cause, XML_READABLE);
    xml_element(&body, "Resource", request->path, XML_READABLE);
    buffer_append_text(&body, TEXT("</Error>\n"));
    reply_header(request, TEXT("content-type"), TEXT("application/xml"));
    reply_send(request, status, body.failed ? TEXT("") : buffer_text(&body));
    buffer_free(&body);
}

void reply_s3_error(struct request *request, const struct error *err, const char *code)
{
    /* The client named no version, so an object that keeps changing is the origin's failure. */
    int status = err->kind == ERROR_CHANGED ? 502 : route_error_status(err);
    reply_begin_error(request, status, err->message);
    reply_end_s3_error(request, status, code, err->message);
}
