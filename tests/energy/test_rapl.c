/* Wraps and resets, and the choice between powercap and perf events under a made-up /sys. There the
 * RAPL events are described as the kernel's CPU clock, so they are really opened and read. */
#include <string.h>

#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/util.h"
#include "energy/counter.h"
#include "energy/rapl.h"
#include "support/test.h"

#define PMU "bus/event_source/devices/power/"
#define ZONE "class/powercap/intel-rapl:0/"
#define PACKAGE_RANGE UINT64_C(262143328850)
#define JOULE UINT64_C(1000000)

static void wraps_are_exact_after_any_stall_within_one_range(void **state)
{
    (void)state;
    emlio_counter counter = {.unit = 1e-6, .range = PACKAGE_RANGE};
    uint64_t used = 0;
    int64_t now = 0;
    emlio_counter_start(&counter, 0, now);
    for (uint64_t i = 0; i < 100000; i++) {
        uint64_t milliseconds = i % 100 ? 100 : emlio_mix(i) % 500000, watts = emlio_mix(~i) % 500;
        now += (int64_t)milliseconds * EMLIO_MS;
        used += watts * milliseconds * 1000;
        emlio_counter_advance(&counter, used % PACKAGE_RANGE, now);
    }
    assert_true(used > 100 * PACKAGE_RANGE);
    assert_true(fabs(counter.joules - (double)used / 1e6) < 0.01);
}

static void a_fall_adds_only_what_could_have_been_used(void **state)
{
    (void)state;
    const struct {
        uint64_t range, readings[4], joules;
    } cases[] = {
        {PACKAGE_RANGE, {90000, 90010, 4, 14}, 24},            /* reset to zero */
        {PACKAGE_RANGE, {90000, 90010, 1500, 1510}, 20},       /* set back */
        {PACKAGE_RANGE, {90000, 90010, 90009, 90019}, 20},     /* a little */
        {PACKAGE_RANGE, {90000, 90010, 0, 90030}, 30},         /* one wrong reading */
        {0, {90000, 90010, 4, 14}, 24},                        /* no range */
        {1000 * JOULE, {90000, 90010, 500, 510}, 20},          /* a range that is wrong */
        {100000 * JOULE, {75000, 95000, 15000, 35000}, 60000}, /* far above any CPU, but steady */
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        emlio_counter counter = {.unit = 1e-6, .range = cases[i].range};
        emlio_counter_start(&counter, cases[i].readings[0] * JOULE, 0);
        for (int r = 1; r < 4; r++)
            emlio_counter_advance(&counter, cases[i].readings[r] * JOULE, r * (100 * EMLIO_MS));
        assert_int_equal(llround(counter.joules), cases[i].joules);
    }
}

