#include "server/status/verdict.h"

#include <math.h>

#include "base/buffer.h"
#include "base/json_text.h"
#include "config/units.h"

#define SLOW_SHARE 0.25
/* Sampled shares that are this close do not tell two parts apart. */
#define MARGIN 0.1
#define BUSY_SHARE 0.8
#define LOSSY_SHARE 0.01

static const struct wording {
    const char *slow_part, *subject, *waited_for, *waiter, *moved, *timed;
    enum rate bytes, segments, losses; /* The last two are 0 without a network. */
} wordings[PART_COUNT] = {
    {"origin", "The origin", "it", "read", "it delivered", "it began to answer in",
     RATE_FETCHED_BYTES, RATE_ORIGIN_SEGMENTS, RATE_ORIGIN_LOSSES},
    {"disk", "A disk", "its disks", "call", "they read and wrote", "a read took",
     RATE_WRITTEN_BYTES, 0, 0},
    {"network", "The network between nodes", "its peers", "read", "they delivered",
     "they began to answer in", RATE_RECEIVED_BYTES, RATE_PEER_SEGMENTS, RATE_PEER_LOSSES},
    {"network", "The network to clients", "them to take more", "connection", "it sent",
     "a round trip took", RATE_SENT_BYTES, RATE_CLIENT_SEGMENTS, RATE_CLIENT_LOSSES},
};

void evidence_add(struct evidence *evidence, const char *node, const struct activity *activity,
                  uint64_t workers)
{
    for (enum part part = 0; part < PART_COUNT; part++) {
        double share = activity_waiting(activity, part);
        evidence->parts[part].sum_of_shares += share;
        evidence->parts[part].slow_nodes += share >= SLOW_SHARE;
        if (share > evidence->parts[part].share) {
            evidence->parts[part].node = node;
            evidence->parts[part].share = share;
            evidence->parts[part].activity = *activity;
        }
    }
    double busy = activity->rates[RATE_WORKER_NS] / 1e9 / (double)max_u64(workers, 1);
    if (busy > evidence->busiest_share) {
        evidence->busiest_node = node;
        evidence->busiest_share = fmin(busy, 1);
    }
    evidence->has_requests |= activity->rates[RATE_REQUESTS] > 0;
}

/* A node also waits for a peer while that waits for its origin or disk. As much of the wait as
 * those can explain is theirs, even if each of many owners had only a little of it. */
static void apportion(const struct evidence *evidence, double blame[static PART_COUNT])
{
    for (enum part part = 0; part < PART_COUNT; part++)
        blame[part] = evidence->parts[part].share;
    for (enum part part = PART_ORIGIN; part <= PART_DISK; part++) {
        double explained = fmin(blame[PART_PEER], evidence->parts[part].sum_of_shares);
        blame[part] = fmax(blame[part], explained);
        blame[PART_PEER] -= explained;
    }
}

static double most_of(const double blame[static PART_COUNT])
{
    double most = 0;
    for (enum part part = 0; part < PART_COUNT; part++)
        most = fmax(most, blame[part]);
    return most;
}

/* PART_COUNT for none. */
static enum part find_slowest(const double blame[static PART_COUNT])
{
    double most = most_of(blame);
    enum part part = 0;
    while (part < PART_COUNT && blame[part] < fmax(most - MARGIN, SLOW_SHARE))
        part++;
    return part;
}

static void write_pace(struct buffer *out, enum part part, const struct activity *activity)
{
    const struct wording *wording = &wordings[part];
    char text[UNIT_TEXT_SIZE];
    double bytes = activity->rates[wording->bytes] +
                   (part == PART_DISK ? activity->rates[RATE_DISK_BYTES] : 0);
    buffer_printf(out, "; %s %s/s", wording->moved, size_describe((uint64_t)bytes, text));
    const struct histogram *times = &activity->times[TIME_ORIGIN_ANSWER + part];
    if (histogram_count(times) > 0)
        buffer_printf(out, ", and %s %s at p95", wording->timed,
                      latency_describe((double)histogram_quantile_ns(times, 0.95) / 1e6, text));
    buffer_printf(out, ".");
    double segments = wording->segments ? activity->rates[wording->segments] : 0;
    double lost = segments > 0 ? fmin(activity->rates[wording->losses] / segments, 1) : 0;
    if (lost >= LOSSY_SHARE)
        buffer_printf(out, " %.0f%% of the TCP segments were resent or out of order.", 100 * lost);
}

