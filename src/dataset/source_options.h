/* What content cannot tell, and so follows a '#' in a source. */
#ifndef EMLIO_DATASET_SOURCE_OPTIONS_H
#define EMLIO_DATASET_SOURCE_OPTIONS_H

#include "base/options.h"
#include "format/container.h"

#define EMLIO_ALL_SPLITS "all"

enum {
    EMLIO_MAX_OPTIONS_TEXT = 512
};

typedef struct emlio_source_options {
    emlio_hints hints;
    const char *annotations, *masks; /* NULL, or paths or URLs */
    const char *mask_suffix;         /* or NULL */
    const char *split;               /* NULL, a split's name, or EMLIO_ALL_SPLITS */
    bool skip_unmasked;
    bool skip_others; /* files that are neither samples nor metadata are no reason to stop */
    bool partial;     /* the shards that are there will do */
    char typed[EMLIO_MAX_OPTIONS_TEXT];
} emlio_source_options;

extern const emlio_option emlio_source_option_table[];

typedef struct emlio_options_text {
    char text[EMLIO_MAX_OPTIONS_TEXT + 64];
} emlio_options_text;

/* For a message that names the way on: "#name=value", and the options that were typed. */
emlio_options_text emlio_source_options_with(const emlio_source_options *options, const char *name,
                                             const char *value);
#define emlio_with_option(...) emlio_source_options_with(__VA_ARGS__).text

/* Whether the user has said that the source is a folder whose samples are files. */
static inline bool emlio_source_names_files(const emlio_source_options *options)
{
    return options->hints.container && options->hints.container->format->file_per_sample;
}

/* Whether the user has said that its folders are classes. */
static inline bool emlio_source_names_classes(const emlio_source_options *options)
{
    return options->hints.container && options->hints.container->format->is_class;
}

/* The one split that was chosen, or NULL. */
static inline const char *emlio_source_one_split(const emlio_source_options *options)
{
    return options->split && strcmp(options->split, EMLIO_ALL_SPLITS) != 0 ? options->split : NULL;
}

/* Ends `text` before "#key=value&key=value", and returns what followed the '#', or NULL. */
char *emlio_source_options_cut(char *text);

/* Refuses a `path` at which a new file would become a part of one of `sources`, which end with
 * NULL. */
emlio_status emlio_sources_check_outside(const char *const *sources, const char *what,
                                         const char *path, emlio_error *err);

/* `text`, which may be NULL, is cut up and pointed into. The format follows from the other
 * settings where it can. */
emlio_status emlio_source_options_parse(char *text, emlio_source_options *options,
                                        emlio_error *err);

#endif
