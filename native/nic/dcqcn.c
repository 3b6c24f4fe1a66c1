/* DCQCN's rate. It needs no timer: the periods that have passed are counted when it is next used.
 */
#include "nic/dcqcn.h"

void dcqcn_start(struct dcqcn *dcqcn, const struct mrc_config *config)
{
    const double line = (double)config->link_rate_bps;
    *dcqcn = (struct dcqcn){.config = &config->dcqcn,
                            .line_bps = line,
                            .rate_bps = line,
                            .target_bps = line,
                            .alpha = 1,
                            .period_ends = NEVER};
}

static void increase(struct dcqcn *dcqcn)
{
    const struct mrc_dcqcn_config *config = dcqcn->config;
    if (MIN(dcqcn->periods, dcqcn->byte_rounds) > config->fast_recovery)
        dcqcn->target_bps += (double)config->hyper_increase_bps;
    else if (MAX(dcqcn->periods, dcqcn->byte_rounds) > config->fast_recovery)
        dcqcn->target_bps += (double)config->increase_bps;
    dcqcn->target_bps = MIN(dcqcn->target_bps, dcqcn->line_bps);
    dcqcn->rate_bps = (dcqcn->rate_bps + dcqcn->target_bps) / 2;
    /* Halving the gap would never close it. */
    if (dcqcn->target_bps - dcqcn->rate_bps < dcqcn->line_bps * 1e-6)
        dcqcn->rate_bps = dcqcn->target_bps;
}

/* By squaring: pow() may round differently from one C library to the next. */
static double power(double base, uint64_t exponent)
{
    double result = 1;
    for (; exponent; exponent /= 2, base *= base)
        result *= exponent % 2 ? base : 1;
    return result;
}

static void catch_up(struct dcqcn *dcqcn, mrc_time now)
{
    const struct mrc_dcqcn_config *config = dcqcn->config;
    if (now < dcqcn->period_ends)
        return;
    mrc_time passed = (now - dcqcn->period_ends) / config->period_ps + 1;
    dcqcn->period_ends += passed * config->period_ps;
    dcqcn->alpha *= power(1 - config->g, (uint64_t)passed);
    for (; passed && dcqcn->rate_bps < dcqcn->line_bps; passed--) {
        dcqcn->periods++;
        increase(dcqcn);
    }
}

void dcqcn_on_cnp(struct dcqcn *dcqcn, mrc_time now)
{
    const struct mrc_dcqcn_config *config = dcqcn->config;
    catch_up(dcqcn, now);
    /* One backlog draws many CNPs in a row. If each lowers the target, the link idles afterwards.
     */
    if (!config->hold_target || dcqcn->periods || dcqcn->byte_rounds)
        dcqcn->target_bps = dcqcn->rate_bps;
    dcqcn->rate_bps = MAX((double)config->min_rate_bps, dcqcn->rate_bps * (1 - dcqcn->alpha / 2));
    dcqcn->alpha = (1 - config->g) * dcqcn->alpha + config->g;
    dcqcn->period_ends = now + config->period_ps;
    dcqcn->bytes = dcqcn->periods = dcqcn->byte_rounds = 0;
}

void dcqcn_on_send(struct dcqcn *dcqcn, uint32_t wire_bytes, mrc_time now)
{
    catch_up(dcqcn, now);
    if (dcqcn->rate_bps >= dcqcn->line_bps)
        return;
    dcqcn->send_at = now + (mrc_time)(8e12 * wire_bytes / dcqcn->rate_bps);
    dcqcn->bytes += wire_bytes;
    if (dcqcn->bytes >= dcqcn->config->round_bytes) {
        dcqcn->bytes = 0;
        dcqcn->byte_rounds++;
        increase(dcqcn);
    }
}
