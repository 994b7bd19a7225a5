/* The field seam. A field turns a part of each sample into one column of a batch. To add a kind of
 * field, define an emlio_field_type in a file of this folder, and list it in field.c. */
#ifndef EMLIO_FIELD_FIELD_H
#define EMLIO_FIELD_FIELD_H

#include "base/options.h"
#include "field/column.h"
#include "format/encoding.h"

typedef struct emlio_field_type emlio_field_type;
typedef struct emlio_batch_schema emlio_batch_schema;
typedef struct emlio_sample_ctx emlio_sample_ctx;

/* One of a loader's fields. Each type's own struct begins with this. It is constant once bound. */
typedef struct emlio_bound_field {
    const emlio_field_type *type;
    emlio_batch_schema *schema;
    char *name;    /* of the stored value that it reads, or NULL */
    bool unnamed;  /* the name is the type's default */
    bool optional; /* a sample may lack that value */
    size_t number; /* of its column */
    emlio_column_spec column;
    int64_t of; /* if its type `follows`: the number of the field it describes */
    struct emlio_bound_field *leader; /* that field */
} emlio_bound_field;

/* Memory that each worker thread keeps from one sample to the next. It begins as zeros. */
typedef struct emlio_thread_state_type {
    size_t size;
    void (*clear)(void *state);
} emlio_thread_state_type;

/* Only `kind` and `fill` are required. */
struct emlio_field_type {
    const char *kind;
    const char *default_name;    /* NULL if it takes no name, and "" if it must be given one */
    const char *missing_hint;    /* for the error when the dataset lacks that name */
    size_t size;                 /* of its struct, which begins as zeros */
    const emlio_option *options; /* read into that struct, unless there is a `parse` */
    emlio_column_spec column;    /* unless `parse` or `bind` sets another */
    bool reads_label;            /* its stored value is one number, as class folders have */
    bool reads_record;           /* it needs each sample exactly as stored */
    /* Fields whose types point to the same one share a state. */
    const emlio_thread_state_type *thread_state;

    /* For a type that describes another field: whether that one will do. It is filled right after
     * its leader, and so finds that one's results in their shared state. */
    bool (*follows)(const emlio_bound_field *leader);
    /* Reads the options, for a type that needs more than a table. There is no dataset yet. */
    emlio_status (*parse)(emlio_bound_field *field, const char *const *options, emlio_error *err);
    /* Checks the field against the dataset and the other fields, all of which have been parsed. By
     * default it calls emlio_field_select. */
    emlio_status (*bind)(emlio_bound_field *field, emlio_error *err);
    /* Writes one sample into the column, on several worker threads at once. EMLIO_END leaves the
     * sample absent, and EMLIO_EDATA means that it is damaged. */
    emlio_status (*fill)(emlio_sample_ctx *ctx, emlio_error *err);
    /* The batch stage. It runs on a worker thread once every column has all its samples, and may
     * change any of them. */
    emlio_status (*finish_batch)(const emlio_bound_field *field, emlio_batch *batch,
                                 emlio_buffer_pool *pool, emlio_error *err);
    /* Frees what `parse` and `bind` allocated, even if they failed. */
    void (*clear)(emlio_bound_field *field);
};

/* Finds the type and parses the options. Free `*field` afterwards, on failure too. */
emlio_status emlio_field_new(const emlio_field *given, emlio_bound_field **field, emlio_error *err);
/* The same for a type that need not be listed. */
emlio_status emlio_field_new_of(const emlio_field_type *type, const emlio_field *given,
                                emlio_bound_field **field, emlio_error *err);
/* Accepts NULL. */
void emlio_field_free(emlio_bound_field *field);

/* What goes in the braces of an option's row: for a type that follows, and an optional one. */
#define EMLIO_FIELD_OF                                                                             \
    "of", EMLIO_OPTION_INT, EMLIO_OPTION_AT(emlio_bound_field, of), .max = EMLIO_MAX_FIELDS - 1
#define EMLIO_FIELD_OPTIONAL                                                                       \
    "optional", EMLIO_OPTION_BOOL, EMLIO_OPTION_AT(emlio_bound_field, optional)

#endif
