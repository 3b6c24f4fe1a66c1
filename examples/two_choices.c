/* A path policy of your own: look at two paths, and take the one with the shorter round trip.
 *
 *     mrc compare lossy-path --vary path_policy=spray,rtt,examples/two_choices.c
 */
#include <mrc_path_policy.h>

/* A measurement counts for less as it ages, so that a path that was slow gets another chance. */
static int64_t cost(const struct mrc_path *path, int64_t now_ps)
{
    return path->rtt_ps - (now_ps - path->used_ps) / 8;
}

static uint32_t select_path(struct mrc_path_choice *choice)
{
    /* Path 0 is the one whose turn it is. Its rival is any other. */
    uint32_t rival = choice->count > 1 ? 1 + choice->random % (choice->count - 1) : 0;
    int64_t gain =
        cost(choice->paths[0], choice->now_ps) - cost(choice->paths[rival], choice->now_ps);
    uint32_t chosen = gain > choice->base_rtt_ps / 4 ? rival : 0;
    choice->want_sample = choice->now_ps - choice->paths[chosen]->sampled_ps > choice->base_rtt_ps;
    return chosen;
}

const struct mrc_path_policy mrc_path_policy = {.abi = MRC_PATH_POLICY_ABI, .select = select_path};
