#include "plan/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/client.h"
#include "plan/ownership.h"

typedef struct request {
    cli_client client;
    int64_t batch_size, world_size, epoch, rank, steps;
    uint64_t seed;
    int shuffle, partition;
    bool drop_last;
} request;

typedef struct batch {
    uint64_t step;
    uint32_t rank, size;
    emlio_pick *picks;
} batch;

static void print_heading(const request *asked, const emlio_plan *plan)
{
    printf(asked->client.json ? "{\"samples\": %" PRIu64 ", \"epoch\": %" PRId64
                                ", \"steps\": %" PRIu64 ", \"batches\": ["
                              : "# %" PRIu64 " samples, epoch %" PRId64 ", %" PRIu64
                                " steps; * marks padding\n",
           plan->samples, asked->epoch, emlio_plan_steps(plan));
}

static void print_line(const batch *b)
{
    printf("step %" PRIu64 " rank %" PRIu32 ":", b->step, b->rank);
    for (uint32_t i = 0; i < b->size; i++)
        printf(" %" PRIu64 "%s", b->picks[i].sample, b->picks[i].repeat ? "*" : "");
    putchar('\n');
}

/* A plan can be larger than memory, and holds only numbers, so its JSON is written as it goes. */
static void print_object(const batch *b, bool first)
{
    uint32_t padding = 0;
    printf("%s\n  {\"step\": %" PRIu64 ", \"rank\": %" PRIu32 ", \"samples\": [", first ? "" : ",",
           b->step, b->rank);
    for (uint32_t i = 0; i < b->size; i++) {
        printf("%s%" PRIu64, i ? ", " : "", b->picks[i].sample);
        padding += b->picks[i].repeat > 0;
    }
    printf("], \"padding\": %" PRIu32 "}", padding);
}

static emlio_status print_plan(const request *asked, emlio_plan plan, emlio_error *err)
{
    batch b = {.picks = calloc(plan.batch_size, sizeof *b.picks)};
    if (!b.picks)
        return emlio_fail_memory(err);
    uint32_t first_rank = plan.rank, end_rank = asked->rank < 0 ? plan.world_size : plan.rank + 1;
    uint64_t steps = EMLIO_MIN(emlio_plan_steps(&plan), (uint64_t)asked->steps);
    emlio_cursor at = {.epoch = (uint64_t)asked->epoch};

    print_heading(asked, &plan);
    for (; b.step < steps && !ferror(stdout); b.step++, at = emlio_plan_advance(&plan, at)) {
        b.size = emlio_plan_batch_size(&plan, at.position);
        for (b.rank = first_rank; b.rank < end_rank; b.rank++) {
            plan.rank = b.rank;
            if (!emlio_plan_batch(&plan, at, b.picks)) {
                free(b.picks);
                return emlio_fail_memory(err);
            }
            if (asked->client.json)
                print_object(&b, b.step == 0 && b.rank == first_rank);
            else
                print_line(&b);
        }
    }
    if (asked->client.json)
        puts("\n]}");
    free(b.picks);
    return EMLIO_OK;
}

static emlio_status parse(request *asked, int argc, char **argv, emlio_error *err)
{
    const cli_flag flags[] = {
        CLI_INT("--batch-size", &asked->batch_size, 1, EMLIO_MAX_BATCH, "samples a rank and step"),
        CLI_INT("--world-size", &asked->world_size, 1, EMLIO_MAX_WORLD, "the number of ranks"),
        {{.key = "--seed", .type = EMLIO_OPTION_SEED, .target = &asked->seed},
         "N",
         "the loader's seed (default 0)"},
        CLI_INT("--epoch", &asked->epoch, 0, INT64_MAX, "the epoch to show (default 0)"),
        {{"--shuffle", EMLIO_OPTION_CHOICE, &asked->shuffle, .choices = emlio_shuffle_names},
         "HOW",
         "true (the default), block or false"},
        {{"--partition", EMLIO_OPTION_CHOICE, &asked->partition, .choices = emlio_partition_names},
         "HOW",
         "even (the default) or locality"},
        CLI_SWITCH("--drop-last", &asked->drop_last, "full batches only"),
        CLI_INT("--rank", &asked->rank, 0, EMLIO_MAX_WORLD - 1, "show this rank only"),
        CLI_INT("--steps", &asked->steps, 0, INT64_MAX, "show the first N steps only"),
        CLI_CLIENT_FLAGS(&asked->client, CLI_QUERY_TIMEOUT),
    };
    emlio_status rc =
        cli_parse(&cli_plan, flags, EMLIO_COUNT(flags), argc, argv, &asked->client.sources, err);
    if (rc == EMLIO_OK && (!asked->batch_size || !asked->world_size))
        return emlio_fail(err, EMLIO_EINVAL, "--batch-size and --world-size are needed");
    return rc;
}

static emlio_status run(int argc, char **argv, emlio_error *err)
{
    request asked = {.client.timeout = CLI_QUERY_TIMEOUT,
                     .rank = -1,
                     .steps = INT64_MAX,
                     .shuffle = EMLIO_SHUFFLE_GLOBAL};
    emlio_dataset *dataset;
    emlio_status rc = parse(&asked, argc, argv, err);
    if (rc == EMLIO_OK)
        rc = cli_client_open(&asked.client, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    emlio_plan plan = {.samples = emlio_dataset_describe(dataset)->samples,
                       .seed = asked.seed,
                       .shuffle = (emlio_shuffle)asked.shuffle,
                       .batch_size = (uint32_t)asked.batch_size,
                       .rank = (uint32_t)EMLIO_MAX(asked.rank, 0),
                       .world_size = (uint32_t)asked.world_size,
                       .drop_last = asked.drop_last,
                       .partition = (emlio_partition)asked.partition};
    emlio_dataset_close(dataset);
    rc = emlio_plan_check(&plan, err);
    return rc == EMLIO_OK ? print_plan(&asked, plan, err) : rc;
}

const cli_command cli_plan = {
    .name = "plan",
    .summary = "print which rank reads which samples",
    .usage = "SOURCE... --batch-size N --world-size N",
    .about = "Prints the sample numbers of each rank's batch at each step of an epoch, exactly as\n"
             "loaders with the same arguments deliver them. No sample is read.",
    .example = "emlio plan /data/train --batch-size 8 --world-size 4 --epoch 3 --steps 2",
    .run = run,
};
