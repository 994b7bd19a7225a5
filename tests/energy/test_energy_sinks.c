/* Sinks under load and under faults. Lines are numbered, so that each can be accounted for. */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"
#include "energy/sink.h"
#include "support/test.h"

enum {
    WRITERS = 4,
    EACH = 10000,
    LINES = WRITERS * EACH
};

#define LINE_FORMAT "emlio_event,role=daemon,kind=%s label=\"127.0.0.1:40000\",samples=256i %07d\n"

static struct {
    char folder[32], file[64], url[64];
    int listener; /* refuses connections until it is told to listen */
    pthread_t server;
    unsigned char seen[LINES];
} world;

static int set_up(void **state)
{
    (void)state;
    memset(&world, 0, sizeof world);
    snprintf(world.folder, sizeof world.folder, "/tmp/emlio-test-XXXXXX");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    world.listener = socket(AF_INET, SOCK_STREAM, 0);
    if (!mkdtemp(world.folder) || bind(world.listener, (struct sockaddr *)&address, size) != 0 ||
        getsockname(world.listener, (struct sockaddr *)&address, &size) != 0)
        return -1;
    snprintf(world.file, sizeof world.file, "%s/log", world.folder);
    snprintf(world.url, sizeof world.url, "http://127.0.0.1:%d/db", ntohs(address.sin_port));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    close(world.listener);
    return remove_tree(world.folder);
}

static bool is_tick(int number)
{
    return number % 100 == 0;
}

static emlio_span line_for(int number, char text[static 128])
{
    snprintf(text, 128, LINE_FORMAT, is_tick(number) ? "tick" : "batch_sent", number);
    return emlio_span_of(text);
}

/* A line that is not exactly one of ours is not noted, and so is missed. */
static void note(const char *line)
{
    char expected[128];
    const char *last = strrchr(line, ' ');
    long number = last ? strtol(last, NULL, 10) : -1;
    if (number >= 0 && number < LINES &&
        emlio_span_equal(line_for((int)number, expected), emlio_span_of(line)))
        world.seen[number]++;
}

static void note_file(void)
{
    FILE *file = fopen(world.file, "r");
    assert_non_null(file);
    for (char line[256]; fgets(line, sizeof line, file);)
        note(line);
    fclose(file);
}

static void *answer(void *argument)
{
    static const char reply[] = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
    for (int fd; (fd = accept(world.listener, NULL, NULL)) >= 0;) {
        FILE *request = fdopen(fd, "r");
        char line[256];
        long left = 0;
        while (fgets(line, sizeof line, request) && strcmp(line, "\r\n") != 0)
            if (strstr(line, "Content-Length:"))
                left = strtol(strchr(line, ' '), NULL, 10);
        for (; left > 0 && fgets(line, sizeof line, request); left -= (long)strlen(line))
            note(line);
        send(fd, reply, strlen(reply), MSG_NOSIGNAL);
        fclose(request);
    }
    return argument;
}

static void start_database(void)
{
    assert_int_equal(listen(world.listener, 64), 0);
    assert_int_equal(emlio_thread_start(&world.server, "database", answer, NULL, NULL), EMLIO_OK);
}

static void stop_database(void)
{
    shutdown(world.listener, SHUT_RDWR);
    pthread_join(world.server, NULL);
}

static emlio_sink *open_sink(const char *where, uint64_t spool_bytes)
{
    emlio_sink *sink;
    const emlio_sink_settings settings = {where, world.folder, spool_bytes};
    assert_int_equal(emlio_sink_open(&settings, &sink, NULL), EMLIO_OK);
    return sink;
}

static emlio_sink_state report(emlio_sink *sink)
{
    emlio_sink_state state;
    emlio_sink_report(sink, &state);
    return state;
}

static emlio_sink_state close_sink(emlio_sink *sink)
{
    emlio_sink_finish(sink);
    emlio_sink_write(sink, emlio_span_of("too late\n"));
    emlio_sink_state state = report(sink);
    emlio_sink_free(sink);
    return state;
}

#define WAIT_UNTIL(condition)                                                                      \
    for (int64_t deadline = emlio_now() + 60 * EMLIO_SECOND; !(condition); usleep(10000))          \
    assert_true(emlio_now() < deadline)

static bool says(emlio_sink *sink, const char *words)
{
    emlio_sink_state state = report(sink);
    return strstr(state.problem, words) != NULL;
}

static void write_lines(emlio_sink *sink, int first, int count)
{
    char text[128];
    for (int number = first; number < first + count; number++)
        emlio_sink_write(sink, line_for(number, text));
}

typedef struct writer {
    pthread_t thread;
    emlio_sink *sink;
    int first;
} writer;

