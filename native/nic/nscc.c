/* The NSCC algorithm of Ultra Ethernet 1.0 §3.6.13, which MRC adopts. */
#include "nic/nscc.h"

/* Its gains are set for a network whose BDP is this many packets. Scaling by packets and round
 * trips, not by bytes and microseconds, makes it behave alike at any rate and latency. */
static const double REFERENCE_BDP_PACKETS = 36.6;
static const double DELAY_GAIN = 0.0125;
static const double ADJUST_PACKETS = 8;

static void set_cwnd(struct nscc *cc, double cwnd)
{
    cc->cwnd = MAX(cc->mtu, MIN(cwnd, cc->max_wnd));
}

static void set_base_rtt(struct nscc *cc, double rtt)
{
    cc->base_rtt = rtt;
    cc->max_wnd = cc->config.max_wnd_bdp * cc->nic_bytes_per_ps * rtt;
    set_cwnd(cc, cc->cwnd);
}

void nscc_start(struct nscc *cc, const struct mrc_nscc_config *config,
                const struct mrc_config *fabric, uint32_t nominal_mtu, mrc_time now)
{
    const double port_bytes_per_ps = (double)fabric->link_rate_bps / 8e12;
    const double rtt = (double)fabric->base_rtt_ps;
    const double mtu = nominal_mtu;
    const double a = port_bytes_per_ps * fabric->planes * rtt / (REFERENCE_BDP_PACKETS * mtu);
    *cc = (struct nscc){
        .config = *config,
        .mtu = mtu,
        .nic_bytes_per_ps = port_bytes_per_ps * fabric->planes,
        .configured_rtt = rtt,
        .near_zero = MAX(rtt / 12, mtu / port_bytes_per_ps),
        .alpha = 4 * a * mtu / rtt, /* 4 a b MTU / target_qdelay, with b = target_qdelay / R */
        .fi = config->fi * a * mtu,
        .eta = config->eta * a * mtu,
        .fi_scale = config->fi_scale * a,
        .last_adjust = now,
        .last_dec = now,
    };
    set_base_rtt(cc, rtt);
    set_cwnd(cc, cc->max_wnd); /* there is no slow start */
}

static void average_delay(struct nscc *cc, double delay)
{
    cc->avg_delay += DELAY_GAIN * (delay - cc->avg_delay);
}

/* Under heavy congestion the window becomes what was really delivered in the last period.
 * True if that claims the event, so that nothing else reacts to it. */
static bool quick_adapt(struct nscc *cc, bool marked, bool cause, double inflight, mrc_time now)
{
    if (!cc->config.quick_adapt)
        return false;
    bool claimed = marked && cc->bytes_ignored < cc->bytes_to_ignore;
    if (!claimed && now >= cc->qa_end) {
        claimed = cc->qa_end && (cc->trigger_qa || cause) &&
                  cc->achieved_bytes < cc->max_wnd / (1U << cc->config.qa_gate);
        if (claimed) {
            set_cwnd(cc, cc->achieved_bytes);
            cc->bytes_to_ignore = inflight;
            cc->bytes_ignored = 0;
            cc->trigger_qa = false;
        }
        cc->achieved_bytes = 0;
        cc->qa_end = now + (mrc_time)cc->base_rtt + cc->config.target_qdelay_ps;
    }
    if (claimed)
        cc->inc_bytes = cc->received_bytes = 0;
    return claimed;
}

static bool fast_increase(struct nscc *cc, double newly, double delay)
{
    bool idle_path = delay < cc->near_zero;
    cc->fi_count = idle_path ? cc->fi_count + newly : 0;
    cc->fast_mode = idle_path && (cc->fast_mode || cc->fi_count > cc->cwnd);
    if (cc->fast_mode)
        set_cwnd(cc, cc->cwnd + cc->fi_scale * newly);
    return cc->fast_mode;
}

