#include "loader/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/watch.h"
#include "dataset/class_folders.h"
#include "loader/options.h"
#include "loader/prefetcher.h"
#include "loader/saved_state.h"
#include "source/open_daemons.h"

static void describe(emlio_dataset *dataset)
{
    const emlio_manifest *manifest = dataset->source->manifest;
    const char *format = emlio_shard_format_name(&manifest->shards[0]);
    for (size_t i = 1; i < manifest->shard_count; i++)
        if (strcmp(emlio_shard_format_name(&manifest->shards[i]), format) != 0)
            format = "mixed";
    snprintf(dataset->fingerprint, sizeof dataset->fingerprint, "%016" PRIx64,
             manifest->fingerprint);
    dataset->info = (emlio_dataset_info){
        .format = format,
        .samples = manifest->samples,
        .shards = manifest->shard_count,
        .bytes = manifest->bytes,
        .ignored = manifest->findings.ignored,
        .indexed = manifest->indexed,
        .fingerprint = dataset->fingerprint,
        .fields = emlio_strvec_view(&manifest->fields),
        .classes = emlio_strvec_view(&manifest->classes),
        .shard_names = emlio_strvec_view(&manifest->shard_names),
        .warnings = emlio_strvec_view(&manifest->warnings),
        .datasets = emlio_strvec_view(&manifest->datasets),
        .absent = emlio_strvec_view(&manifest->absent),
        .broken = emlio_strvec_view(&manifest->broken),
        .crop_images = manifest->crop_images,
        .crop_bytes = manifest->crop_bytes,
        .ignored_files = emlio_strvec_view(&manifest->findings.ignored_files),
        .ignored_reasons = emlio_findings_reasons(&manifest->findings),
        .refusals = emlio_strvec_view(&dataset->verdict.refusals),
        .label_refusal = emlio_class_folders_check(manifest, &dataset->label_refusal) == EMLIO_OK
                             ? NULL
                             : dataset->label_refusal.message,
    };
}

static void announce(const emlio_dataset *dataset, const emlio_watch *watch)
{
    const emlio_dataset_info *info = &dataset->info;
    char shards[160];
    emlio_names_summary(info->shard_names, shards, sizeof shards);
    emlio_watch_log(watch, EMLIO_EVENT_INFO,
                    "%s: %" PRIu64 " samples; %s shards: %" PRIu64 " (%s); files ignored: %" PRIu64,
                    dataset->source->name, info->samples, info->format, info->shards, shards,
                    info->ignored);
    for (size_t i = 0; i < info->warnings.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s: %s", dataset->source->name,
                        info->warnings.items[i]);
    for (size_t i = 0; i < info->absent.count; i++)
        emlio_watch_log(watch, EMLIO_EVENT_WARNING,
                        "%s; going on, since the others hold all that the saved state describes",
                        info->absent.items[i]);
}

/* The options of one call. Free them whatever happens. */
typedef struct open_options {
    emlio_dataset_options given;
    emlio_login *logins;
    emlio_strvec texts; /* what the others point into */
} open_options;

static void free_open_options(open_options *o)
{
    free(o->logins);
    emlio_strvec_free(&o->texts);
    emlio_strvec_free(&o->given.source_options);
}

/* The message must not quote the option, which may hold a token. */
static emlio_status read_source_option(const char *text, emlio_login *logins, size_t count,
                                       emlio_error *err)
{
    char *rest;
    unsigned long number = strtoul(text, &rest, 10);
    if (rest == text || *rest != ':' || number >= count)
        return emlio_fail(err, EMLIO_EINVAL,
                          "source_option must be N:key=value, where N counts the sources from 0");
    return emlio_options_set(emlio_login_option_table, rest + 1, &logins[number], err);
}

static emlio_status read_open_options(const char *const *options, size_t sources, open_options *o,
                                      emlio_error *err)
{
    *o = (open_options){
        .given.login = {getenv("EMLIO_TOKEN"), .plaintext = emlio_plaintext_by_default()},
        .logins = calloc(sources + 1, sizeof *o->logins)};
    if (!o->logins)
        return emlio_fail_memory(err);
    emlio_dataset_options *given = &o->given;
    given->settings.logins = o->logins;
    emlio_status rc =
        emlio_options_expand_home(emlio_dataset_option_table, options, &o->texts, err);
    if (rc == EMLIO_OK)
        rc = emlio_options_read(emlio_dataset_option_table, emlio_strvec_view(&o->texts).items,
                                given, err);
    for (size_t i = 0; i < sources; i++)
        o->logins[i] = given->login;
    for (size_t i = 0; i < given->source_options.count && rc == EMLIO_OK; i++)
        rc = read_source_option(given->source_options.items[i], o->logins, sources, err);
    return rc;
}

