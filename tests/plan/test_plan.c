#include <stdlib.h>

#include "base/hash.h"
#include "base/util.h"
#include "plan/plan.h"
#include "plan/random_draws.h"
#include "support/test.h"

static void every_order_has_an_inverse(void **state)
{
    (void)state;
    for (uint64_t trial = 0; trial < 3000; trial++) {
        uint64_t samples = trial < 600 ? trial + 1 : 1 + (emlio_mix(trial) >> (2 + trial % 60));
        for (emlio_shuffle shuffle = 0; shuffle <= EMLIO_SHUFFLE_BLOCK; shuffle++) {
            emlio_order order = emlio_order_make(shuffle, trial, trial % 5, samples);
            for (uint64_t i = 0; i < (samples <= 600 ? samples : 20); i++) {
                uint64_t position = samples <= 600 ? i : emlio_hash_number(trial, i) % samples;
                uint64_t sample = emlio_order_sample(&order, position);
                assert_true(sample < samples);
                assert_int_equal(emlio_order_position(&order, sample), position);
            }
        }
    }
}

/* These values are a stored format. If this fails, the code is wrong, not the test. */
static void orders_and_draws_are_pinned(void **state)
{
    (void)state;
    emlio_order global = emlio_order_make(EMLIO_SHUFFLE_GLOBAL, 0, 0, 1281167);
    emlio_order block = emlio_order_make(EMLIO_SHUFFLE_BLOCK, 42, 89, UINT64_C(1) << 40);
    uint64_t orders = 0, draws = 0;
    const emlio_crop_bounds bounds = {{0.08, 1}, {0.75, 4.0 / 3}};
    for (uint64_t i = 0; i < 100000; i++) {
        orders = emlio_hash_number(orders, emlio_order_sample(&global, i));
        orders = emlio_hash_number(orders, emlio_order_sample(&block, i * 1009));
        uint64_t key = emlio_draw_view_key(emlio_draw_sample_key(1, 2, i, i % 2), i % 3);
        emlio_box box = emlio_draw_crop(key, &bounds, 375, 1 + (int32_t)(i % 900));
        const int32_t numbers[] = {box.top, box.left, box.height, box.width, emlio_draw_flip(key)};
        for (size_t j = 0; j < EMLIO_COUNT(numbers); j++)
            draws = emlio_hash_number(draws, (uint64_t)numbers[j]);
        draws = emlio_hash_number(draws, emlio_draw_substitute(1, 2, i, i % 4, 100000));
    }
    assert_int_equal(orders, 0x6f553a3bdc2de03aU);
    assert_int_equal(draws, 0xc03230e88dcbfd05U);
}

static void check_epoch(emlio_plan plan)
{
    unsigned seen[200] = {0};
    emlio_pick picks[8];
    for (plan.rank = 0; plan.rank < plan.world_size; plan.rank++) {
        uint64_t steps = 0, samples = 0;
        for (emlio_cursor at = {4, 0}; at.epoch == 4; at = emlio_plan_advance(&plan, at), steps++) {
            uint32_t size = emlio_plan_batch_size(&plan, at.position);
            assert_in_range(size, plan.drop_last ? plan.batch_size : 1, plan.batch_size);
            emlio_plan_picks(&plan, at, picks);
            for (uint32_t i = 0; i < size; i++)
                seen[picks[i].sample] += picks[i].repeat == 0;
            samples += size;
        }
        assert_int_equal(steps, emlio_plan_steps(&plan));
        assert_int_equal(samples, emlio_plan_rank_samples(&plan));
    }
    uint64_t missing = 0;
    for (uint64_t i = 0; i < plan.samples; i++) {
        assert_true(seen[i] <= 1);
        missing += !seen[i];
    }
    uint64_t global = (uint64_t)plan.batch_size * plan.world_size;
    assert_int_equal(missing, plan.drop_last ? plan.samples % global : 0);
}

static void ranks_take_equal_steps_and_each_sample_once(void **state)
{
    (void)state;
    for (uint64_t trial = 0; trial < 2000; trial++) {
        emlio_plan plan = {.samples = 1 + emlio_hash_number(trial, 0) % (trial % 2 ? 200 : 10),
                           .seed = trial,
                           .shuffle = (emlio_shuffle)(trial % 3),
                           .batch_size = 1 + emlio_hash_number(trial, 1) % 8,
                           .world_size = 1 + emlio_hash_number(trial, 2) % 9,
                           .drop_last = trial % 5 == 0};
        bool empty = plan.drop_last && plan.samples < (uint64_t)plan.batch_size * plan.world_size;
        assert_int_equal(emlio_plan_check(&plan, NULL), empty ? EMLIO_EINVAL : EMLIO_OK);
        if (!empty)
            check_epoch(plan);
    }
}

static void crops_lie_within_any_image(void **state)
{
    (void)state;
    const emlio_crop_bounds bounds[] = {
        {{0.08, 1}, {0.75, 4.0 / 3}}, {{1e-9, 1e-9}, {1, 1}}, {{1, 50}, {1e-6, 1e-5}}};
    for (uint64_t key = 0; key < 30000; key++) {
        int32_t height = 1 + (int32_t)(emlio_hash_number(key, 0) >> (48 + key % 16));
        int32_t width = 1 + (int32_t)(emlio_hash_number(key, 1) >> (48 + key / 16 % 16));
        emlio_box box = emlio_draw_crop(key, &bounds[key % 3], height, width);
        assert_true(box.top >= 0 && box.height >= 1 && box.top + box.height <= height);
        assert_true(box.left >= 0 && box.width >= 1 && box.left + box.width <= width);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_order_has_an_inverse),
        cmocka_unit_test(orders_and_draws_are_pinned),
        cmocka_unit_test(ranks_take_equal_steps_and_each_sample_once),
        cmocka_unit_test(crops_lie_within_any_image),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