static void increase(struct nscc *cc, double newly, double delay)
{
    const double target = (double)cc->config.target_qdelay_ps;
    if (delay >= target)
        cc->inc_bytes += cc->fi * newly;
    else if (!fast_increase(cc, newly, delay))
        cc->inc_bytes += cc->alpha * newly * (target - delay);
}

static void decrease(struct nscc *cc, mrc_time now)
{
    const double target = (double)cc->config.target_qdelay_ps;
    cc->fast_mode = false;
    cc->fi_count = 0;
    if (cc->avg_delay <= target || (double)(now - cc->last_dec) <= cc->base_rtt)
        return;
    double factor = 1 - cc->config.gamma * (cc->avg_delay - target) / cc->avg_delay;
    set_cwnd(cc, cc->cwnd * MAX(factor, cc->config.max_md_jump));
    cc->last_dec = now;
}

static void adjust(struct nscc *cc, mrc_time now)
{
    bool period_over = (double)(now - cc->last_adjust) >= cc->configured_rtt;
    if (!period_over && cc->received_bytes <= ADJUST_PACKETS * cc->mtu)
        return;
    set_cwnd(cc, cc->cwnd + cc->inc_bytes / cc->cwnd + (period_over ? cc->eta : 0));
    cc->inc_bytes = cc->received_bytes = 0;
    if (period_over)
        cc->last_adjust = now;
}

/* §7.5.1 */
static void apply_penalty(struct nscc *cc, const struct nscc_sack *sack)
{
    if (sack->penalty) {
        if (cc->saved_cwnd == 0)
            cc->saved_cwnd = cc->cwnd;
        /* The flight as it was before this SACK. Were `newly` taken off here too, any penalty at
         * all would leave one packet after a round trip. */
        double used = MIN(cc->cwnd, sack->inflight + sack->newly);
        set_cwnd(cc, used - sack->penalty * sack->newly / 128);
    } else if (sack->restore && cc->saved_cwnd > 0) {
        set_cwnd(cc, cc->saved_cwnd);
        cc->saved_cwnd = 0;
    }
}

void nscc_on_sack(struct nscc *cc, const struct nscc_sack *sack, mrc_time now)
{
    if (!cc->config.enabled)
        return;
    cc->received_bytes += sack->newly;
    cc->achieved_bytes += sack->newly;
    cc->bytes_ignored += sack->newly;
    apply_penalty(cc, sack);
    if (!sack->rtt)
        return;
    if (sack->full_size && (double)sack->rtt < cc->base_rtt)
        set_base_rtt(cc, (double)sack->rtt);
    const double target = (double)cc->config.target_qdelay_ps;
    const double delay = MAX((double)sack->rtt - cc->base_rtt, 0.0);
    /* A long delay without a mark is a queue that has already drained. */
    average_delay(cc, !sack->marked && delay > target ? cc->base_rtt / 4 : delay);
    bool too_long = delay > (double)cc->config.qa_threshold_ps;
    if (quick_adapt(cc, sack->marked, too_long, sack->inflight, now))
        return;
    /* Table 8-1. A mark with little delay is one path's trouble, and skipping it is enough. */
    if (!sack->marked && !sack->penalty)
        increase(cc, sack->newly, delay);
    else if (sack->marked && delay >= target)
        decrease(cc, now);
    adjust(cc, now);
}

void nscc_on_trim(struct nscc *cc, double size, double inflight, mrc_time now)
{
    if (!cc->config.enabled)
        return;
    average_delay(cc, cc->configured_rtt);
    cc->bytes_ignored += size;
    cc->trigger_qa = true;
    if (!quick_adapt(cc, true, true, inflight, now))
        set_cwnd(cc, cc->cwnd - size);
}

void nscc_on_loss(struct nscc *cc, double size)
{
    if (!cc->config.enabled)
        return;
    cc->bytes_ignored += size;
    set_cwnd(cc, cc->cwnd - size);
}