emlio_status emlio_daemon_datasets(const char *text, const char *const *options,
                                   const emlio_watch *watch, char **names, emlio_error *err)
{
    open_options o;
    emlio_urls urls = {0};
    emlio_source *source;
    emlio_status rc = read_open_options(options, 1, &o, err);
    if (rc == EMLIO_OK)
        rc = emlio_urls_parse(text, &urls, err);
    for (size_t i = 0; i < urls.count; i++)
        urls.items[i].dataset[0] = '\0';
    if (rc == EMLIO_OK)
        rc = emlio_daemons_open(&urls, &o.given.settings, watch, &source, err);
    free_open_options(&o);
    emlio_urls_free(&urls);
    if (rc != EMLIO_OK)
        return rc;
    const emlio_strvec *datasets = &source->manifest->datasets;
    emlio_bytes lines = {0};
    for (size_t i = 0; i < datasets->count; i++) {
        /* A line break would make two names of one. Other names must still open as they are. */
        char escaped[4 * EMLIO_MAX_NAME + 1];
        const char *name = datasets->items[i];
        emlio_text_printable(escaped, sizeof escaped, name);
        emlio_bytes_add_text(&lines, strchr(name, '\n') ? escaped : name);
        emlio_bytes_add(&lines, "\n", 1);
    }
    emlio_source_free(source);
    *names = lines.failed ? NULL : emlio_span_to_text(emlio_bytes_span(&lines));
    emlio_bytes_free(&lines);
    return *names ? EMLIO_OK : emlio_fail_memory(err);
}

static emlio_status open_once(emlio_dataset *dataset, emlio_names sources,
                              const emlio_source_settings *settings, const emlio_watch *watch,
                              emlio_error *err)
{
    emlio_source_free(dataset->source);
    dataset->source = NULL;
    emlio_findings_free(&dataset->verdict);
    dataset->verdict = (emlio_findings){0};
    emlio_cpu_scope scope = emlio_cpu_account_enter(&dataset->account);
    emlio_status rc =
        emlio_source_open(sources, settings, watch, &dataset->source, &dataset->verdict, err);
    emlio_cpu_account_leave(&scope);
    if (rc == EMLIO_OK && (!settings->explain || dataset->verdict.failed))
        rc = emlio_findings_check(&dataset->verdict, err);
    if (rc == EMLIO_OK) {
        describe(dataset);
        atomic_store(&dataset->whole, dataset->info.absent.count == 0);
    }
    return rc;
}

static void name_absent(const emlio_dataset *dataset, const char *consequence, emlio_error *err)
{
    char absent[1500];
    emlio_names_summary(dataset->info.absent, absent, sizeof absent);
    emlio_error_set(err, EMLIO_ESOURCE, "%s; %s", absent, consequence);
}

/* Opens again whenever a daemon turns up, until those that have hold the state's dataset. */
static emlio_status open_for_state(emlio_dataset *dataset, emlio_names sources,
                                   emlio_source_settings settings, const char *state,
                                   const emlio_watch *watch, emlio_error *err)
{
    settings.partial = true;
    for (int64_t deadline = 0;;) {
        emlio_status rc = open_once(dataset, sources, &settings, watch, err);
        if (rc != EMLIO_OK || atomic_load(&dataset->whole))
            return rc;
        rc = emlio_saved_state_is_of(state, dataset->source->manifest, err);
        if (rc != EMLIO_END) {
            atomic_store(&dataset->whole, rc == EMLIO_OK);
            return rc;
        }
        emlio_error failure;
        name_absent(dataset, "the others do not hold the saved state's dataset", &failure);
        if (!deadline)
            emlio_watch_log(watch, EMLIO_EVENT_WARNING, "%s; retrying for up to %g s",
                            failure.message, emlio_seconds(settings.timeout));
        deadline = deadline ? deadline : emlio_now() + settings.timeout;
        emlio_source_health before, now;
        emlio_source_report(dataset->source, &before);
        do {
            if (emlio_now() >= deadline)
                return emlio_fail_as(err, &failure);
            rc = emlio_watch_waiting(watch, err);
            if (rc != EMLIO_OK)
                return rc;
            nanosleep(&(struct timespec){.tv_nsec = EMLIO_WATCH_PERIOD}, NULL);
            emlio_source_report(dataset->source, &now);
        } while (now.streams <= before.streams && now.progress == before.progress);
    }
}

