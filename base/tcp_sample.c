#include "base/tcp_sample.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/metrics.h"

/* The kernel's counts wrap at 32 bits. */
static void count_growth(enum metric first, enum tcp_remote remote, uint32_t *last, uint32_t now)
{
    metric_add(first + remote, (uint32_t)(now - *last));
    *last = now;
}

/* An older kernel leaves the fields that it lacks at zero. */
void tcp_sample_take(struct tcp_sample *last, int fd, enum tcp_remote remote, uint64_t now_ms)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    last->taken_ms = now_ms;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || info.tcpi_rtt == 0)
        return;
    timing_observe(TIMING_TCP_RTT_CLIENT + remote, info.tcpi_rtt * (uint64_t)1000);
    if (info.tcpi_min_rtt != UINT32_MAX)
        timing_observe(TIMING_TCP_MIN_RTT_CLIENT + remote, info.tcpi_min_rtt * (uint64_t)1000);
    count_growth(METRIC_TCP_SENT_CLIENT, remote, &last->sent, info.tcpi_segs_out);
    count_growth(METRIC_TCP_RETRANSMITS_CLIENT, remote, &last->retransmitted,
                 info.tcpi_total_retrans);
    count_growth(METRIC_TCP_RECEIVED_CLIENT, remote, &last->received, info.tcpi_segs_in);
    count_growth(METRIC_TCP_OUT_OF_ORDER_CLIENT, remote, &last->out_of_order,
                 info.tcpi_rcv_ooopack);
}
