#include "source/stall_timer.h"

#include "base/watch.h"

#define WARN_AFTER EMLIO_SECOND

emlio_stall_timer emlio_stall_timer_start(int64_t timeout)
{
    return (emlio_stall_timer){.timeout = timeout, .since = emlio_now()};
}

emlio_status emlio_stall_timer_check(emlio_stall_timer *timer, emlio_source *source,
                                     const emlio_watch *watch, emlio_error *err)
{
    emlio_source_health health;
    emlio_source_report(source, &health);
    int64_t now = emlio_now();
    if (!timer->checked || health.progress != timer->progress) {
        timer->since = now;
        timer->progress = health.progress;
        timer->failures = health.failures;
        timer->checked = true;
    }
    /* An old failure that was got over is not the cause of this stall. */
    bool failing = health.failures != timer->failures || health.daemons_down > 0;
    const char *cause = failing              ? health.last_failure.message
                        : health.daemons > 0 ? "the daemon does not answer"
                                             : "reads do not return";
    if (now - timer->since >= timer->timeout)
        return emlio_fail(err, EMLIO_ESOURCE, "%s: no progress for %g s: %s", source->name,
                          emlio_seconds(timer->timeout), cause);
    if (failing && !timer->warned && now - timer->since >= WARN_AFTER) {
        timer->warned = true;
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s: %s; retrying for up to %g s", source->name,
                        cause, emlio_seconds(timer->timeout));
    }
    return emlio_watch_waiting(watch, err);
}