static emlio_status open_with(emlio_names names, const open_options *o, const emlio_watch *watch,
                              emlio_dataset **out, emlio_error *err)
{
    emlio_source_settings settings = o->given.settings;
    const char *state = o->given.state;
    emlio_dataset *dataset = malloc(sizeof *dataset);
    if (!dataset)
        return emlio_fail_memory(err);
    *dataset =
        (emlio_dataset){.references = 1, .forks = emlio_fork_count(), .timeout = settings.timeout};
    dataset->opened = dataset;
    dataset->plaintext = true;
    for (size_t i = 0; i < names.count; i++) {
        dataset->secure |= emlio_is_secure_url(names.items[i]);
        dataset->plaintext &= o->logins[i].plaintext;
    }
    emlio_status rc = state ? open_for_state(dataset, names, settings, state, watch, err)
                            : open_once(dataset, names, &settings, watch, err);
    if (rc == EMLIO_OK && !(dataset->sampler = emlio_sampler_range(0, dataset->info.samples)))
        rc = emlio_fail_memory(err);
    if (rc != EMLIO_OK) {
        emlio_dataset_close(dataset);
        return rc;
    }
    if (atomic_load(&dataset->whole))
        announce(dataset, watch);
    *out = dataset;
    return EMLIO_OK;
}

emlio_status emlio_dataset_open(const char *const *sources, const char *const *options,
                                const emlio_watch *watch, emlio_dataset **out, emlio_error *err)
{
    emlio_names names = emlio_names_of(sources);
    open_options o;
    emlio_status rc = read_open_options(options, names.count, &o, err);
    if (rc == EMLIO_OK)
        rc = open_with(names, &o, watch, out, err);
    free_open_options(&o);
    return rc;
}

emlio_status emlio_dataset_check_whole(const emlio_dataset *dataset, emlio_error *err)
{
    if (atomic_load(&dataset->opened->whole))
        return EMLIO_OK;
    name_absent(dataset, "without saved state, every listed daemon must answer", err);
    return EMLIO_ESOURCE;
}

const emlio_dataset_info *emlio_dataset_describe(const emlio_dataset *dataset)
{
    return &dataset->info;
}

/* One sample is a batch of an unshuffled plan whose batches hold one. */
emlio_status emlio_dataset_read(emlio_dataset *dataset, uint64_t sample, const emlio_field *fields,
                                size_t field_count, const emlio_watch *watch, emlio_batch **batch,
                                emlio_error *err)
{
    const emlio_manifest *manifest = dataset->source->manifest;
    if (emlio_dataset_check_whole(dataset, err) != EMLIO_OK)
        return EMLIO_ESOURCE;
    if (sample >= dataset->info.samples)
        return emlio_fail(err, EMLIO_EINVAL, "there is no sample %" PRIu64 " among %" PRIu64,
                          sample, dataset->info.samples);
    emlio_batch_schema *schema = NULL;
    emlio_prefetcher *prefetcher = NULL;
    emlio_batch_result result = {0};
    emlio_status rc = emlio_dataset_check_process(dataset, err);
    if (rc == EMLIO_OK)
        rc = emlio_batch_schema_new(fields, field_count, manifest, false, &schema, err);
    emlio_pipeline_setup setup = {
        .source = dataset->source, .schema = schema, .threads = 1, .ordered = true};
    setup.plan = (emlio_plan){.samples = dataset->info.samples,
                              .batch_size = 1,
                              .world_size = 1,
                              .sampler = dataset->sampler};
    if (rc == EMLIO_OK)
        rc = emlio_prefetcher_new(&setup, 0, dataset->timeout, &prefetcher, err);
    if (rc == EMLIO_OK) {
        emlio_prefetcher_seek(prefetcher, (emlio_cursor){0, sample});
        rc = emlio_prefetcher_take(prefetcher, true, watch, &result, err);
    }
    if (rc == EMLIO_OK)
        *batch = result.batch;
    emlio_prefetcher_free(prefetcher);
    emlio_batch_schema_free(schema);
    return rc;
}

