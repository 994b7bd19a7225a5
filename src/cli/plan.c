#include "plan/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/client.h"

typedef struct plan_request {
    uint32_t batch_size, world_size;
    int64_t epoch, rank, steps;
    bool json;
} plan_request;

#define AT(member) EMLIO_OPTION_AT(plan_request, member)
static const emlio_option options[] = {
    {"batch_size", EMLIO_OPTION_INT, AT(batch_size), .min = 1, .max = EMLIO_MAX_BATCH,
     .help = "samples for each rank and step"},
    {"world_size", EMLIO_OPTION_INT, AT(world_size), .min = 1, .max = EMLIO_MAX_WORLD,
     .help = "the number of ranks"},
    {"epoch", EMLIO_OPTION_INT, AT(epoch), .max = INT64_MAX, .initial = "0",
     .help = "the epoch to show"},
    {"rank", EMLIO_OPTION_INT, AT(rank), .max = EMLIO_MAX_WORLD - 1, .help = "show this rank only"},
    {"steps", EMLIO_OPTION_INT, AT(steps), .max = INT64_MAX, .help = "show the first N steps only"},
    {0}};

typedef struct rank_batch {
    uint64_t step;
    uint32_t rank, size;
    emlio_pick *picks;
} rank_batch;

static void print_heading(const plan_request *asked, const emlio_plan *plan)
{
    printf(asked->json ? "{\"samples\": %" PRIu64 ", \"epoch\": %" PRId64 ", \"steps\": %" PRIu64
                         ", \"batches\": ["
                       : "# %" PRIu64 " samples, epoch %" PRId64 ", %" PRIu64
                         " steps; * marks padding\n",
           plan->samples, asked->epoch, emlio_plan_steps(plan));
}

static void print_line(const rank_batch *b)
{
    printf("step %" PRIu64 " rank %" PRIu32 ":", b->step, b->rank);
    for (uint32_t i = 0; i < b->size; i++)
        printf(" %" PRIu64 "%s", b->picks[i].sample, b->picks[i].repeat ? "*" : "");
    putchar('\n');
}

/* A plan can be larger than memory, and holds only numbers, so its JSON is written as it goes. */
static void print_object(const rank_batch *b, bool first)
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

static emlio_status print_plan(const plan_request *asked, emlio_plan plan, emlio_error *err)
{
    rank_batch b = {.picks = calloc(plan.batch_size, sizeof *b.picks)};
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
            if (asked->json)
                print_object(&b, b.step == 0 && b.rank == first_rank);
            else
                print_line(&b);
        }
    }
    if (asked->json)
        puts("\n]}");
    free(b.picks);
    return EMLIO_OK;
}

static emlio_status run(cli_call *call, emlio_error *err)
{
    plan_request asked = {.rank = -1, .steps = INT64_MAX, .json = call->json};
    emlio_loader_options loader = {0};
    emlio_status rc = cli_read_options(call, options, &asked, err);
    if (rc == EMLIO_OK)
        rc = cli_read_options(call, emlio_loader_option_table, &loader, err);
    if (rc == EMLIO_OK && (!asked.batch_size || !asked.world_size))
        return emlio_fail(err, EMLIO_EINVAL, "--batch-size and --world-size are needed");
    emlio_dataset *dataset;
    if (rc == EMLIO_OK)
        rc = cli_client_open(call, &dataset, err);
    if (rc != EMLIO_OK)
        return rc;

    emlio_plan plan = loader.setup.plan;
    plan.samples = emlio_dataset_describe(dataset)->samples;
    plan.batch_size = asked.batch_size;
    plan.rank = (uint32_t)EMLIO_MAX(asked.rank, 0);
    plan.world_size = asked.world_size;
    emlio_dataset_close(dataset);
    rc = emlio_plan_check(&plan, err);
    return rc == EMLIO_OK ? print_plan(&asked, plan, err) : rc;
}

static const cli_flag flags[] = {{.table = options},
                                 CLI_LOADER_FLAG("shuffle"),
                                 CLI_LOADER_FLAG("seed"),
                                 CLI_LOADER_FLAG("drop_last"),
                                 CLI_LOADER_FLAG("partition"),
                                 CLI_CLIENT_FLAGS(CLI_QUERY_TIMEOUT),
                                 {0}};

const cli_command cli_plan = {
    .name = "plan",
    .summary = "print which rank reads which samples",
    .usage = "SOURCE... --batch-size N --world-size N",
    .about = "Prints the sample numbers of each rank's batch at each step of an epoch, exactly as\n"
             "loaders with the same arguments deliver them. No sample is read.",
    .example = "emlio plan /data/train --batch-size 8 --world-size 4 --epoch 3 --steps 2",
    .flags = flags,
    .run = run,
};
