/* Who is in a cluster: --peers is a list of addresses, or one DNS name that stands for them all. */
#ifndef EMLIO_CLUSTER_MEMBERSHIP_H
#define EMLIO_CLUSTER_MEMBERSHIP_H

#include "cluster/cached_dataset.h"

static inline bool emlio_membership_is_dynamic(const char *peers)
{
    return !strchr(peers, ',');
}

/* Gives the dataset the members that --peers stands for now. */
emlio_status emlio_membership_refresh(emlio_cached_dataset *dataset, emlio_error *err);

#endif
