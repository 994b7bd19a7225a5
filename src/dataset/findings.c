#include "dataset/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/util.h"

enum {
    MAX_REFUSALS = 20,
    RECENT_REASONS = 8
};

static const char *keep_reason(emlio_strvec *reasons, const char *reason)
{
    size_t count = reasons->count;
    for (size_t i = count - EMLIO_MIN(count, RECENT_REASONS); i < count; i++)
        if (strcmp(reasons->items[i], reason) == 0)
            return reasons->items[i];
    return emlio_strvec_add(reasons, reason) ? reasons->items[count] : NULL;
}

void emlio_findings_name_ignored(emlio_findings *findings, const char *file, const char *reason)
{
    const char *kept = keep_reason(&findings->reasons, reason);
    findings->failed |= !kept || !EMLIO_VEC_PUSH(&findings->ignored_reasons, kept) ||
                        !emlio_strvec_add(&findings->ignored_files, file);
}

void emlio_findings_ignore(emlio_findings *findings, const char *file, const char *reason)
{
    findings->ignored++;
    emlio_findings_name_ignored(findings, file, reason);
}

EMLIO_PRINTF(1, 0)
static emlio_error compose(const char *format, va_list args)
{
    emlio_error line;
    char raw[sizeof line.message];
    vsnprintf(raw, sizeof raw, format, args);
    emlio_error_set(&line, EMLIO_EINVAL, "%s", raw);
    return line;
}

void emlio_findings_refuse(emlio_findings *findings, emlio_status status, const char *format, ...)
{
    if (findings->refusals.count == MAX_REFUSALS)
        return;
    va_list args;
    va_start(args, format);
    emlio_error line = compose(format, args);
    va_end(args);
    if (findings->refusals.count == 0)
        findings->refusal_status = status;
    if (emlio_names_find(emlio_strvec_view(&findings->refusals), line.message) < 0)
        findings->failed |= !emlio_strvec_add(&findings->refusals, line.message);
}

void emlio_findings_doubt_labels(emlio_findings *findings, const char *format, ...)
{
    if (findings->label_doubt)
        return;
    va_list args;
    va_start(args, format);
    emlio_error line = compose(format, args);
    va_end(args);
    findings->label_doubt = strdup(line.message);
    findings->failed |= !findings->label_doubt;
}

void emlio_findings_add_unmet(emlio_findings *findings, const emlio_stated_count *count)
{
    EMLIO_VEC_EACH (known, &findings->unmet)
        if (known->shards == count->shards && known->samples == count->samples &&
            strcmp(known->prefix, count->prefix) == 0)
            return;
    if (findings->unmet.count == EMLIO_MAX_UNMET_COUNTS) {
        emlio_refuse_data(findings,
                          "more than %d series lack shards, such as %s*: take those that are "
                          "there with #partial=true",
                          EMLIO_MAX_UNMET_COUNTS, count->prefix);
        return;
    }
    emlio_stated_count copy = {strdup(count->prefix), count->shards, count->samples};
    if (copy.prefix && EMLIO_VEC_PUSH(&findings->unmet, copy))
        return;
    free(copy.prefix);
    findings->failed = true;
}

void emlio_findings_take_unmet(emlio_findings *to, emlio_findings *from)
{
    to->unmet = from->unmet;
    memset(&from->unmet, 0, sizeof from->unmet);
}

emlio_status emlio_findings_check(const emlio_findings *findings, emlio_error *err)
{
    if (findings->failed)
        return emlio_fail_memory(err);
    if (findings->refusals.count == 0)
        return EMLIO_OK;
    char *const *all = findings->refusals.items;
    size_t count = findings->refusals.count;
    return emlio_fail(err, findings->refusal_status, "%s%s%s%s", all[0],
                      count > 1 ? ". Also, " : "", count > 1 ? all[1] : "",
                      count > 2 ? ". `emlio info` names further reasons" : "");
}

void emlio_findings_merge(emlio_findings *to, const emlio_findings *from)
{
    to->ignored += from->ignored;
    to->guessed_classes |= from->guessed_classes;
    to->failed |=
        !emlio_strvec_add_all(&to->stated_classes, emlio_strvec_view(&from->stated_classes));
    for (size_t i = 0; i < from->ignored_files.count; i++)
        emlio_findings_name_ignored(to, from->ignored_files.items[i],
                                    from->ignored_reasons.items[i]);
    EMLIO_VEC_EACH (count, &from->unmet)
        emlio_findings_add_unmet(to, count);
    if (from->label_doubt)
        emlio_findings_doubt_labels(to, "%s", from->label_doubt);
}

void emlio_findings_free(emlio_findings *findings)
{
    EMLIO_VEC_EACH (count, &findings->unmet)
        free(count->prefix);
    free(findings->unmet.items);
    emlio_strvec_free(&findings->ignored_files);
    free(findings->ignored_reasons.items);
    emlio_strvec_free(&findings->reasons);
    emlio_strvec_free(&findings->refusals);
    emlio_strvec_free(&findings->stated_classes);
    free(findings->label_doubt);
}
