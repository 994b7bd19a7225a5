/* A database keeps one point for each series and time. So each monitor is a series of its own, a
 * step of the clock begins another, and no two events are given the same nanosecond. */
#include "energy/log_writer.h"

#include <inttypes.h>
#include <stdio.h>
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

/* Takes the lock, which `end` gives back. */
static emlio_lp_writer begin(emlio_log_writer *writer, const char *measurement)
{
    pthread_mutex_lock(&writer->lock);
    writer->text.size = 0;
    emlio_lp_writer line = emlio_lp_begin(&writer->text, measurement);
    emlio_lp_tag(&line, "node", writer->node);
    emlio_lp_tag(&line, "monitor", writer->id);
    if (writer->steps > 0) {
        char steps[16];
        snprintf(steps, sizeof steps, "%u", writer->steps);
        emlio_lp_tag(&line, "steps", steps);
    }
    return line;
}

static void end(emlio_log_writer *writer, emlio_lp_writer *line, int64_t time)
{
    emlio_lp_end(line, time);
    if (writer->text.failed)
        emlio_bytes_free(&writer->text);
    else
        emlio_sink_write(writer->sink, emlio_bytes_span(&writer->text));
    pthread_mutex_unlock(&writer->lock);
}

static void describe(emlio_lp_writer *line, const char *component, const emlio_provenance *prov)
{
    char key[32];
    snprintf(key, sizeof key, "%s_reason", component);
    emlio_lp_text(line, key, prov->reason);
    snprintf(key, sizeof key, "%s_remedy", component);
    emlio_lp_text(line, key, prov->remedy);
    snprintf(key, sizeof key, "%s_idle_w", component);
    emlio_lp_number(line, key, prov->idle_watts);
}

void emlio_log_writer_begin(emlio_log_writer *writer, const emlio_provenance *provs,
                            int64_t interval)
{
    char boot[64];
    emlio_read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    emlio_lp_writer line = begin(writer, "emlio_monitor");
    emlio_lp_integer(&line, "version", LOG_VERSION);
    emlio_lp_text(&line, "boot", boot);
    emlio_lp_text(&line, "program", writer->program);
    emlio_lp_integer(&line, "pid", writer->pid);
    emlio_lp_text(&line, "gpus", provs[EMLIO_GPU].devices);
    emlio_lp_number(&line, "interval", emlio_seconds(interval));
    for (int c = 0; c < EMLIO_COMPONENTS; c++) {
        writer->kinds[c] = provs[c].kind;
        describe(&line, emlio_component_names[c], &provs[c]);
    }
    end(writer, &line, emlio_read_clock(CLOCK_REALTIME));
}

void emlio_log_writer_tick(emlio_log_writer *writer, const emlio_tick *tick)
{
    emlio_lp_writer line = begin(writer, "emlio_energy");
    for (int c = 0; c < EMLIO_COMPONENTS; c++)
        emlio_lp_tag(&line, emlio_component_names[c], emlio_energy_kind_names[writer->kinds[c]]);
    emlio_lp_number(&line, "seconds", tick->totals.seconds);
    emlio_lp_integer(&line, "uptime", tick->end);
    for (int q = 0; q < EMLIO_QUANTITIES; q++)
        emlio_lp_number(&line, emlio_quantity_fields[q], tick->totals.amounts[q]);
    emlio_lp_flag(&line, "interpolated", tick->interpolated);
    end(writer, &line, tick->wall_end);
}

void emlio_log_writer_event(emlio_log_writer *writer, const emlio_log_event *event)
{
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {{"rank", event->rank},
                  {"epoch", event->epoch},
                  {"step", event->step},
                  {"samples", event->samples},
                  {"bytes", event->bytes}};
    emlio_lp_writer line = begin(writer, "emlio_event");
    emlio_lp_tag(&line, "role", event->role);
    emlio_lp_tag(&line, "kind", event->kind);
    emlio_lp_text(&line, "label", event->name);
    for (size_t i = 0; i < EMLIO_COUNT(counts); i++)
        if (counts[i].value >= 0)
            emlio_lp_integer(&line, counts[i].key, counts[i].value);
    emlio_lp_number(&line, "seconds", event->seconds);
    int64_t now = emlio_read_clock(CLOCK_REALTIME);
    writer->latest_event = EMLIO_MAX(now, writer->latest_event + 1);
    end(writer, &line, writer->latest_event);
}

void emlio_log_writer_clock_step(emlio_log_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->steps++;
    writer->latest_event = 0;
    pthread_mutex_unlock(&writer->lock);
}

emlio_status emlio_log_writer_open(const emlio_sink_settings *settings, const char *node,
                                   const char *program, pid_t pid, emlio_log_writer *writer,
                                   emlio_error *err)
{
    *writer = (emlio_log_writer){.node = node, .pid = pid, .lock = PTHREAD_MUTEX_INITIALIZER};
    uint64_t id;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        id = emlio_hash_number((uint64_t)emlio_now(), (uint64_t)getpid());
    snprintf(writer->id, sizeof writer->id, "%016" PRIx64, id);
    snprintf(writer->program, sizeof writer->program, "%s", program);
    return emlio_sink_open(settings, &writer->sink, err);
}

void emlio_log_writer_close(emlio_log_writer *writer)
{
    emlio_sink_free(writer->sink);
    emlio_bytes_free(&writer->text);
}
