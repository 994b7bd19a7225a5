/* A database keeps one point for each series and time. So each monitor is a series of its own, a
 * step of the clock begins another, and no two events are given the same nanosecond. */
#include "energy/log_writer.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/util.h"
#include "energy/line_protocol.h"

enum {
    LOG_VERSION = 1
};

struct emlio_log_writer {
    emlio_sink *sink;
    char node[256], program[256], id[17];
    pid_t pid;
    emlio_energy_kind kinds[EMLIO_COMPONENTS];

    pthread_mutex_t lock;
    emlio_bytes text;
    unsigned steps;
    int64_t latest_event;
};

/* Takes the lock. */
static emlio_lp_writer begin(emlio_log_writer *journal, const char *measurement)
{
    pthread_mutex_lock(&journal->lock);
    journal->text.size = 0;
    emlio_lp_writer line = emlio_lp_begin(&journal->text, measurement);
    emlio_lp_tag(&line, "node", journal->node);
    emlio_lp_tag(&line, "monitor", journal->id);
    if (journal->steps > 0) {
        char steps[16];
        snprintf(steps, sizeof steps, "%u", journal->steps);
        emlio_lp_tag(&line, "steps", steps);
    }
    return line;
}

static void end(emlio_log_writer *journal, emlio_lp_writer *line, int64_t time)
{
    emlio_lp_end(line, time);
    if (journal->text.failed)
        emlio_bytes_free(&journal->text);
    else
        emlio_sink_write(journal->sink, emlio_bytes_span(&journal->text));
    pthread_mutex_unlock(&journal->lock);
}

static void describe(emlio_lp_writer *line, const char *component, const emlio_provenance *basis)
{
    char key[32];
    snprintf(key, sizeof key, "%s_reason", component);
    emlio_lp_text(line, key, basis->reason);
    snprintf(key, sizeof key, "%s_remedy", component);
    emlio_lp_text(line, key, basis->remedy);
    snprintf(key, sizeof key, "%s_idle_w", component);
    emlio_lp_number(line, key, basis->idle_watts);
}

void emlio_log_writer_begin(emlio_log_writer *journal,
                            const emlio_provenance bases[EMLIO_COMPONENTS], int64_t interval)
{
    char boot[64];
    emlio_read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    emlio_lp_writer line = begin(journal, "emlio_monitor");
    emlio_lp_integer(&line, "version", LOG_VERSION);
    emlio_lp_text(&line, "boot", boot);
    emlio_lp_text(&line, "program", journal->program);
    emlio_lp_integer(&line, "pid", journal->pid);
    emlio_lp_text(&line, "gpus", bases[EMLIO_GPU].devices);
    emlio_lp_number(&line, "interval", emlio_seconds(interval));
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        journal->kinds[c] = bases[c].kind;
        describe(&line, emlio_component_names[c], &bases[c]);
    }
    end(journal, &line, emlio_read_clock(CLOCK_REALTIME));
}

void emlio_log_writer_tick(emlio_log_writer *journal, const emlio_tick *tick)
{
    emlio_lp_writer line = begin(journal, "emlio_energy");
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        emlio_lp_tag(&line, emlio_component_names[c], emlio_energy_kind_names[journal->kinds[c]]);
    emlio_lp_number(&line, "seconds", tick->tally.seconds);
    emlio_lp_integer(&line, "uptime", tick->end);
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        emlio_lp_number(&line, emlio_quantity_fields[q], tick->tally.amounts[q]);
    emlio_lp_flag(&line, "interpolated", tick->interpolated);
    end(journal, &line, tick->wall_end);
}

void emlio_log_writer_event(emlio_log_writer *journal, const emlio_log_event *h)
{
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {{"rank", h->rank},
                  {"epoch", h->epoch},
                  {"step", h->step},
                  {"samples", h->samples},
                  {"bytes", h->bytes}};
    emlio_lp_writer line = begin(journal, "emlio_event");
    emlio_lp_tag(&line, "role", h->role);
    emlio_lp_tag(&line, "kind", h->kind);
    emlio_lp_text(&line, "label", h->name);
    for (size_t i = 0; i < EMLIO_COUNT(counts); i++)
        if (counts[i].value >= 0)
            emlio_lp_integer(&line, counts[i].key, counts[i].value);
    emlio_lp_number(&line, "seconds", h->seconds);
    int64_t now = emlio_read_clock(CLOCK_REALTIME);
    journal->latest_event = EMLIO_MAX(now, journal->latest_event + 1);
    end(journal, &line, journal->latest_event);
}

void emlio_log_writer_step(emlio_log_writer *journal)
{
    pthread_mutex_lock(&journal->lock);
    journal->steps++;
    journal->latest_event = 0;
    pthread_mutex_unlock(&journal->lock);
}

emlio_sink *emlio_log_writer_sink(const emlio_log_writer *journal)
{
    return journal->sink;
}

emlio_status emlio_log_writer_open(const emlio_sink_settings *settings, const char *node,
                                   const char *program, pid_t pid, emlio_log_writer **out,
                                   emlio_error *err)
{
    emlio_log_writer *journal = calloc(1, sizeof *journal);
    if (!journal)
        return emlio_fail_memory(err);
    uint64_t id;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        id = emlio_hash_number((uint64_t)emlio_now(), (uint64_t)getpid());
    snprintf(journal->id, sizeof journal->id, "%016" PRIx64, id);
    snprintf(journal->node, sizeof journal->node, "%s", node);
    snprintf(journal->program, sizeof journal->program, "%s", program);
    journal->pid = pid;
    pthread_mutex_init(&journal->lock, NULL);
    emlio_status rc = emlio_sink_open(settings, &journal->sink, err);
    if (rc != EMLIO_OK) {
        emlio_log_writer_free(journal);
        return rc;
    }
    *out = journal;
    return EMLIO_OK;
}

void emlio_log_writer_free(emlio_log_writer *journal)
{
    if (!journal)
        return;
    emlio_sink_free(journal->sink);
    emlio_bytes_free(&journal->text);
    pthread_mutex_destroy(&journal->lock);
    free(journal);
}
