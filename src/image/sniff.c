/* Tells what some bytes are, so that they reach their decoder or the error names the cause. */
#include <stdio.h>
#include <strings.h>

#include "image/decoder.h"

enum {
    DICOM_PREAMBLE = 128
};

typedef struct image_signature {
    const char *pattern; /* of the first bytes; '?' matches any */
    size_t size;
    const char *name;
    const emlio_decoder *decoder;
} image_signature;

#define BYTES(literal) literal, sizeof(literal) - 1

static const image_signature SIGNATURES[] = {
    {BYTES("\xff\xd8\xff"), .decoder = &emlio_decoder_jpeg},
    {BYTES("\x89PNG"), .decoder = &emlio_decoder_png},
    {BYTES("RIFF????WEBP"), .decoder = &emlio_decoder_webp},
    {BYTES("BM????????????\x28\0\0\0"), .decoder = &emlio_decoder_bmp},
    {BYTES("BM????\0\0\0\0"), .decoder = &emlio_decoder_bmp},
    {BYTES("II*\0"), .decoder = &emlio_decoder_tiff},
    {BYTES("MM\0*"), .decoder = &emlio_decoder_tiff},
    {BYTES("II+\0"), .decoder = &emlio_decoder_tiff},
    {BYTES("MM\0+"), .decoder = &emlio_decoder_tiff},
    {BYTES("GIF8?a"), .decoder = &emlio_decoder_gif},
    {BYTES("????ftypavi"), .name = "an AVIF image"},
    {BYTES("????ftyphe"), .name = "a HEIC image"},
    {BYTES("????ftypm?f1"), .name = "a HEIF image (HEIC or AVIF)"},
    {BYTES("????ftyp"), .name = "an MP4 or QuickTime video"},
    {BYTES("\0\0\0\x0cjP  "), .name = "a JPEG 2000 image"},
    {BYTES("\xff\x4f\xff\x51"), .name = "a JPEG 2000 image"},
    {BYTES("\0\0\0\x0cJXL "), .name = "a JPEG XL image"},
    {BYTES("\xff\x0a"), .name = "a JPEG XL image"},
    {BYTES("II\xbc\x01"), .name = "a JPEG XR image"},
    {BYTES("qoif"), .name = "a QOI image"},
    {BYTES("DDS \x7c"), .name = "a DDS texture"},
    {BYTES("#?RADIANCE"), .name = "a Radiance HDR image"},
    {BYTES("SIMPLE  ="), .name = "a FITS image"},
    {BYTES("\0\0\x01\0?\0"), .name = "a Windows icon"},
    {BYTES("P7\n"), .name = "a PAM image"},
    {BYTES("PF\n"), .name = "a PFM image"},
    {BYTES("Pf\n"), .name = "a PFM image"},
    {BYTES("8BPS"), .name = "a Photoshop image"},
    {BYTES("v/1\x01"), .name = "an OpenEXR image"},
    {BYTES("%PDF-"), .name = "a PDF document"},
    {BYTES("PK\x03\x04"), .name = "a ZIP archive"},
    {BYTES("\x1f\x8b"), .name = "gzip data"},
    {BYTES("\x93NUMPY"), .name = "a NumPy array"},
    {BYTES("\0\x05\x16\x07"), .name = "a macOS resource fork"},
    {BYTES("version https://git-lfs"), .name = "a Git LFS pointer (run 'git lfs pull')"},
    {BYTES("/annex/objects/"), .name = "a git-annex pointer (run 'git annex get')"},
    {BYTES("/9j/"), .name = "a JPEG in base64"},
    {BYTES("iVBORw0K"), .name = "a PNG in base64"},
};

static bool matches(emlio_span bytes, const image_signature *s)
{
    if (bytes.size < s->size)
        return false;
    for (size_t i = 0; i < s->size; i++)
        if (s->pattern[i] != '?' && (uint8_t)s->pattern[i] != bytes.data[i])
            return false;
    return true;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bool is_netpbm(emlio_span bytes)
{
    const uint8_t *p = bytes.data;
    return bytes.size >= 3 && p[0] == 'P' && p[1] >= '1' && p[1] <= '6' && is_space(p[2]);
}

static bool mentions(emlio_span text, const char *word)
{
    size_t size = strlen(word);
    for (size_t i = 0; i + size <= text.size; i++)
        if (strncasecmp((const char *)text.data + i, word, size) == 0)
            return true;
    return false;
}

static const char *name_text(emlio_span bytes)
{
    emlio_span head = {bytes.data, EMLIO_MIN(bytes.size, 512)};
    bool any_ascii = false;
    for (size_t i = 0; i < head.size; i++) {
        if (head.data[i] < ' ' && !is_space(head.data[i]))
            return NULL;
        any_ascii |= head.data[i] < 0x80;
    }
    if (mentions(head, "<!doctype html") || mentions(head, "<html") || mentions(head, "<head") ||
        mentions(head, "<body"))
        return "an HTML page";
    if (mentions(head, "<svg"))
        return "an SVG drawing";
    if (mentions(head, "<?xml"))
        return "an XML document";
    return any_ascii ? "text" : NULL;
}

#define NO_IMAGE "not a JPEG, PNG or WebP image, nor BMP, GIF, PPM or TIFF: "

static emlio_status refuse(emlio_span bytes, const char *name, emlio_error *err)
{
    char start[8 * 3 + 1] = "";
    if (name)
        return emlio_fail(err, EMLIO_EDATA, NO_IMAGE "it is %s", name);
    for (size_t i = 0; i < bytes.size && 3 * i + 1 < sizeof start; i++)
        snprintf(start + 3 * i, sizeof start - 3 * i, " %02x", bytes.data[i]);
    return emlio_fail(err, EMLIO_EDATA, NO_IMAGE "its %zu bytes begin%s", bytes.size, start);
}

emlio_status emlio_decoder_sniff(emlio_span encoded, const emlio_decoder **decoder,
                                 emlio_error *err)
{
    if (encoded.size == 0)
        return refuse(encoded, "empty", err);
    for (const image_signature *s = SIGNATURES; s < SIGNATURES + EMLIO_COUNT(SIGNATURES); s++) {
        if (matches(encoded, s)) {
            *decoder = s->decoder;
            return s->decoder ? EMLIO_OK : refuse(encoded, s->name, err);
        }
    }
    if (encoded.size >= DICOM_PREAMBLE + 4 && memcmp(encoded.data + DICOM_PREAMBLE, "DICM", 4) == 0)
        return refuse(encoded, "a DICOM file", err);
    static const char tga_footer[] = "TRUEVISION-XFILE.";
    if (encoded.size >= sizeof tga_footer &&
        memcmp(encoded.data + encoded.size - sizeof tga_footer, tga_footer, sizeof tga_footer) == 0)
        return refuse(encoded, "a TGA image", err);
    *decoder = &emlio_decoder_netpbm;
    return is_netpbm(encoded) ? EMLIO_OK : refuse(encoded, name_text(encoded), err);
}
