/* JPEG. libjpeg-turbo reads the headers, and decodes whatever jpeg_baseline.c leaves.
 *
 * Each image gets a new decompressor. A used one keeps the tables of its last image, and would
 * silently apply them to a file that leaves its own out, as Motion JPEG frames do.
 *
 * The library reports errors by longjmp to the hook that is running, and paints over damage with
 * only a warning. Here every warning that is not known to be harmless is an error too. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>
/* It needs jpeglib.h first. */
#include <jerror.h>

#include "image/decoder.h"
#include "image/jpeg_baseline.h"
#include "jpeg/splice.h"

enum {
    MARKER_PREFIX = 0xff,
    SEARCH_STEP = 512,
    /* Encoders write about ten. Each costs a pass over the image, however few bytes it has. */
    MAX_SCANS = 500,
    /* More zeros than this, at the end of an unfinished scan, are filler rather than data. */
    MAX_FINAL_ZEROS = 8
};

typedef struct jpeg_reader {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    emlio_span file;
    bool ran_out; /* the library asked for bytes past the end */
    bool warned;
    jmp_buf escape;
    emlio_error *err;
    emlio_status status;
} jpeg_reader;

static _Noreturn void give_up(jpeg_reader *reader, const char *reason)
{
    if (reader->ran_out)
        reader->status = emlio_fail(reader->err, EMLIO_EDATA, "the JPEG is cut short");
    else
        reader->status =
            emlio_fail(reader->err, EMLIO_EDATA, "the JPEG is damaged or unsupported: %s", reason);
    longjmp(reader->escape, 1);
}

static _Noreturn void give_up_for_memory(jpeg_reader *reader)
{
    reader->status = emlio_fail_memory(reader->err);
    longjmp(reader->escape, 1);
}

static void on_error(j_common_ptr info)
{
    char reason[JMSG_LENGTH_MAX];
    if (info->err->msg_code == JERR_OUT_OF_MEMORY)
        give_up_for_memory(info->client_data);
    info->err->format_message(info, reason);
    give_up(info->client_data, reason);
}

static bool is_restart(int marker)
{
    return marker >= JPEG_RST0 && marker < JPEG_RST0 + 8;
}

static bool is_harmless(const struct jpeg_error_mgr *warning)
{
    switch (warning->msg_code) {
    case JWRN_EXTRANEOUS_DATA:
        /* Bytes left over inside a scan mean that the decoder lost its place. */
        return !is_restart(warning->msg_parm.i[1]);
    case JWRN_ADOBE_XFORM:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL:
        return true;
    default:
        return false;
    }
}

static void on_message(j_common_ptr info, int level)
{
    jpeg_reader *reader = info->client_data;
    if (level >= 0)
        return;
    reader->warned = true;
    /* The decoder reads ahead, so a file that lacks only its end marker runs out too. Another
     * warning follows if a block needs the missing bits, except in arithmetic coding. */
    if (info->err->msg_code == JWRN_JPEG_EOF) {
        reader->ran_out = true;
        if (!reader->info.arith_code)
            return;
    }
    if (!is_harmless(info->err))
        on_error(info);
}

static void on_progress(j_common_ptr info)
{
    jpeg_reader *reader = info->client_data;
    if (reader->info.input_scan_number > MAX_SCANS)
        give_up(reader, "it has too many scans");
}

static emlio_span find_exif(const struct jpeg_decompress_struct *info)
{
    for (jpeg_saved_marker_ptr marker = info->marker_list; marker; marker = marker->next)
        if (marker->data_length >= 6 && memcmp(marker->data, "Exif\0", 6) == 0)
            return (emlio_span){marker->data, marker->data_length};
    return (emlio_span){0};
}

