#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/util.h"
#include "emlio.h"
#include "support/test.h"

#define KINDS ",cpu=measured,dram=estimated,gpu=unavailable "
#define LOADER "emlio_event,node=a,monitor=1,role=loader,kind="

static const char sound[] =
    "emlio_monitor,node=a,monitor=1 version=1i,boot=\"b\",program=\"p\",pid=7i,interval=1,"
    "cpu_reason=\"a \\\"b\\\"\",cpu_idle_w=1.5 1772366400000000000\n"
    "emlio_energy,node=a,monitor=1" KINDS "seconds=1,uptime=5000000000i,cpu_j=10.25,dram_j=1,"
    "node_cpu_s=1,process_cpu_s=0.5,loader_cpu_s=0.25,interpolated=true 1772366401000000000\n"
    "emlio_energy,node=a,monitor=1,steps=1" KINDS
    "seconds=1,uptime=6000000000i,cpu_j=20,dram_j=1 1772366400500000000\n"
    "emlio_energy,node=a,monitor=2" KINDS
    "seconds=2,uptime=7000000000i,cpu_j=8,dram_j=2 1772366403000000000\n"
    "emlio_energy,node=b\\ c,monitor=3" KINDS
    "seconds=3,uptime=9000000000i,cpu_j=3,dram_j=3 1772366403000000000\n" LOADER
    "epoch_start label=\"s\",rank=0i,epoch=0i 1772366400100000000\n" LOADER
    "clock_offset label=\"s\",seconds=-0.5 1772366400100000001\n" LOADER
    "batch_received label=\"s\",rank=0i,epoch=0i,samples=4i 1772366400200000000\n" LOADER
    "epoch_end label=\"s\",rank=0i,epoch=0i,samples=4i,seconds=0.5 1772366400600000000\n" LOADER
    "epoch_start label=\"s\",rank=0i,epoch=1i 1772366400700000000\n"
    "emlio_event,node=a,monitor=1,role=monitor,kind=window label=\"w\",seconds=0 "
    "1772366400800000000\n";

static emlio_status report_on(const char *log, size_t size, const char *const *options, char **text)
{
    int fd = memfd_create("log", MFD_CLOEXEC);
    assert_int_equal(write(fd, log, size), size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    emlio_status rc =
        emlio_energy_report((const char *const[]){path, NULL}, options, NULL, text, NULL);
    close(fd);
    return rc;
}

static void expect_total(double joules)
{
    char *text;
    assert_int_equal(report_on(sound, strlen(sound), NULL, &text), EMLIO_OK);
    json_t *report = json_loads(text, 0, NULL);
    assert_true(json_real_value(json_object_get(json_object_get(report, "total"), "joules")) ==
                joules);
    json_decref(report);
    emlio_free(text);
}

static void the_default_is_json_and_counts_a_node_once(void **state)
{
    (void)state;
    expect_total(11.25 + 21 + 5 + 6);
}

static void wrong_calls_are_refused(void **state)
{
    (void)state;
    char *text;
    const char *const wrong[] = {"format=pdf", "start=soon", "intensity=-1", "colour=red"};
    for (size_t i = 0; i < EMLIO_COUNT(wrong); i++)
        assert_int_equal(report_on(sound, strlen(sound), (const char *[]){wrong[i], NULL}, &text),
                         EMLIO_EINVAL);
    assert_int_equal(emlio_energy_report(NULL, NULL, NULL, &text, NULL), EMLIO_EINVAL);
    assert_int_equal(report_on(sound, strlen(sound), (const char *[]){"end=5", NULL}, &text),
                     EMLIO_ESTATE);
}

static bool stop_at_third(void *calls, const emlio_event *event)
{
    (void)event;
    return ++*(int *)calls < 3;
}

static void the_watch_ends_a_wait_for_a_silent_pipe(void **state)
{
    (void)state;
    int ends[2], calls = 0;
    char path[32], *text;
    assert_int_equal(pipe(ends), 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    assert_int_equal(emlio_energy_report((const char *const[]){path, NULL}, NULL,
                                         &(emlio_watch){stop_at_third, &calls}, &text, NULL),
                     EMLIO_ECANCELED);
    close(ends[0]);
    close(ends[1]);
}

/* Digits are what reach the arithmetic, so most changes are to and from them. */
static void damage_of_any_kind_gives_a_report_or_an_error(void **state)
{
    (void)state;
    static const char bytes[] = "01234567890123456789e-.\\\" ,=i\n\xff";
    static const char *const formats[] = {"format=json", "format=table", "format=csv",
                                          "format=html"};
    int reports = 0;
    for (uint64_t trial = 0; trial < 3000; trial++) {
        char log[sizeof sound], *text;
        memcpy(log, sound, sizeof log);
        for (uint64_t change = 0; change <= trial % 13; change++) {
            uint64_t draw = emlio_hash_number(trial, change);
            size_t place = draw % (sizeof log - 1);
            while (change > 0 && log[place] && !strchr("0123456789", log[place]))
                place++;
            log[place] = bytes[(draw >> 32) % sizeof bytes];
        }
        const char *options[] = {formats[trial % 4], trial % 3 ? NULL : "start=1772366400.3", NULL};
        emlio_status rc = report_on(log, sizeof log - 1, options, &text);
        assert_true(rc == EMLIO_OK || rc == EMLIO_EDATA || rc == EMLIO_ESTATE);
        if (rc == EMLIO_OK) {
            assert_null(strstr(text, "nan "));
            reports++;
            emlio_free(text);
        }
    }
    assert_true(reports > 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_json_and_counts_a_node_once),
        cmocka_unit_test(wrong_calls_are_refused),
        cmocka_unit_test(the_watch_ends_a_wait_for_a_silent_pipe),
        cmocka_unit_test(damage_of_any_kind_gives_a_report_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