static void write_slow(struct buffer *out, const struct evidence *evidence, enum part part,
                       double blame, unsigned seconds)
{
    const struct wording *wording = &wordings[part];
    const struct activity *activity = &evidence->parts[part].activity;
    const double *rates = activity->rates;
    double at_once = round(rates[RATE_ORIGIN_WAITS + part] / rates[RATE_ORIGIN_LOOKS + part]);
    buffer_printf(out,
                  "%s is the slow part: node %s waited for %s during %.0f%% of the last %u s, with "
                  "%.0f %s%s at a time",
                  wording->subject, evidence->parts[part].node, wording->waited_for,
                  100 * evidence->parts[part].share, seconds, at_once, wording->waiter,
                  at_once == 1 ? "" : "s");
    write_pace(out, part, activity);
    if (part == PART_ORIGIN && rates[RATE_THROTTLED_LOOKS] >= rates[RATE_ORIGIN_LOOKS] / 2)
        buffer_printf(out, " Its bulk_rate is holding reads back.");
    size_t others = evidence->parts[part].slow_nodes - (evidence->parts[part].slow_nodes > 0);
    if (others > 0)
        buffer_printf(out, " %zu other node%s waited too.", others, others == 1 ? "" : "s");
    if (part == PART_PEER)
        buffer_printf(out, " Disks and origins explain at most %.0f%% of the time.",
                      100 * (evidence->parts[part].share - blame));
    if (blame > evidence->parts[part].share + MARGIN)
        buffer_printf(out, " Node %s waited for such owners during %.0f%%.",
                      evidence->parts[PART_PEER].node, 100 * evidence->parts[PART_PEER].share);
}

static void write_none(struct buffer *out, const struct evidence *evidence,
                       const double blame[static PART_COUNT], unsigned seconds)
{
    double most = most_of(blame);
    buffer_printf(out, "Nothing is slow: ");
    if (most == 0 && !evidence->has_requests)
        buffer_printf(out, "nothing was asked for in the last %u s.", seconds);
    else if (most == 0)
        buffer_printf(out,
                      "no node was seen waiting for the origin, a disk or the network in the "
                      "last %u s.",
                      seconds);
    else
        buffer_printf(out,
                      "no node waited for the origin, a disk or the network during more than "
                      "%.0f%% of the last %u s.",
                      ceil(100 * most), seconds);
}

json_t *verdict_to_json(const struct evidence *evidence, unsigned window_seconds,
                        size_t unheard_nodes)
{
    double blame[PART_COUNT];
    apportion(evidence, blame);
    enum part part = find_slowest(blame);
    struct buffer summary = {0};
    if (part == PART_COUNT)
        write_none(&summary, evidence, blame, window_seconds);
    else
        write_slow(&summary, evidence, part, blame[part], window_seconds);
    if (evidence->busiest_share >= BUSY_SHARE)
        buffer_printf(&summary, " The workers of node %s are %.0f%% busy.", evidence->busiest_node,
                      100 * evidence->busiest_share);
    if (unheard_nodes > 0)
        buffer_printf(&summary, " This leaves out %zu node%s that did not answer.", unheard_nodes,
                      unheard_nodes == 1 ? "" : "s");
    double shares[PART_COUNT];
    for (enum part each = 0; each < PART_COUNT; each++)
        shares[each] = evidence->parts[each].share;
    json_t *verdict = json_pack("{ss ss? so so}", "slow_part",
                                part == PART_COUNT ? "none" : wordings[part].slow_part, "node",
                                part == PART_COUNT ? NULL : evidence->parts[part].node, "summary",
                                summary.failed ? NULL : json_from_text(buffer_text(&summary)),
                                "waiting", waiting_to_json(shares));
    buffer_free(&summary);
    return verdict;
}
