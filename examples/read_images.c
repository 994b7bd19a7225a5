/* Reads one epoch of random crops and their labels.
 *
 *     cc read_images.c $(pkg-config --cflags --libs emlio) -o read_images
 *     ./read_images emlio://storage1/train
 */
#include <emlio.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    IMAGES,
    LABELS,
    FIELD_COUNT
};

static const char *const augment[] = {"size=224", "crop=random", "flip=true", NULL};

static const emlio_field fields[FIELD_COUNT] = {
    [IMAGES] = {.kind = "image", .options = augment},
    [LABELS] = {.kind = "label"},
};

static void train_on(const emlio_batch *batch)
{
    const emlio_array *images = emlio_column_array(emlio_batch_column(batch, IMAGES), 0);
    const int64_t *labels = emlio_column_array(emlio_batch_column(batch, LABELS), 0)->data;
    printf("%" PRId64 " images of %" PRId64 "x%" PRId64 "x%" PRId64 ", labels", images->shape[0],
           images->shape[1], images->shape[2], images->shape[3]);
    for (size_t i = 0; i < emlio_batch_size(batch); i++)
        printf(" %" PRId64, labels[i]);
    putchar('\n');
}

static emlio_status read_epoch(const char *const *sources, emlio_error *err)
{
    emlio_dataset *dataset;
    emlio_status rc = emlio_dataset_open(sources, NULL, NULL, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    emlio_loader *loader;
    const char *const options[] = {"seed=7", NULL};
    rc = emlio_loader_open(dataset, 16, fields, FIELD_COUNT, options, &loader, err);
    emlio_dataset_close(dataset); /* the loader keeps what it needs */
    if (rc != EMLIO_OK)
        return rc;

    emlio_batch *batch;
    while ((rc = emlio_loader_next(loader, NULL, &batch, err)) == EMLIO_OK) {
        train_on(batch);
        emlio_batch_free(batch);
    }
    emlio_loader_close(loader);
    return rc == EMLIO_END ? EMLIO_OK : rc;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s SOURCE...\n", argv[0]);
        return 2;
    }
    emlio_error err;
    if (read_epoch((const char *const *)argv + 1, &err) == EMLIO_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
