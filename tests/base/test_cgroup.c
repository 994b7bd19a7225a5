#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/cgroup.h"
#include "base/files.h"
#include "base/util.h"
#include "support/test.h"

static void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    char *slash = strrchr(path, '/');
    *slash = '\0';
    assert_true(emlio_make_folders(path));
    *slash = '/';
    assert_true(emlio_atomic_write(path, emlio_span_of(text)));
}

static void the_tightest_quota_above_a_process_counts(void **state)
{
    (void)state;
    static const struct {
        const char *membership, *files[3][2];
        unsigned cpus;
    } cases[] = {
        {"0::/\n", {{"fs/cpu.max", "250000 100000\n"}}, 3}, /* in a namespace */
        {"0::/\n", {{"fs/cpu.max", "max 100000\n"}}, UINT_MAX},
        {"0::/a.slice/b.service\n", {{"fs/a.slice/b.service/cpu.max", "200000 100000\n"}}, 2},
        {"0::/a/b:c\n", {{"fs/a/cpu.max", "1000 100000"}, {"fs/a/b:c/cpu.max", "max 100000"}}, 1},
        {"0::/a/b\n", {{"fs/a/cpu.max", "800000 100000"}, {"fs/a/b/cpu.max", "200000 50000"}}, 4},
        {"0::/a\n", {{"fs/other/cpu.max", "100000 100000"}, {"cpu.max", "1 1"}}, UINT_MAX},
        {"5:cpuset:/other\n4:cpuacct,cpu:/a\n1:name=systemd:/other\n",
         {{"fs/cpu/a/cpu.cfs_quota_us", "500000\n"},
          {"fs/cpu/a/cpu.cfs_period_us", "100000\n"},
          {"fs/cpu/cpu.cfs_quota_us", "-1\n"}},
         5},
        {"4:cpu,cpuacct:/docker/1f\n", /* mounted as the container's root */
         {{"fs/cpu/cpu.cfs_quota_us", "600000\n"}, {"fs/cpu/cpu.cfs_period_us", "100000\n"}},
         6},
        {"", {{"fs/cpu.max", "700000 100000"}}, 7},
        {"junk\n0:\n", {{"fs/cpu.max", "700000 0"}}, UINT_MAX},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        char root[] = "/tmp/emlio-cgroup-XXXXXX", membership[64], mounts[64];
        assert_non_null(mkdtemp(root));
        write_file(root, "cgroup", cases[i].membership);
        for (size_t j = 0; j < EMLIO_COUNT(cases[i].files) && cases[i].files[j][0]; j++)
            write_file(root, cases[i].files[j][0], cases[i].files[j][1]);
        snprintf(membership, sizeof membership, "%s/cgroup", root);
        snprintf(mounts, sizeof mounts, "%s/fs", root);
        unsigned cpus = emlio_cgroup_cpus(membership, mounts);
        assert_int_equal(remove_tree(root), 0);
        assert_int_equal(cpus, cases[i].cpus);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_quota_above_a_process_counts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
