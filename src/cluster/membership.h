/* Who is in a cluster: a list of addresses, or whatever one DNS name stands for. */
#ifndef EMLIO_CLUSTER_MEMBERSHIP_H
#define EMLIO_CLUSTER_MEMBERSHIP_H

#include "base/strvec.h"
#include "net/socket.h"

/* Whether the answer below can change. */
bool emlio_membership_is_dynamic(const char *peers);

/* `peers` is as for --peers, and `listener` is this daemon's socket. The members are sorted, and
 * yours to free whatever happens. `*self` is SIZE_MAX if a look-up does not give this daemon. */
emlio_status emlio_membership_find(const char *peers, int listener, emlio_strvec *members,
                                   size_t *self, emlio_error *err);

#endif
