#include "server/status/page.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

/* The assembler reads the file, for any target. tools/make/status.mk names the dependency. */
#define EMBED(name, path)                                                        \
    __asm__(".pushsection .rodata\n.hidden " #name "\n.global " #name "\n" #name \
            ":\n.incbin \"" path "\"\n.byte 0\n.popsection");                    \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses): it is declared. */

EMBED(status_page_html, "server/status/page/page.html");
EMBED(status_page_css, "server/status/page/page.css");
EMBED(status_page_js, "server/status/page/page.js");

/* Copies the HTML up to the end of the tag, then the content, and returns the rest. */
static const char *fill_element(struct buffer *page, const char *html, const char *tag,
                                const char *content)
{
    const char *rest = strstr(html, tag) + strlen(tag);
    buffer_append(page, html, (size_t)(rest - html));
    buffer_append_text(page, text_of(content));
    return rest;
}

static void allow_by_hash(struct buffer *policy, const char *directive, const char *content)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};
    uint8_t digits[2 * SHA256_DIGEST_LENGTH];
    policy->failed |= !SHA256((const uint8_t *)content, strlen(content), digest);
    EVP_EncodeBlock(digits, digest, sizeof digest);
    buffer_printf(policy, "; %s 'sha256-%s'", directive, (const char *)digits);
}

static void write_policy(struct buffer *policy)
{
    buffer_printf(policy, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; "
                          "form-action 'none'; frame-ancestors 'none'; "
                          "require-trusted-types-for 'script'; trusted-types 'none'");
    allow_by_hash(policy, "style-src", status_page_css);
    allow_by_hash(policy, "script-src", status_page_js);
}

void status_page_route(struct node *node, struct request *request, struct text rest)
{
    (void)node;
    (void)rest;
    struct buffer page = {0};
    struct buffer policy = {0};
    const char *html = fill_element(&page, status_page_html, "<style>", status_page_css);
    html = fill_element(&page, html, "<script>", status_page_js);
    buffer_append_text(&page, text_of(html));
    write_policy(&policy);
    if (page.failed || policy.failed) {
        reply_problem_status(request, 503, "out of memory");
    } else {
        reply_header(request, TEXT("content-type"), TEXT("text/html; charset=utf-8"));
        reply_header(request, TEXT("content-security-policy"), buffer_text(&policy));
        reply_header(request, TEXT("x-content-type-options"), TEXT("nosniff"));
        reply_header(request, TEXT("cache-control"), TEXT("no-store"));
        reply_send(request, 200, buffer_text(&page));
    }
    buffer_free(&page);
    buffer_free(&policy);
}
