/* What recognising a dataset found besides its shards: the files that were left out, the reasons
 * not to read it, and what only a client that sees all its shards can judge. */
#ifndef EMLIO_DATASET_FINDINGS_H
#define EMLIO_DATASET_FINDINGS_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/strvec.h"
#include "base/vec.h"

#define EMLIO_IGNORED_JUNK "hidden, or left by a program"
#define EMLIO_IGNORED_METADATA "metadata"

/* A view of a growing array of strings. */
#define EMLIO_NAMES(vec) ((emlio_names){(vec).count, (vec).items})
/* The arguments of "%.*s". */
#define EMLIO_SPAN_TEXT(span) (int)(span).size, (const char *)(span).data

enum {
    EMLIO_MAX_UNMET_COUNTS = 4096
};

/* What names or a manifest state of the shards that are named `prefix` and then a number. */
typedef struct emlio_stated_count {
    char *prefix;
    uint64_t shards;  /* the N of "-of-N", or 0 for packed shards */
    uint64_t samples; /* or 0 if that is not stated */
} emlio_stated_count;

/* All zeros is empty. When memory runs out `failed` is set, so that one check is enough. */
typedef struct emlio_findings {
    uint64_t ignored; /* may be more than are named */
    emlio_strvec ignored_files;
    EMLIO_VEC(const char *) ignored_reasons; /* of each, in `reasons`: a million may share one */
    emlio_strvec reasons;

    emlio_strvec refusals;               /* each names its cause and the way on */
    emlio_status refusal_status;         /* of the first */
    EMLIO_VEC(emlio_stated_count) unmet; /* which shards elsewhere may still make up */

    bool guessed_classes; /* some class folders come without #format=folder */
    char *label_doubt;    /* what was seen that speaks against those being classes, or NULL */
    emlio_strvec stated_classes; /* besides those folders: of packed shards, or of another split */
    bool failed;
} emlio_findings;

void emlio_findings_ignore(emlio_findings *findings, const char *file, const char *reason);

/* Names a file that has already been counted. */
void emlio_findings_name_ignored(emlio_findings *findings, const char *file, const char *reason);

void emlio_findings_refuse(emlio_findings *findings, emlio_status status, const char *format, ...)
    EMLIO_PRINTF(3, 4);

/* For files that are at fault, and for a choice that the user has to make. */
#define emlio_refuse_data(findings, ...) emlio_findings_refuse(findings, EMLIO_EDATA, __VA_ARGS__)
#define emlio_refuse_guess(findings, ...) emlio_findings_refuse(findings, EMLIO_EINVAL, __VA_ARGS__)

/* Only the first doubt is kept. */
void emlio_findings_doubt_labels(emlio_findings *findings, const char *format, ...)
    EMLIO_PRINTF(2, 3);

/* Copies the count, unless an equal one is there. */
void emlio_findings_add_unmet(emlio_findings *findings, const emlio_stated_count *count);

/* Moves the unmet counts to findings that have none. */
void emlio_findings_take_unmet(emlio_findings *to, emlio_findings *from);

/* Fails with the first refusals, if there are any. */
emlio_status emlio_findings_check(const emlio_findings *findings, emlio_error *err);

/* For a dataset that is made of several. Refusals are not carried over. */
void emlio_findings_merge(emlio_findings *to, const emlio_findings *from);

void emlio_findings_free(emlio_findings *findings);

static inline emlio_names emlio_findings_reasons(const emlio_findings *findings)
{
    return EMLIO_NAMES(findings->ignored_reasons);
}

#endif