emlio_dataset *emlio_dataset_retain(emlio_dataset *dataset)
{
    atomic_fetch_add(&dataset->references, 1);
    return dataset;
}

emlio_status emlio_dataset_check_process(const emlio_dataset *dataset, emlio_error *err)
{
    if (dataset->forks == emlio_fork_count())
        return EMLIO_OK;
    return emlio_fail(err, EMLIO_ESTATE,
                      "this was opened before a fork, and its threads stayed in the parent: open "
                      "it again in this process");
}

void emlio_dataset_close(emlio_dataset *dataset)
{
    if (!dataset || emlio_dataset_check_process(dataset, NULL) != EMLIO_OK ||
        atomic_fetch_sub(&dataset->references, 1) > 1)
        return;
    if (dataset->opened == dataset)
        emlio_source_free(dataset->source);
    else
        emlio_dataset_close(dataset->opened);
    emlio_findings_free(&dataset->verdict);
    emlio_sampler_free(dataset->sampler);
    free(dataset);
}

/* A dataset of some of another's samples, which shares the source that was opened. Takes `sampler`,
 * if `rc` is EMLIO_OK. */
static emlio_status new_subset(const emlio_dataset *from, emlio_status rc, emlio_sampler *sampler,
                               emlio_dataset **out, emlio_error *err)
{
    if (rc == EMLIO_OK)
        rc = emlio_dataset_check_process(from, err);
    if (rc == EMLIO_OK)
        rc = emlio_dataset_check_whole(from, err);
    emlio_dataset *dataset = rc == EMLIO_OK ? malloc(sizeof *dataset) : NULL;
    if (!dataset) {
        emlio_sampler_free(sampler);
        return rc == EMLIO_OK ? emlio_fail_memory(err) : rc;
    }
    *dataset = (emlio_dataset){.references = 1,
                               .forks = from->forks,
                               .opened = emlio_dataset_retain(from->opened),
                               .sampler = sampler,
                               .source = from->source,
                               .timeout = from->timeout,
                               .info = from->info};
    dataset->info.samples = sampler->samples;
    *out = dataset;
    return EMLIO_OK;
}

emlio_status emlio_dataset_slice(const emlio_dataset *dataset, uint64_t first, uint64_t count,
                                 emlio_dataset **slice, emlio_error *err)
{
    emlio_sampler *sampler = NULL;
    emlio_status rc = emlio_sampler_slice(dataset->sampler, first, count, &sampler, err);
    return new_subset(dataset, rc, sampler, slice, err);
}

emlio_status emlio_dataset_subset(const emlio_dataset *dataset, const uint64_t *samples,
                                  size_t count, emlio_dataset **subset, emlio_error *err)
{
    emlio_sampler *sampler = NULL;
    emlio_status rc = emlio_sampler_subset(dataset->sampler, samples, count, &sampler, err);
    return new_subset(dataset, rc, sampler, subset, err);
}

emlio_status emlio_dataset_split(const emlio_dataset *dataset, const double *fractions,
                                 size_t count, uint64_t seed, size_t which, emlio_dataset **part,
                                 emlio_error *err)
{
    emlio_sampler *sampler = NULL;
    emlio_status rc =
        emlio_sampler_split(dataset->sampler, fractions, count, seed, which, &sampler, err);
    return new_subset(dataset, rc, sampler, part, err);
}

emlio_status emlio_dataset_combine(const emlio_dataset *const *parts, const double *weights,
                                   size_t count, emlio_dataset **out, emlio_error *err)
{
    if (count == 0)
        return emlio_fail(err, EMLIO_EINVAL, "no parts were given");
    for (size_t i = 1; i < count; i++)
        if (parts[i]->opened != parts[0]->opened)
            return emlio_fail(err, EMLIO_EINVAL,
                              "the parts must come from one opened dataset: open their sources as "
                              "one list, and slice that");
    const emlio_sampler **samplers = calloc(count, sizeof(emlio_sampler *));
    if (!samplers)
        return emlio_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        samplers[i] = parts[i]->sampler;
    emlio_sampler *sampler = NULL;
    emlio_status rc = weights ? emlio_sampler_mix(samplers, weights, count, &sampler, err)
                              : emlio_sampler_join(samplers, count, &sampler, err);
    free(samplers);
    return new_subset(parts[0], rc, sampler, out, err);
}