static void *write_share(void *argument)
{
    const writer *w = argument;
    write_lines(w->sink, w->first, EACH);
    return NULL;
}

/* Two threads to each sink. */
static void write_all_lines(emlio_sink *a, emlio_sink *b)
{
    writer writers[WRITERS];
    for (int i = 0; i < WRITERS; i++) {
        writers[i] = (writer){.sink = i % 2 ? a : b, .first = i * EACH};
        assert_int_equal(
            emlio_thread_start(&writers[i].thread, "writer", write_share, &writers[i], NULL), 0);
    }
    for (int i = 0; i < WRITERS; i++)
        pthread_join(writers[i].thread, NULL);
}

static void sinks_share_a_file(void **state)
{
    (void)state;
    emlio_sink *a = open_sink(world.file, 0), *b = open_sink(world.file, 0);
    write_all_lines(a, b);
    assert_int_equal(close_sink(a).written + close_sink(b).written, LINES);
    note_file();
    for (int i = 0; i < LINES; i++)
        assert_int_equal(world.seen[i], 1);
}

static void a_forked_child_writes_nothing(void **state)
{
    (void)state;
    emlio_sink *sink = open_sink(world.file, 0);
    write_lines(sink, 0, 1);
    pid_t child = fork();
    if (child == 0) {
        write_lines(sink, 1, 1);
        _exit(close_sink(sink).waiting != 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    close_sink(sink);
    note_file();
    assert_memory_equal(world.seen, "\1\0", 2);
}

static void a_stalled_file_holds_up_nobody_and_bounds_memory(void **state)
{
    (void)state;
    emlio_sink *sink = open_sink(world.file, 0);
    int holder = open(world.file, O_RDWR);
    assert_int_equal(flock(holder, LOCK_EX), 0);
    for (int i = 0; i < 5; i++)
        write_lines(sink, 0, LINES);
    char text[128];
    emlio_sink_state full = report(sink);
    assert_int_equal(full.waiting + full.dropped, 5 * LINES);
    assert_in_range(full.waiting * line_for(1, text).size, 12 * EMLIO_MIB, 13 * EMLIO_MIB);

    emlio_sink_finish(sink);
    emlio_sink_state last = report(sink);
    assert_true(says(sink, "stalled"));
    assert_int_equal(last.dropped, 5 * LINES);
    assert_int_equal(last.waiting + last.written, 0);
    emlio_sink_free(sink);

    /* The thread that was left behind writes what it has, and frees the sink. */
    close(holder);
    WAIT_UNTIL((note_file(), world.seen[0] > 0));
}

static void sinks_share_a_spool_through_an_outage(void **state)
{
    (void)state;
    emlio_sink *a = open_sink(world.url, EMLIO_GIB), *b = open_sink(world.url, EMLIO_GIB);
    write_all_lines(a, b);
    WAIT_UNTIL(says(a, "connect") && says(b, "connect"));
    assert_int_equal(close_sink(a).dropped, 0);
    start_database();
    WAIT_UNTIL(report(b).written >= LINES && report(b).waiting == 0);
    emlio_sink_state last = close_sink(b);
    stop_database();
    assert_int_equal(last.written, LINES);
    assert_string_equal(last.problem, "");
    for (int i = 0; i < LINES; i++)
        assert_int_equal(world.seen[i], 1);
}

static void a_full_spool_keeps_ticks_and_counts_its_loss(void **state)
{
    (void)state;
    const uint64_t limit = 256 * EMLIO_KIB;
    emlio_sink *sink = open_sink(world.url, limit);
    write_lines(sink, 0, LINES);
    emlio_sink_state first = close_sink(sink);
    assert_non_null(strstr(first.problem, "spool was full"));
    assert_int_equal(first.waiting + first.dropped, LINES);

    start_database();
    sink = open_sink(world.url, limit);
    WAIT_UNTIL(report(sink).written == first.waiting);
    assert_int_equal(close_sink(sink).waiting, 0);
    stop_database();
    uint64_t lines = 0, bytes = 0;
    for (int i = 0; i < LINES; i++) {
        char text[128];
        assert_true(world.seen[i] || !is_tick(i));
        lines += world.seen[i] != 0;
        bytes += world.seen[i] ? line_for(i, text).size : 0;
    }
    assert_int_equal(lines, first.waiting);
    assert_in_range(bytes, limit / 4 * 3, limit);
}

int main(void)
{
    setenv("no_proxy", "127.0.0.1", 1);
    unsetenv("INFLUX_TOKEN");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(sinks_share_a_file, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_forked_child_writes_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stalled_file_holds_up_nobody_and_bounds_memory, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(sinks_share_a_spool_through_an_outage, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_full_spool_keeps_ticks_and_counts_its_loss, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
