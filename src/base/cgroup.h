/* What Linux's control groups allow a process. */
#ifndef EMLIO_BASE_CGROUP_H
#define EMLIO_BASE_CGROUP_H

#define EMLIO_OWN_CGROUPS "/proc/self/cgroup"
#define EMLIO_CGROUP_MOUNTS "/sys/fs/cgroup"

/* The tightest CPU quota, rounded up to whole CPUs, of the groups that the file `membership` lists
 * and of those above them. UINT_MAX if there is none. */
unsigned emlio_cgroup_cpus(const char *membership, const char *mounts);

#endif
