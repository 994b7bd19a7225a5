#include "wire/control.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/sha256.h"
#include "base/text.h"
#include "dataset/identity.h"
#include "wire/findings.h"

/* The columns of a shard's row. It ends after the last that says something. */
enum {
    NAME,
    FORMAT,
    SAMPLES,
    BYTES,
    FINGERPRINT,
    TOKENS,
    DTYPE,
    LENGTH,
    STRIDE,
    ROW,
    CONTAINER
};

#define IDENTITY_ROW 16

static uint64_t get_number(emlio_map_reader *map, const char *key)
{
    return emlio_map_number(map, emlio_map_find(map, key));
}

static uint64_t get_number_or_zero(emlio_map_reader *map, const char *key)
{
    return emlio_map_find(map, key) ? get_number(map, key) : 0;
}

void emlio_write_hello(emlio_bytes *out, const emlio_hello *hello)
{
    emlio_map_writer map = emlio_map_begin(out, 6U + hello->stats + (hello->tls != 0));
    if (hello->tls)
        emlio_map_put_number(&map, "tls", hello->tls);
    emlio_map_put_number(&map, "calls", hello->calls);
    if (hello->stats)
        emlio_map_put_number(&map, "stats", 1);
    emlio_map_put_number(&map, "clock", hello->clock);
    emlio_map_put_number(&map, "oldest", hello->oldest);
    emlio_map_put_number(&map, "newest", hello->newest);
    emlio_map_put_number(&map, "needs_token", hello->needs_token);
    emlio_map_put_bytes(&map, "nonce", (emlio_span){hello->nonce, sizeof hello->nonce});
    emlio_map_end(&map, EMLIO_FRAME_HELLO);
}

emlio_status emlio_read_hello(emlio_span body, emlio_hello *hello, emlio_error *err)
{
    emlio_map_reader map = emlio_map_open(body);
    hello->clock = get_number_or_zero(&map, "clock");
    hello->calls = get_number_or_zero(&map, "calls") != 0;
    hello->stats = get_number_or_zero(&map, "stats") != 0;
    uint64_t tls = get_number_or_zero(&map, "tls");
    hello->tls = (emlio_token_tls)EMLIO_MIN(tls, (uint64_t)EMLIO_TOKEN_TLS_REQUIRED);
    hello->oldest = get_number(&map, "oldest");
    hello->newest = get_number(&map, "newest");
    hello->needs_token = get_number(&map, "needs_token") != 0;
    emlio_map_get_exactly(&map, "nonce", hello->nonce, sizeof hello->nonce);
    return emlio_map_close(&map, err);
}

void emlio_write_open(emlio_bytes *out, const emlio_open *open)
{
    emlio_map_writer map = emlio_map_begin(out, 2U + open->has_proof + open->has_snapshot +
                                                    (open->stamp != 0) + open->calls);
    emlio_map_put_number(&map, "protocol", open->protocol);
    emlio_map_put_bytes(&map, "dataset", emlio_span_of(open->dataset));
    if (open->has_proof)
        emlio_map_put_bytes(&map, "proof", (emlio_span){open->proof, sizeof open->proof});
    if (open->has_snapshot)
        emlio_map_put_number(&map, "edition", open->snapshot);
    if (open->stamp)
        emlio_map_put_number(&map, "stamp", open->stamp);
    if (open->calls)
        emlio_map_put_number(&map, "calls", 1);
    emlio_map_end(&map, EMLIO_FRAME_OPEN);
}

emlio_status emlio_read_open(emlio_span body, emlio_open *open, emlio_error *err)
{
    emlio_map_reader map = emlio_map_open(body);
    *open = (emlio_open){.protocol = get_number(&map, "protocol"),
                         .has_proof = emlio_map_find(&map, "proof") != NULL,
                         .has_snapshot = emlio_map_find(&map, "edition") != NULL,
                         .stamp = get_number_or_zero(&map, "stamp"),
                         .calls = get_number_or_zero(&map, "calls") != 0};
    emlio_span name = emlio_map_bytes(&map, emlio_map_find(&map, "dataset"));
    if (name.size <= EMLIO_MAX_NAME)
        memcpy(open->dataset, name.data, name.size);
    map.malformed |= strlen(open->dataset) != name.size;
    if (open->has_proof)
        emlio_map_get_exactly(&map, "proof", open->proof, sizeof open->proof);
    if (open->has_snapshot)
        open->snapshot = get_number(&map, "edition");
    return emlio_map_close(&map, err);
}

void emlio_write_progress(emlio_bytes *out, uint64_t done, uint64_t total)
{
    emlio_map_writer map = emlio_map_begin(out, 2);
    emlio_map_put_number(&map, "done", done);
    emlio_map_put_number(&map, "total", total);
    emlio_map_end(&map, EMLIO_FRAME_PROGRESS);
}

