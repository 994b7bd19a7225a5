#include "loader/stats.h"

#include "base/clock.h"
#include "base/jansson_io.h"
#include "loader/bottleneck.h"

/* Non-zero when memory runs out. */
static int add_bottleneck(json_t *stats, const emlio_timers *timers)
{
    emlio_time_fractions shares = emlio_time_fractions_of(timers);
    json_t *each = json_object();
    int failed = 0;
    for (size_t i = 0; i < EMLIO_BOTTLENECKS; i++)
        failed |= json_object_set_new(each, emlio_bottleneck_names[i], json_real(shares.of[i]));
    const char *name = emlio_bottleneck_names[emlio_bottleneck_of(&shares)];
    failed |= json_object_set_new(stats, "bottleneck", json_string(name));
    return failed | json_object_set_new(stats, "time_shares", each);
}

emlio_status emlio_stats_json(const emlio_counters *c, const emlio_pipeline_stats *load,
                              uint64_t budget, const emlio_source_health *health, json_t *energy,
                              char **json, emlio_error *err)
{
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"samples", c->samples},
        {"batches", c->batches},
        {"bad_samples", c->bad_samples},
        {"bytes_received", load->bytes_received},
        {"bytes_saved", load->bytes_saved},
        {"bytes_hedged", health->hedged_bytes},
        {"prefetch_bytes", budget},
        {"threads", c->threads},
        {"daemons_up", health->daemons - health->daemons_down},
        {"streams", health->streams},
        {"reconnects", health->reconnects - c->reconnects_before},
    };
    json_t *offset =
        health->has_clock ? json_real(emlio_seconds(health->clock_offset) * 1e3) : json_null();
    json_t *stats =
        json_pack("{sf sf so so}", "wait_seconds", emlio_seconds(c->waited), "rtt_ms",
                  emlio_seconds(health->rtt) * 1e3, "clock_offset_ms", offset, "energy", energy);
    emlio_timers timers = {.waited = c->waited,
                           .building = load->building,
                           .running = c->running,
                           .running_waited = c->running_waited,
                           .running_building = c->running_building,
                           .replying = health->reply_time,
                           .daemon_reading = health->storage_wait};
    int failed = !stats || add_bottleneck(stats, &timers);
    for (size_t i = 0; i < EMLIO_COUNT(counts) && !failed; i++)
        failed =
            json_object_set_new(stats, counts[i].key, json_integer((json_int_t)counts[i].value));
    json_t *from = c->cached && !failed ? json_object() : NULL;
    for (size_t i = 0; c->cached && i < EMLIO_TIERS; i++)
        failed |= json_object_set_new(from, emlio_tier_names[i],
                                      json_integer((json_int_t)c->bytes_from[i]));
    if (from)
        failed |= json_object_set_new(stats, "bytes_from", from);
    *json = failed ? NULL : emlio_json_dump(stats, JSON_REAL_PRECISION(9));
    json_decref(stats);
    return *json ? EMLIO_OK : emlio_fail_memory(err);
}