static emlio_status open_jpeg(void *state, emlio_span encoded, bool exif,
                              emlio_image_header *header, emlio_error *err)
{
    jpeg_reader *reader = state;
    j_decompress_ptr info = &reader->info;
    reader->file = encoded;
    info->client_data = reader;
    info->err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->progress.progress_monitor = on_progress;
    reader->err = err;
    if (setjmp(reader->escape))
        return reader->status;

    jpeg_create_decompress(info);
    info->progress = &reader->progress;
    /* All at once, since the fast Huffman loop runs only far from the end of its buffer. */
    jpeg_mem_src(info, encoded.data, encoded.size);
    if (exif)
        jpeg_save_markers(info, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(info, TRUE);
    if (reader->ran_out)
        give_up(reader, "it ends in its header");
    *header = (emlio_image_header){(int32_t)info->image_height, (int32_t)info->image_width,
                                   find_exif(info), EMLIO_COLOURS, .lossy = true};
    return EMLIO_OK;
}

/* The first marker that would end a scan, or 0. */
static int find_closing_marker(const uint8_t *p, size_t size)
{
    const uint8_t *end = p + size;
    while ((p = memchr(p, MARKER_PREFIX, (size_t)(end - p))) && ++p < end)
        if (*p != 0 && *p != MARKER_PREFIX && !is_restart(*p))
            return *p;
    return 0;
}

/* Whether any of `count` bytes is a prefix without a stuffed zero after it. It has no branch, so
 * that compilers vectorise it. */
static inline bool has_marker(const uint8_t *p, size_t count)
{
    uint8_t codes = 0;
    for (size_t i = 0; i < count; i++)
        codes |= p[i + 1] & -(p[i] == MARKER_PREFIX);
    return codes != 0;
}

/* The same as find_closing_marker, but fast over a whole scan. */
static int search_scan(const uint8_t *p, size_t size)
{
    const uint8_t *end = p + size;
    for (; end - p > SEARCH_STEP; p += SEARCH_STEP) {
        int marker = has_marker(p, SEARCH_STEP) ? find_closing_marker(p, SEARCH_STEP + 1) : 0;
        if (marker)
            return marker;
    }
    return find_closing_marker(p, (size_t)(end - p));
}

/* Whether the next scan runs up to the end marker that ends the file. An earlier one may be
 * damage. */
static bool scan_fills_file(const struct jpeg_source_mgr *source)
{
    const uint8_t *p = source->next_input_byte;
    size_t size = source->bytes_in_buffer;
    return size > 2 && p[size - 2] == MARKER_PREFIX && p[size - 1] == JPEG_EOI &&
           !search_scan(p, size - 2);
}

/* An interrupted copy may leave a file at its full size, ending in zeros. They are valid Huffman
 * codes, and would hide the cut. */
static void drop_final_zeros(struct jpeg_source_mgr *source)
{
    size_t size = source->bytes_in_buffer;
    while (size > 0 && source->next_input_byte[size - 1] == 0)
        size--;
    source->bytes_in_buffer = EMLIO_MIN(source->bytes_in_buffer, size + MAX_FINAL_ZEROS);
}

/* Whether the scans of a progressive image have given every bit of every coefficient. */
static bool is_fully_refined(const struct jpeg_decompress_struct *info)
{
    for (int c = 0; info->progressive_mode && c < info->num_components; c++)
        for (int k = 0; k < DCTSIZE2; k++)
            if (info->coef_bits[c][k] != 0)
                return false;
    return true;
}

/* An image of several scans is read here in full. The library does not mind if some are missing. */
static void start(jpeg_reader *reader)
{
    j_decompress_ptr info = &reader->info;
    info->out_color_space = info->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(info);
    for (int c = 0; c < info->num_components; c++)
        if (!info->comp_info[c].quant_table)
            give_up(reader, "a component has no scan");
    if (reader->ran_out && !is_fully_refined(info))
        give_up(reader, "scans are missing");
}

/* Narrows decoding to the region's columns, and returns how many spare ones precede them. */
static int32_t narrow(j_decompress_ptr info, emlio_box region)
{
    /* The smoothing of an unrefined image depends on where the decoded columns begin. */
    if (!is_fully_refined(info))
        return region.left;
    /* Upsampled chroma draws on the next sample to either side. */
    int32_t margin = info->max_h_samp_factor > 1 ? info->max_h_samp_factor : 0;
    int32_t end = EMLIO_MIN(region.left + region.width + margin, (int32_t)info->output_width);
    JDIMENSION left = (JDIMENSION)EMLIO_MAX(region.left - margin, 0);
    JDIMENSION width = (JDIMENSION)end - left;
    jpeg_crop_scanline(info, &left, &width);
    return region.left - (int32_t)left;
}

/* The library writes aligned rows with non-temporal stores, past the cache, and the next stage
 * would wait for each pixel to come back from memory. So these begin one pixel off. */
static emlio_rows new_strip(jpeg_reader *reader, emlio_arena *arena)
{
    emlio_rows strip;
    if (!emlio_rows_new(arena, EMLIO_STRIP_ROWS, (int32_t)reader->info.output_width + 1, &strip))
        give_up_for_memory(reader);
    return emlio_rows_part(strip, 0, 1, strip.count);
}

static void read_strip(j_decompress_ptr info, emlio_rows strip)
{
    JSAMPROW rows[EMLIO_STRIP_ROWS];
    JDIMENSION count = (JDIMENSION)strip.count;
    for (int32_t i = 0; i < strip.count; i++)
        rows[i] = (JSAMPROW)emlio_rows_at(strip, i);
    for (JDIMENSION done = 0; done < count;)
        done += jpeg_read_scanlines(info, rows + done, count - done);
}

/* Takes the inks to be inverted, as Adobe writes them and Pillow always assumes. */
static void convert_cmyk(emlio_rows rows, int32_t width)
{
    for (int32_t row = 0; row < rows.count; row++) {
        emlio_pixel *pixels = emlio_rows_at(rows, row);
        for (int32_t x = 0; x < width; x++) {
            uint8_t *ink = pixels[x].channel;
            for (int c = 0; c < 3; c++)
                ink[c] = (uint8_t)((ink[c] * ink[3] + 127) / 255);
        }
    }
}

static void skip_to(j_decompress_ptr info, JDIMENSION row)
{
    if (row > info->output_scanline)
        jpeg_skip_scanlines(info, row - info->output_scanline);
}

/* Decodes the rest of the scan for its errors. A skip to the very end would read nothing. */
static void read_to_end(j_decompress_ptr info, emlio_rows strip)
{
    if (info->output_scanline == info->output_height)
        return;
    skip_to(info, info->output_height - 1);
    read_strip(info, emlio_rows_part(strip, 0, 0, 1));
}

/* Returns how many of the region's rows need nothing more of the library. */
static int32_t decode_baseline(jpeg_reader *reader, const emlio_decode_request *request)
{
    const struct jpeg_decompress_struct *info = &reader->info;
    if (info->jpeg_color_space != JCS_YCbCr && info->jpeg_color_space != JCS_GRAYSCALE)
        return 0;
    emlio_baseline_jpeg jpeg = {.file = reader->file};
    for (int c = 0; c < info->num_components; c++) {
        int slot = info->comp_info[c].quant_tbl_no;
        if (slot >= NUM_QUANT_TBLS || !info->quant_tbl_ptrs[slot])
            return 0;
        jpeg.quantisation[c] = info->quant_tbl_ptrs[slot]->quantval;
    }
    int32_t rows;
    if (emlio_baseline_decode(&jpeg, request, &rows) != EMLIO_OK)
        give_up_for_memory(reader);
    return rows;
}

static void decode_region(jpeg_reader *reader, const emlio_decode_request *request)
{
    emlio_box region = request->region;
    int32_t done = decode_baseline(reader, request);
    if (done == region.height)
        return;
    region.top += done;
    region.height -= done;
    j_decompress_ptr info = &reader->info;
    bool closed = search_scan(info->src->next_input_byte, info->src->bytes_in_buffer) == JPEG_EOI;
    if (!closed)
        drop_final_zeros(info->src);
    start(reader);
    int32_t spare = narrow(info, region);
    emlio_rows strip = new_strip(reader, request->arena);
    skip_to(info, (JDIMENSION)region.top);
    for (int32_t left = region.height; left > 0; left -= strip.count) {
        strip.count = EMLIO_MIN(left, EMLIO_STRIP_ROWS);
        read_strip(info, strip);
        emlio_rows wanted = emlio_rows_part(strip, 0, spare, strip.count);
        if (info->out_color_space == JCS_CMYK)
            convert_cmyk(wanted, region.width);
        request->next->take(request->next, wanted);
    }
    if (!closed)
        read_to_end(info, strip);
}

static emlio_status decode_jpeg(void *state, const emlio_decode_request *request, emlio_error *err)
{
    jpeg_reader *reader = state;
    reader->err = err;
    if (setjmp(reader->escape))
        return reader->status;
    decode_region(reader, request);
    return EMLIO_OK;
}

static bool has_usual_components(const struct jpeg_decompress_struct *info)
{
    for (int c = 0; c < info->num_components; c++) {
        const jpeg_component_info *component = &info->comp_info[c];
        if (EMLIO_MAX(component->h_samp_factor, component->v_samp_factor) > (c == 0 ? 2 : 1))
            return false;
    }
    return info->jpeg_color_space == JCS_YCbCr || info->jpeg_color_space == JCS_GRAYSCALE;
}

/* A file that was cut and then given an end marker has all its markers in order. */
static bool has_valid_scan(jpeg_reader *reader, emlio_arena *arena)
{
    emlio_jpeg_layout *layout = emlio_arena_lasting(arena, sizeof *layout);
    uint8_t *scratch = emlio_arena_take(arena, 1, reader->file.size + EMLIO_SCAN_SLACK);
    if (!layout || !scratch)
        give_up_for_memory(reader);
    return emlio_jpeg_layout_read(reader->file, layout) &&
           emlio_jpeg_scan_is_valid(layout, scratch);
}

static bool is_ordinary(jpeg_reader *reader, bool known_valid, emlio_arena *arena)
{
    j_decompress_ptr info = &reader->info;
    bool own_tables = !info->arith_code && info->dc_huff_tbl_ptrs[0];
    if (reader->warned || !own_tables || !has_usual_components(info) ||
        jpeg_has_multiple_scans(info) || !scan_fills_file(info->src) ||
        !(known_valid || has_valid_scan(reader, arena)))
        return false;
    start(reader); /* which checks the tables and the sampling */
    return true;
}

emlio_status emlio_jpeg_check_ordinary(void *state, bool known_valid, emlio_arena *arena,
                                       bool *ordinary, emlio_error *err)
{
    jpeg_reader *reader = state;
    reader->err = err;
    if (setjmp(reader->escape))
        return reader->status;
    *ordinary = is_ordinary(reader, known_valid, arena);
    return EMLIO_OK;
}

static void close_jpeg(void *state)
{
    jpeg_reader *reader = state;
    jpeg_destroy_decompress(&reader->info);
}

const emlio_decoder emlio_decoder_jpeg = {.state_size = sizeof(jpeg_reader),
                                          .open = open_jpeg,
                                          .decode = decode_jpeg,
                                          .close = close_jpeg};
