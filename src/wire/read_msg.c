#include "wire/read_msg.h"

#include <stdlib.h>

#include "wire/frame.h"

enum {
    HEAD = 12,
    READ_ROW = 8,
    DATA_ROW = 20,
    WINDOWS = 8,
    DRAW_KEY = 8,
    CHARGE = 12,
    CHECKSUM = 8
};
enum {
    READ_WHOLE = 1,
    READ_VERIFY = 2,
    READ_WINDOWS = 4,
    READ_CROPS = 8,
    READ_FLAGS = 15,
    ROW_DAMAGED = 1,
    ROW_SPLICED = 2,
    CHARGE_MEASURED = 1
};
#define MAX_REPLY (2 * EMLIO_GIB)

/* Both bodies begin with three numbers, the second of which counts the rows that follow. */
static uint8_t *add_table(emlio_bytes *out, uint32_t id, uint32_t count, uint32_t third, size_t row)
{
    uint8_t *head = emlio_bytes_extend(out, HEAD + count * row);
    if (!head)
        return NULL;
    emlio_store32(head, id);
    emlio_store32(head + 4, count);
    emlio_store32(head + 8, third);
    return head + HEAD;
}

static bool take_table(emlio_span *body, uint32_t head[3], size_t row, emlio_span *rows)
{
    emlio_span numbers;
    if (!emlio_span_take(body, HEAD, &numbers))
        return false;
    for (size_t i = 0; i < 3; i++)
        head[i] = emlio_load32(numbers.data + 4 * i);
    return head[1] > 0 && head[1] <= EMLIO_MAX_READ_SAMPLES &&
           emlio_span_take(body, head[1] * row, rows);
}

void emlio_write_read(emlio_bytes *out, const emlio_read_head *head, emlio_names fields,
                      const emlio_sample *samples)
{
    size_t start = emlio_frame_begin(out);
    bool windows = head->windows.length > 0 || head->windows.stride > 0;
    uint32_t flags = (head->whole ? READ_WHOLE : 0) | (head->verify ? READ_VERIFY : 0) |
                     (windows ? READ_WINDOWS : 0) | (head->crops.size > 0 ? READ_CROPS : 0);
    uint8_t *row = add_table(out, head->id, head->count, flags, READ_ROW);
    for (uint32_t i = 0; row && i < head->count; i++, row += READ_ROW) {
        emlio_store32(row, samples[i].shard);
        emlio_store32(row + 4, samples[i].record);
    }
    uint8_t *chosen = windows ? emlio_bytes_extend(out, WINDOWS) : NULL;
    if (chosen) {
        emlio_store32(chosen, head->windows.length);
        emlio_store32(chosen + 4, head->windows.stride);
    }
    if (head->crops.size > 0) {
        emlio_bytes_add_sized(out, head->crops);
        uint8_t *keys = emlio_bytes_extend(out, (size_t)head->count * DRAW_KEY);
        for (size_t i = 0; keys && i < head->count; i++)
            emlio_store64(keys + i * DRAW_KEY, samples[i].draw_key);
    }
    for (size_t i = 0; i < fields.count; i++)
        emlio_bytes_add_sized(out, emlio_span_of(fields.items[i]));
    emlio_frame_end(out, start, EMLIO_FRAME_READ);
}

static bool take_windows(emlio_span *body, emlio_windows *windows)
{
    emlio_span numbers;
    if (!emlio_span_take(body, WINDOWS, &numbers))
        return false;
    *windows = (emlio_windows){emlio_load32(numbers.data), emlio_load32(numbers.data + 4)};
    return windows->length <= EMLIO_MAX_WINDOW;
}

static bool exists(const emlio_manifest *manifest, emlio_windows windows, uint32_t number,
                   uint32_t record)
{
    if (number >= manifest->shard_count)
        return false;
    emlio_shard shard = manifest->shards[number];
    return emlio_shard_cut(&shard, windows) && record < shard.count;
}

