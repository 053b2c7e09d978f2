/* Peers and the catalog keep only an error's kind and message. So a refusal is a message that reads
 * "the Hub answered 404 EntryNotFound at COMMIT: ...", and no other message starts like that. */
#include "cache/origin/hub_refusal.h"

#include <ctype.h>

#define LEAD "the Hub answered "
#define CODE_MAX 40

static bool is_code(struct text code)
{
    for (size_t i = 0; i < code.length; i++)
        if (!isalpha((unsigned char)code.data[i]))
            return false;
    return code.length > 2 && code.length <= CODE_MAX;
}

bool hub_refusal_set(struct error *err, const struct hub_refusal *refusal)
{
    struct text none = {0};
    struct text code = is_code(refusal->code) ? refusal->code : none;
    struct text commit = hub_is_commit(refusal->commit) ? refusal->commit : none;
    bool is_denial = refusal->status == 401 || refusal->status == 403;
    error_set(err, is_denial ? ERROR_FORBIDDEN : ERROR_NOT_FOUND, LEAD "%d%s%.*s%s%.*s: %.*s",
              refusal->status, code.data ? " " : "", TEXT_ARGS(code), commit.data ? " at " : "",
              TEXT_ARGS(commit), TEXT_ARGS(refusal->message));
    for (char *letter = err->message; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    return false;
}

bool hub_refusal_read(const struct error *failure, struct hub_refusal *refusal)
{
    struct text rest = text_of(failure->message), head, number;
    uint64_t status;
    if ((failure->kind != ERROR_NOT_FOUND && failure->kind != ERROR_FORBIDDEN) ||
        !text_skip(&rest, TEXT(LEAD)) || !text_split(&rest, ':', &head) ||
        !text_split(&head, ' ', &number) || !text_to_u64(number, &status) || status / 100 != 4)
        return false;
    *refusal = (struct hub_refusal){.status = (int)status, .message = text_trim(rest)};
    for (struct text word; text_split(&head, ' ', &word);) {
        if (text_equals(word, TEXT("at")))
            text_split(&head, ' ', &refusal->commit);
        else
            refusal->code = word;
    }
    return true;
}