emlio_status emlio_read_progress(emlio_span body, uint64_t *done, uint64_t *total, emlio_error *err)
{
    emlio_map_reader map = emlio_map_open(body);
    *done = get_number(&map, "done");
    *total = get_number(&map, "total");
    return emlio_map_close(&map, err);
}

static void put_identity(emlio_map_writer *map, const emlio_manifest *manifest)
{
    size_t rows = 0;
    for (size_t i = 0; i < manifest->shard_count; i++)
        rows = manifest->shards[i].format->has_crcs ? rows : i + 1;
    msgpack_packer *packer = emlio_map_key(map, "identity");
    msgpack_pack_bin(packer, rows * IDENTITY_ROW);
    for (size_t i = 0; i < rows; i++) {
        emlio_identity identity = emlio_shard_identity(&manifest->shards[i]);
        uint8_t row[IDENTITY_ROW];
        emlio_store64(row, identity.sampled);
        emlio_store64(row + 8, identity.checksum);
        msgpack_pack_bin_body(packer, row, sizeof row);
    }
}

static emlio_span get_identity(emlio_map_reader *map)
{
    const msgpack_object *rows = emlio_map_find(map, "identity");
    return rows ? emlio_map_bytes(map, rows) : (emlio_span){0};
}

static emlio_identity identity_at(emlio_span rows, size_t shard)
{
    const uint8_t *row = rows.data + shard * IDENTITY_ROW;
    return (emlio_identity){emlio_load64(row), emlio_load64(row + 8)};
}

static void put_shard(msgpack_packer *packer, const emlio_shard *shard)
{
    const emlio_tokens *tokens = &shard->tokens;
    const uint64_t numbers[] = {[FORMAT] = shard->format->number,
                                [SAMPLES] = shard->count,
                                [BYTES] = shard->bytes,
                                [FINGERPRINT] = shard->fingerprint,
                                [TOKENS] = tokens->count,
                                [DTYPE] = tokens->dtype,
                                [LENGTH] = tokens->windows.length,
                                [STRIDE] = tokens->windows.stride,
                                [ROW] = tokens->row};
    size_t last = FINGERPRINT;
    if (*shard->container)
        last = CONTAINER;
    else if (shard->encoding->is_window)
        last = tokens->row > 0 ? ROW : STRIDE;
    msgpack_pack_array(packer, last + 1);
    msgpack_pack_bin_with_body(packer, shard->name, strlen(shard->name));
    for (size_t column = FORMAT; column <= EMLIO_MIN(last, ROW); column++)
        msgpack_pack_uint64(packer, numbers[column]);
    if (last == CONTAINER)
        msgpack_pack_bin_with_body(packer, shard->container, strlen(shard->container));
}

static void put_manifest(emlio_map_writer *map, const emlio_manifest *manifest,
                         emlio_names datasets)
{
    emlio_map_put_names(map, "datasets", datasets);
    emlio_map_put_names(map, "fields", emlio_strvec_view(&manifest->fields));
    emlio_map_put_names(map, "warnings", emlio_strvec_view(&manifest->warnings));
    emlio_map_put_number(map, "ignored", manifest->findings.ignored);
    emlio_map_put_findings(map, &manifest->findings);
    emlio_map_put_number(map, "stamp", manifest->stamp);
    put_identity(map, manifest);
    msgpack_packer *packer = emlio_map_key(map, "shards");
    msgpack_pack_array(packer, manifest->shard_count);
    for (size_t i = 0; i < manifest->shard_count; i++)
        put_shard(packer, &manifest->shards[i]);
    size_t sized = manifest->all_field_bytes > 0 ? manifest->fields.count : 0;
    msgpack_pack_array(emlio_map_key(map, "field_bytes"), sized);
    for (size_t i = 0; i < sized; i++)
        msgpack_pack_uint64(packer,
                            emlio_manifest_field_bytes(manifest, manifest->fields.items[i]));
}

void emlio_write_opened(emlio_bytes *out, const emlio_manifest *manifest, emlio_names datasets,
                        bool brief)
{
    bool cluster = !brief && manifest->members.count > 0;
    emlio_map_writer map = emlio_map_begin(out, brief ? 2 : cluster ? 14 : 11);
    emlio_map_put_number(&map, "crops", 1);
    emlio_map_put_number(&map, "edition", manifest->snapshot);
    if (!brief)
        put_manifest(&map, manifest, datasets);
    if (cluster) {
        emlio_map_put_names(&map, "members", emlio_strvec_view(&manifest->members));
        emlio_map_put_number(&map, "member", EMLIO_MIN(manifest->member, manifest->members.count));
        emlio_map_put_bytes(&map, "extents", emlio_bytes_span(&manifest->placement));
    }
    emlio_map_end(&map, EMLIO_FRAME_OPENED);
}