emlio_status emlio_read_read(emlio_span body, const emlio_manifest *manifest, emlio_read_head *head,
                             emlio_strvec *fields, emlio_sample **out, emlio_error *err)
{
    uint32_t numbers[3];
    emlio_span rows, name, crops = {0}, keys = {0};
    emlio_windows windows = {0};
    if (!take_table(&body, numbers, READ_ROW, &rows) || numbers[2] > READ_FLAGS ||
        (numbers[2] & READ_WINDOWS && !take_windows(&body, &windows)) ||
        (numbers[2] & READ_CROPS &&
         (!emlio_span_take_sized(&body, &crops) ||
          !emlio_span_take(&body, (uint64_t)numbers[1] * DRAW_KEY, &keys))))
        return emlio_fail(err, EMLIO_EINVAL, "a request is malformed, or has over %d samples",
                          EMLIO_MAX_READ_SAMPLES);
    *head = (emlio_read_head){.id = numbers[0],
                              .count = numbers[1],
                              .whole = numbers[2] & READ_WHOLE,
                              .verify = numbers[2] & READ_VERIFY,
                              .windows = windows,
                              .crops = crops};
    while (body.size > 0) {
        if (fields->count == EMLIO_MAX_FIELDS || !emlio_span_take_sized(&body, &name))
            return emlio_fail(err, EMLIO_EINVAL, "a request's list of fields is malformed");
        if (!emlio_strvec_take(fields, emlio_span_to_text(name)))
            return emlio_fail_memory(err);
    }
    emlio_sample *samples = malloc(head->count * sizeof *samples);
    if (!samples)
        return emlio_fail_memory(err);
    for (uint32_t i = 0; i < head->count; i++, rows.data += READ_ROW) {
        uint32_t shard = emlio_load32(rows.data), record = emlio_load32(rows.data + 4);
        if (!exists(manifest, windows, shard, record)) {
            free(samples);
            return emlio_fail(err, EMLIO_EINVAL, "there is no record %u in shard %u", record,
                              shard);
        }
        samples[i] = (emlio_sample){.shard = shard, .record = record};
        if (keys.size > 0)
            samples[i].draw_key = emlio_load64(keys.data + (size_t)i * DRAW_KEY);
    }
    *out = samples;
    return EMLIO_OK;
}

void emlio_write_data(emlio_bytes *out, const emlio_data_head *head, const emlio_sample *samples)
{
    size_t start = emlio_frame_begin(out);
    uint8_t *row = add_table(out, head->id, head->count, head->storage_wait_us, DATA_ROW);
    for (uint32_t i = 0; row && i < head->count; i++, row += DATA_ROW) {
        emlio_store64(row, samples[i].offset);
        emlio_store32(row + 8, samples[i].size);
        emlio_store32(row + 12, samples[i].crc);
        uint32_t flags = samples[i].spliced ? ROW_SPLICED : 0;
        emlio_store32(row + 16, samples[i].damaged ? ROW_DAMAGED : flags);
    }
    bool checked = false;
    for (uint32_t i = 0; i < head->count; i++)
        checked |= samples[i].checksum != 0;
    uint8_t *charge = head->cpu_us > 0 || checked ? emlio_bytes_extend(out, CHARGE) : NULL;
    if (charge) {
        emlio_store32(charge, head->cpu_us);
        emlio_store32(charge + 4, head->milliwatts);
        emlio_store32(charge + 8, head->measured ? CHARGE_MEASURED : 0);
    }
    uint8_t *checksums = checked ? emlio_bytes_extend(out, (size_t)head->count * CHECKSUM) : NULL;
    for (size_t i = 0; checksums && i < head->count; i++)
        emlio_store64(checksums + i * CHECKSUM, samples[i].checksum);
    emlio_frame_end(out, start, EMLIO_FRAME_DATA);
}

emlio_status emlio_read_data(emlio_span body, emlio_data_head *head, emlio_error *err)
{
    uint32_t numbers[3];
    emlio_span rows;
    if (!take_table(&body, numbers, DATA_ROW, &rows))
        return emlio_fail(err, EMLIO_ESOURCE, "a reply is malformed");
    *head = (emlio_data_head){
        .id = numbers[0], .count = numbers[1], .storage_wait_us = numbers[2], .rows = rows.data};
    if (body.size >= CHARGE) {
        head->cpu_us = emlio_load32(body.data);
        head->milliwatts = emlio_load32(body.data + 4);
        head->measured = emlio_load32(body.data + 8) & CHARGE_MEASURED;
    }
    if (body.size >= CHARGE + (size_t)head->count * CHECKSUM)
        head->checksums = body.data + CHARGE;
    for (size_t i = 0; i < head->count; i++)
        head->bytes += emlio_load32(rows.data + i * DATA_ROW + 8);
    if (head->bytes > MAX_REPLY)
        return emlio_fail(err, EMLIO_ESOURCE, "a reply is over the 2 GiB limit");
    return EMLIO_OK;
}

void emlio_data_row(const emlio_data_head *head, uint32_t row, emlio_sample *sample)
{
    const uint8_t *at = head->rows + (size_t)row * DATA_ROW;
    sample->offset = emlio_load64(at);
    sample->size = emlio_load32(at + 8);
    sample->crc = emlio_load32(at + 12);
    sample->spliced = emlio_load32(at + 16) == ROW_SPLICED;
    sample->damaged = emlio_load32(at + 16) != 0 && !sample->spliced;
    sample->checksum = head->checksums ? emlio_load64(head->checksums + (size_t)row * CHECKSUM) : 0;
}
