#include "cache/origin/downstream.h"

#include "base/clock.h"

#define REMEMBER_MS MINUTE_MS

static bool note(struct downstream *downstream, const char *name, uint64_t now)
{
    size_t slot = DOWNSTREAM_MAX;
    for (size_t i = 0; i < DOWNSTREAM_MAX; i++) {
        if (downstream->nodes[i].until <= now) {
            slot = i;
        } else if (memcmp(downstream->nodes[i].name, name, VIA_NAME_LENGTH) == 0) {
            downstream->nodes[i].until = now + REMEMBER_MS;
            return false;
        }
    }
    if (slot == DOWNSTREAM_MAX)
        return false;
    memcpy(downstream->nodes[slot].name, name, VIA_NAME_LENGTH);
    downstream->nodes[slot].until = now + REMEMBER_MS;
    return true;
}

static bool is_node_name(struct text name)
{
    uint8_t number[8];
    return text_skip(&name, TEXT(VIA_NAME_PREFIX)) && hex_decode(name, number, sizeof number);
}

bool downstream_note(struct downstream *downstream, struct text via, uint64_t now)
{
    bool has_new = false;
    for (struct text member; text_split(&via, ',', &member);) {
        member = text_trim(member);
        if (!text_skip(&member, TEXT("1.1 ")) || !is_node_name(member))
            continue;
        pthread_mutex_lock(&downstream->lock);
        has_new |= note(downstream, member.data, now);
        pthread_mutex_unlock(&downstream->lock);
    }
    return has_new;
}

void downstream_append(struct downstream *downstream, uint64_t now, struct buffer *via)
{
    pthread_mutex_lock(&downstream->lock);
    for (size_t i = 0; i < DOWNSTREAM_MAX; i++)
        if (downstream->nodes[i].until > now)
            buffer_printf(via, "1.1 %.*s, ", (int)VIA_NAME_LENGTH, downstream->nodes[i].name);
    pthread_mutex_unlock(&downstream->lock);
}