static emlio_status get_shard(emlio_map_reader *map, msgpack_object_array row, const char *root,
                              emlio_windows chosen, emlio_manifest *manifest, emlio_error *err)
{
    map->malformed |= row.size <= FINGERPRINT;
    if (map->malformed)
        return EMLIO_OK;
    const emlio_format *format = emlio_format_of(emlio_map_number(map, &row.ptr[FORMAT]));
    if (!format)
        return emlio_fail(err, EMLIO_EINVAL,
                          "the dataset is in a format that needs a newer client");
    uint64_t numbers[ROW + 1] = {0};
    size_t last = format->encoding->is_window ? ROW : FINGERPRINT;
    for (size_t column = SAMPLES; column <= last && column < row.size; column++)
        numbers[column] = emlio_map_number(map, &row.ptr[column]);
    map->malformed |= numbers[SAMPLES] > UINT32_MAX ||
                      numbers[BYTES] > numbers[SAMPLES] * EMLIO_MAX_RECORD_LIMIT ||
                      (last == ROW && row.size <= STRIDE) || numbers[DTYPE] > EMLIO_UINT64 ||
                      numbers[LENGTH] > EMLIO_MAX_WINDOW || numbers[STRIDE] > UINT32_MAX;
    if (map->malformed)
        return EMLIO_OK;
    emlio_windows own = {(uint32_t)numbers[LENGTH], (uint32_t)numbers[STRIDE]};
    emlio_shard shard = {.root = root,
                         .format = format,
                         .count = (uint32_t)numbers[SAMPLES],
                         .bytes = numbers[BYTES],
                         .fingerprint = numbers[FINGERPRINT]};
    if (format->encoding->is_window)
        shard.tokens = (emlio_tokens){numbers[TOKENS], (emlio_dtype)numbers[DTYPE],
                                      emlio_windows_choose(own, chosen), numbers[ROW]};
    if (row.size > CONTAINER) {
        emlio_span sent = emlio_map_bytes(map, &row.ptr[CONTAINER]);
        char container[sizeof shard.container] = "";
        memcpy(container, sent.data, EMLIO_MIN(sent.size, sizeof container - 1));
        emlio_text_printable(shard.container, sizeof shard.container, container);
    }
    char *name = emlio_span_to_text(emlio_map_bytes(map, &row.ptr[NAME]));
    shard.name = name;
    emlio_status rc = name ? emlio_manifest_add(manifest, &shard, err) : emlio_fail_memory(err);
    free(name);
    return rc;
}

static void get_fields(emlio_map_reader *map, emlio_manifest *manifest)
{
    emlio_strvec names = {0};
    emlio_map_get_names(map, "fields", &names);
    const msgpack_object *sent = emlio_map_find(map, "field_bytes");
    msgpack_object_array bytes = sent ? emlio_map_array(map, sent) : (msgpack_object_array){0};
    for (size_t i = 0; i < names.count; i++)
        map->starved |= !emlio_manifest_add_field(
            manifest, names.items[i], i < bytes.size ? emlio_map_number(map, &bytes.ptr[i]) : 0);
    emlio_strvec_free(&names);
}

static emlio_status get_manifest(emlio_map_reader *map, const char *root, emlio_windows windows,
                                 emlio_manifest *manifest, emlio_error *err)
{
    emlio_strvec warnings = {0};
    emlio_map_get_names(map, "warnings", &warnings);
    for (size_t i = 0; i < warnings.count; i++)
        emlio_manifest_warn(manifest, "%s", warnings.items[i]);
    emlio_strvec_free(&warnings);
    emlio_map_get_names(map, "datasets", &manifest->datasets);
    get_fields(map, manifest);
    manifest->findings.ignored = get_number(map, "ignored");
    emlio_map_get_findings(map, &manifest->findings);
    manifest->stamp = emlio_map_find(map, "stamp")
                          ? get_number(map, "stamp")
                          : emlio_hash_bytes(manifest->snapshot, root, strlen(root));
    if (emlio_map_find(map, "members")) {
        emlio_map_get_names(map, "members", &manifest->members);
        manifest->member = get_number(map, "member");
        emlio_span extents = emlio_map_bytes(map, emlio_map_find(map, "extents"));
        emlio_bytes_add(&manifest->placement, extents.data, extents.size);
        map->starved |= manifest->placement.failed;
    }

    msgpack_object_array rows = emlio_map_array(map, emlio_map_find(map, "shards"));
    emlio_status rc = EMLIO_OK;
    for (uint32_t i = 0; i < rows.size && rc == EMLIO_OK && !map->malformed; i++)
        rc = get_shard(map, emlio_map_array(map, &rows.ptr[i]), root, windows, manifest, err);
    emlio_span content = get_identity(map);
    for (size_t i = 0; i < manifest->shard_count && i < content.size / IDENTITY_ROW; i++)
        manifest->shards[i].identity = identity_at(content, i);
    return rc == EMLIO_OK ? emlio_manifest_finish(manifest, err) : rc;
}