static void put(const char *sys, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", sys, name);
    char *slash = strrchr(path, '/');
    *slash = '\0';
    assert_true(emlio_make_folders(path));
    *slash = '/';
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

/* The clock counts nanoseconds, so each CPU in the mask seems to draw 100 W. */
static int make_sys(void **state)
{
    const char *temporary = getenv("TMPDIR");
    char *sys;
    if (asprintf(&sys, "%s/emlio-XXXXXX", temporary ? temporary : "/tmp") < 0)
        return -1;
    *state = sys;
    umask(022);
    if (!mkdtemp(sys) || chmod(sys, 0755) != 0)
        return -1;
    put(sys, PMU "type", "1");
    put(sys, PMU "cpumask", "0");
    put(sys, PMU "events/energy-pkg", "event=0x00");
    put(sys, PMU "events/energy-pkg.scale", "1.0e-7");
    put(sys, "devices/system/cpu/cpu0/topology/physical_package_id", "0");
    return 0;
}

static int remove_sys(void **state)
{
    int failed = remove_tree(*state);
    free(*state);
    return failed;
}

static bool may_count(int cpu)
{
    struct perf_event_attr clock = {.type = PERF_TYPE_SOFTWARE, .size = sizeof clock};
    int event = (int)syscall(SYS_perf_event_open, &clock, -1, cpu, -1, 0);
    return event >= 0 && close(event) == 0;
}

static int lowest_free_descriptor(void)
{
    int fd = open("/", O_RDONLY | O_CLOEXEC);
    close(fd);
    return fd;
}

/* The counting begins within the opening and ends within the read, however long those take. */
static void expect_watts(const char *sys, double cpu, double dram)
{
    emlio_provenance bases[EMLIO_COMPONENTS];
    double amounts[EMLIO_QUANTITIES] = {0};
    int descriptor = lowest_free_descriptor();
    int64_t before = emlio_now();
    emlio_rapl *rapl = emlio_rapl_open_at(sys, bases);
    assert_non_null(rapl);
    int64_t opened = emlio_now();
    nanosleep(&(struct timespec){.tv_nsec = 30 * EMLIO_MS}, NULL);
    double least = emlio_seconds(emlio_now() - opened);
    assert_true(emlio_rapl_read(rapl, amounts));
    double most = emlio_seconds(emlio_now() - before);
    emlio_rapl_close(rapl);
    const double watts[] = {cpu, dram};
    for (int c = EMLIO_CPU; c <= EMLIO_DRAM; c++) {
        assert_int_equal(bases[c].kind, watts[c] > 0 ? EMLIO_MEASURED : EMLIO_UNAVAILABLE);
        assert_true(amounts[c] >= 0.995 * watts[c] * least);
        assert_true(amounts[c] <= 1.005 * watts[c] * most);
    }
    assert_int_equal(lowest_free_descriptor(), descriptor);
}

static void expect_nothing(const char *sys, const char *reason, const char *remedy)
{
    emlio_provenance bases[EMLIO_COMPONENTS];
    int descriptor = lowest_free_descriptor();
    assert_null(emlio_rapl_open_at(sys, bases));
    const emlio_provenance *cpu = &bases[EMLIO_CPU];
    assert_int_equal(cpu->kind, EMLIO_UNAVAILABLE);
    assert_int_equal(bases[EMLIO_DRAM].kind, EMLIO_UNAVAILABLE);
    if (!strstr(cpu->reason, reason) || !strstr(cpu->remedy, remedy))
        fail_msg("%s; %s", cpu->reason, cpu->remedy);
    assert_int_equal(lowest_free_descriptor(), descriptor);
}

static void perf_serves_where_powercap_is_absent_or_unreadable(void **state)
{
    if (!may_count(0))
        skip();
    expect_watts(*state, 100, 0);
    put(*state, ZONE "name", "package-0");
    put(*state, PMU "events/energy-ram", "event=0x00");
    put(*state, PMU "events/energy-ram.scale", "2.3283064365386962890625e-10");
    put(*state, PMU "events/energy-psys", "event=0x00");
    put(*state, PMU "events/energy-psys.scale", "1");
    expect_watts(*state, 100, 1e9 / 0x1p32);
}

static void perf_adds_sockets_and_dies_but_not_chiplets(void **state)
{
    if (!may_count(0) || !may_count(1))
        skip();
    const char *socket = "devices/system/cpu/cpu1/topology/physical_package_id";
    put(*state, PMU "cpumask", "0,1");
    put(*state, socket, "1");
    expect_watts(*state, 200, 0);
    put(*state, PMU "cpumask", "0-1");
    put(*state, socket, "0");
    expect_watts(*state, 100, 0);
    put(*state, PMU "events/energy-ram", "event=0x00");
    put(*state, PMU "events/energy-ram.scale", "1e-8");
    expect_watts(*state, 200, 20);
}

static void perf_gives_nothing_if_one_cpu_fails_or_nothing_moves(void **state)
{
    if (!may_count(0))
        skip();
    put(*state, PMU "cpumask", "0,99999");
    put(*state, "devices/system/cpu/cpu99999/topology/physical_package_id", "1");
    expect_nothing(*state, "cannot be opened on CPU 99999", "modprobe");
    put(*state, PMU "cpumask", "0");
    put(*state, PMU "events/energy-pkg", "event=0x09"); /* PERF_COUNT_SW_DUMMY */
    expect_nothing(*state, "do not move", "physical machine");
}

static void perf_without_the_privilege_names_the_remedy(void **state)
{
    bool was_root = geteuid() == 0 && seteuid(65534) == 0, allowed = may_count(0);
    emlio_provenance bases[EMLIO_COMPONENTS];
    emlio_rapl_close(emlio_rapl_open_at(*state, bases));
    assert_true(!was_root || seteuid(0) == 0);
    assert_int_equal(bases[EMLIO_CPU].kind, allowed ? EMLIO_MEASURED : EMLIO_UNAVAILABLE);
    assert_true(allowed || strstr(bases[EMLIO_CPU].remedy, "perf_event_paranoid"));
}

static void a_description_that_is_not_understood_opens_nothing(void **state)
{
    const char *const cases[][3] = {
        {PMU "type", "", "1"},
        {PMU "cpumask", "", "0"},
        {PMU "cpumask", "0,", "0"},
        {PMU "cpumask", "3-1", "0"},
        {PMU "cpumask", "-1", "0"},
        {PMU "cpumask", "0-99999", "0"},
        {PMU "cpumask", "0,7", "0"}, /* whose socket is unknown */
        {PMU "events/energy-pkg", "event=", "event=0"},
        {PMU "events/energy-pkg", "event=0x02,umask=0x01", "event=0"},
        {PMU "events/energy-pkg.scale", "0", "1"},
        {PMU "events/energy-pkg.scale", "joules", "1"},
    };
    for (size_t i = 0; i < EMLIO_COUNT(cases); i++) {
        put(*state, cases[i][0], cases[i][1]);
        expect_nothing(*state, "not understood", "modprobe");
        put(*state, cases[i][0], cases[i][2]);
    }
}

static void the_kernels_zones_are_dropped_if_they_do_not_move(void **state)
{
    put(*state, ZONE "name", "package-0");
    put(*state, ZONE "energy_uj", "12345");
    expect_nothing(*state, "do not move", "physical machine");
}

static void an_empty_sys_has_no_counters(void **state)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/devices", (char *)*state);
    expect_nothing(path, "there are no RAPL counters", "virtual machines");
}

#define WITH_SYS(test) cmocka_unit_test_setup_teardown(test, make_sys, remove_sys)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wraps_are_exact_after_any_stall_within_one_range),
        cmocka_unit_test(a_fall_adds_only_what_could_have_been_used),
        WITH_SYS(perf_serves_where_powercap_is_absent_or_unreadable),
        WITH_SYS(perf_adds_sockets_and_dies_but_not_chiplets),
        WITH_SYS(perf_gives_nothing_if_one_cpu_fails_or_nothing_moves),
        WITH_SYS(perf_without_the_privilege_names_the_remedy),
        WITH_SYS(a_description_that_is_not_understood_opens_nothing),
        WITH_SYS(the_kernels_zones_are_dropped_if_they_do_not_move),
        WITH_SYS(an_empty_sys_has_no_counters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
