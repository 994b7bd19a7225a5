/* What users write or keep as text: saved state, scenarios, fields' options, times, and a daemon's
 * configuration and tokens, and recipes of augmentations. */
#include "augment/recipe.h"
#include "base/clock.h"
#include "cli/arguments.h"
#include "fuzz/fuzz.h"
#include "loader/saved_state.h"
#include "report/timestamp.h"
#include "server/acl.h"
#include "sim/scenario.h"

static bool load_state(emlio_span bytes)
{
    const emlio_shard shard = {.format = emlio_format_of(0)};
    const emlio_manifest dataset = {(emlio_shard[]){shard, shard}, 2, .samples = 100, .bytes = 1000,
                                    .fingerprint = 0xf};
    const emlio_plan plan = {dataset.samples, .seed = 7, .batch_size = 4, .world_size = 1};
    char *text = emlio_span_to_text(bytes), *saved;
    emlio_cursor at, again;
    emlio_error err = {0};
    emlio_status vouched = emlio_saved_state_is_of(text, &dataset, NULL);
    bool sound = fuzz_ok(emlio_saved_state_read(&plan, &dataset, text, &at, &err), &err);
    free(text);
    if (!sound)
        return false;
    REQUIRE(vouched == EMLIO_OK && at.position < plan.samples &&
            emlio_saved_state_write(&plan, &dataset, at, &saved, NULL) == EMLIO_OK);
    REQUIRE(emlio_saved_state_read(&plan, &dataset, saved, &again, NULL) == EMLIO_OK &&
            emlio_cursor_equal(at, again));
    free(saved);
    return true;
}

static bool parse_scenario(emlio_span text)
{
    emlio_scenario s;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_scenario_parse("scenario", text, (emlio_names){0}, &s, &err), &err))
        return false;
    /* The simulator divides by these. */
    REQUIRE(s.samples > 0 && s.size > 0 && s.ranks_per_node > 0 && s.ranks_per_node <= s.ranks &&
            s.batch_size > 0);
    REQUIRE((s.step_time > 0) != (s.compute_rate > 0) && s.storage_rate.count > 0);
    for (size_t i = 0; i < s.storage_rate.count; i++)
        REQUIRE(s.storage_rate.rates[i] > 0 &&
                s.storage_rate.readers[i] > (i > 0 ? s.storage_rate.readers[i - 1] : 0));
    return true;
}

/* The kind, and then each option, on lines of their own. */
static bool check_field(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes), *rest = text;
    const char *options[16] = {NULL};
    emlio_field field = {strsep(&rest, "\n"), "name", options};
    for (size_t i = 0; i + 1 < EMLIO_COUNT(options); i++)
        options[i] = strsep(&rest, "\n");
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_field_check(&field, &err), &err);
    free(text);
    return sound;
}

/* Draws from a recipe, and runs what was drawn unless that is large. */
static void run_recipe(const emlio_recipe *recipe, const emlio_output_format *format, uint64_t key,
                       int32_t height, int32_t width)
{
    emlio_operations drawn;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_recipe_draw(recipe, key, height, width, &drawn, &err), &err))
        return;
    emlio_recipe_traits traits = emlio_recipe_traits_of(recipe);
    REQUIRE(traits.height == 0 || (traits.height == drawn.height && traits.width == drawn.width));
    REQUIRE(traits.needs_canvas || !emlio_operations_need_canvas(&drawn));
    char *described = emlio_operations_describe(&drawn, format->channels);
    REQUIRE(described);
    free(described);
    for (size_t i = 0; i < drawn.count; i++) {
        const emlio_warp *warp = emlio_operation_warp(&drawn.items[i]);
        if (warp && (warp->height > 64 || warp->width > 64))
            return;
    }
    emlio_arena arena = {0};
    emlio_canvas canvas;
    void *out = calloc((size_t)drawn.height * (size_t)drawn.width, 3 * format->element_size);
    REQUIRE(out && emlio_canvas_init(&canvas, &arena, height, width, format->channels));
    memset(canvas.rows.pixels, (int)key, (size_t)height * canvas.rows.stride * sizeof(emlio_pixel));
    REQUIRE(emlio_operations_apply(&drawn, &canvas));
    REQUIRE(canvas.height == drawn.height && canvas.width == drawn.width);
    emlio_canvas_write(&canvas, format, out);
    emlio_operations_erase(&drawn, out);
    free(out);
    emlio_arena_free(&arena);
}