emlio_status emlio_read_opened(emlio_span body, const char *root, emlio_windows windows,
                               emlio_manifest *manifest, uint64_t *snapshot, bool *crops,
                               emlio_error *err)
{
    emlio_map_reader map = emlio_map_open(body);
    *snapshot = get_number(&map, "edition");
    *crops = get_number_or_zero(&map, "crops") == 1;
    if (manifest)
        manifest->snapshot = *snapshot;
    emlio_status rc = manifest ? get_manifest(&map, root, windows, manifest, err) : EMLIO_OK;
    emlio_status closed = emlio_map_close(&map, rc == EMLIO_OK ? err : NULL);
    return rc == EMLIO_OK ? closed : rc;
}

emlio_status emlio_check_opened(emlio_span body, const emlio_manifest *held, emlio_error *err)
{
    emlio_map_reader map = emlio_map_open(body);
    emlio_span rows = get_identity(&map);
    const char *changed = NULL;
    for (size_t i = 0; i < held->shard_count && i < rows.size / IDENTITY_ROW && !changed; i++)
        if (emlio_identities_differ(held->shards[i].identity, identity_at(rows, i)))
            changed = held->shards[i].name;
    emlio_status rc = emlio_map_close(&map, err);
    if (rc != EMLIO_OK || !changed)
        return rc;
    return emlio_fail(err, EMLIO_EDATA,
                      "the daemon's dataset has changed since it was opened: %s has other bytes",
                      changed);
}

void emlio_write_error(emlio_bytes *out, const emlio_error *error)
{
    emlio_map_writer map = emlio_map_begin(out, 2);
    emlio_map_put_number(&map, "status", error->status);
    emlio_map_put_bytes(&map, "message", emlio_span_of(error->message));
    emlio_map_end(&map, EMLIO_FRAME_ERROR);
}

emlio_status emlio_read_error(emlio_span body, emlio_error *err)
{
    emlio_map_reader map = emlio_map_open(body);
    uint64_t sent = get_number(&map, "status");
    emlio_span message = emlio_map_bytes(&map, emlio_map_find(&map, "message"));
    /* Whatever else ails the daemon is, to its client, a source that fails. */
    emlio_status status = sent == EMLIO_EDATA || sent == EMLIO_EAUTH ? sent : EMLIO_ESOURCE;
    emlio_error_set(err, status, "%.*s", (int)message.size, (const char *)message.data);
    return emlio_map_close(&map, err) == EMLIO_OK ? status : EMLIO_ESOURCE;
}

emlio_status emlio_answer_hello(const emlio_hello *hello, const char *token, emlio_open *open,
                                emlio_error *err)
{
    if (open->protocol < hello->oldest || open->protocol > hello->newest)
        return emlio_fail(err, EMLIO_ESOURCE,
                          "the daemon speaks protocol versions %" PRIu64 " to %" PRIu64
                          " and this client %" PRIu64 ": upgrade the older one",
                          hello->oldest, hello->newest, open->protocol);
    if (hello->needs_token && !token)
        return emlio_fail(err, EMLIO_EAUTH,
                          "the daemon needs a token: pass one, or set $EMLIO_TOKEN");
    open->has_proof = hello->needs_token;
    if (open->has_proof)
        emlio_make_proof(token, hello->nonce, open->dataset, open->proof);
    return EMLIO_OK;
}

void emlio_make_proof(const char *token, const uint8_t nonce[EMLIO_NONCE_SIZE], const char *dataset,
                      uint8_t proof[EMLIO_PROOF_SIZE])
{
    static const char purpose[] = "emlio open";
    uint8_t message[sizeof purpose + EMLIO_NONCE_SIZE + EMLIO_MAX_NAME];
    size_t name = strnlen(dataset, EMLIO_MAX_NAME);
    memcpy(message, purpose, sizeof purpose);
    memcpy(message + sizeof purpose, nonce, EMLIO_NONCE_SIZE);
    memcpy(message + sizeof purpose + EMLIO_NONCE_SIZE, dataset, name);
    emlio_hmac_sha256(emlio_span_of(token),
                      (emlio_span){message, sizeof purpose + EMLIO_NONCE_SIZE + name}, proof);
}