/* For images of one size, and then for those of any. */
static bool parse_recipe(emlio_span bytes)
{
    char *text = emlio_span_to_text(bytes);
    emlio_output_format format;
    emlio_output_format_init(&format, EMLIO_FLOAT16, 3, bytes.size % 2, (double[]){0, 0, 0},
                             (double[]){1, 1, 1});
    bool sound = false;
    for (int sized = 0; sized < 2; sized++) {
        const emlio_recipe_input input = {5 * sized, 9 * sized, .format = &format};
        emlio_recipe *recipe;
        emlio_error err = {0};
        if (!fuzz_ok(emlio_recipe_parse(text, &input, &recipe, &err), &err))
            continue;
        for (int32_t key = 1; key <= 3; key++)
            run_recipe(recipe, &format, bytes.size + (size_t)key, sized ? 5 : key,
                       sized ? 9 : key * key);
        emlio_recipe_free(recipe);
        sound = true;
    }
    free(text);
    return sound;
}

static bool parse_moment(emlio_span bytes)
{
    const int64_t now = 1772366400 * EMLIO_SECOND;
    char *text = emlio_span_to_text(bytes);
    int64_t moment, again;
    emlio_error err = {0};
    bool sound = fuzz_ok(emlio_timestamp_parse("start", text, now, &moment, &err), &err);
    REQUIRE(!sound || (moment >= 0 && moment <= EMLIO_MAX_TIMESTAMP &&
                       emlio_timestamp_parse("start", emlio_timestamp_text(moment).text, now,
                                             &again, NULL) == EMLIO_OK &&
                       again == moment));
    free(text);
    return sound;
}

static bool expand_config(emlio_span bytes)
{
    static const emlio_option options[] = {{"token_file", EMLIO_OPTION_PATH, .help = ""},
                                           {"files", EMLIO_OPTION_BOOL, .initial = "true"},
                                           {0}};
    const cli_flag flags[] = {{.table = options}, {cli_common_options, .key = "config"}, {0}};
    const char *argv[] = {"serve", "--config", NULL, "last"};
    fuzz_file(bytes, &argv[2]);
    cli_call call;
    emlio_error err = {0};
    emlio_status rc =
        cli_parse(&(cli_command){.flags = flags}, EMLIO_COUNT(argv), (char **)argv, &call, &err);
    REQUIRE(rc != EMLIO_END);
    bool valid = fuzz_ok(rc, &err);
    /* No dataset passes for a flag. */
    for (size_t i = 1; valid && i < call.words.count; i++) {
        const char *word = call.words.items[i];
        REQUIRE(*word != '-' || strcmp(word, "--no-files") == 0 || strcmp(word, "--config") == 0 ||
                strncmp(word, "--token-file=", strlen("--token-file=")) == 0);
    }
    cli_call_free(&call);
    return valid;
}

static bool load_tokens(emlio_span bytes)
{
    const char *path;
    fuzz_file(bytes, &path);
    emlio_acl *access;
    emlio_error err = {0};
    if (!fuzz_ok(emlio_acl_load(path, &access, &err), &err))
        return false;
    const char *token = emlio_acl_token(access, "train", false);
    REQUIRE(!token || (*token && *token != '#' && !strpbrk(token, " \t\r\n")));
    emlio_acl_free(access);
    return true;
}

const fuzz_parser fuzz_settings[] = {
    {'s', load_state},   {'c', parse_scenario}, {'f', check_field}, {'a', parse_recipe},
    {'t', parse_moment}, {'d', expand_config},  {'k', load_tokens}, {0}};
