#include "store/s3_xml.h"

#include <expat.h>
#include <time.h>

#include "base/util.h"
#include "http/url.h"

typedef struct xml_parser {
    emlio_s3_page *page;
    int depth;
    bool known, encoded, no_memory;
    emlio_bytes text; /* of the innermost element */
    char *key, *etag; /* of the entry so far */
    uint64_t size;
    int64_t modified;
} xml_parser;

static bool is(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static void begin_element(void *context, const char *name, const char **attributes)
{
    (void)attributes;
    xml_parser *p = context;
    if (p->depth++ == 0)
        p->known = strstr(name, "ListBucketResult") || is(name, "Error");
    p->text.size = 0;
}

static void add_text(void *context, const char *text, int size)
{
    emlio_bytes_add(&((xml_parser *)context)->text, text, (size_t)size);
}

static void end_entry(xml_parser *p)
{
    emlio_stat stat = emlio_http_file_stat(p->size, p->etag ? p->etag : "", p->modified);
    if (p->key) {
        EMLIO_VEC_PUSH(&p->page->stats, stat);
        p->no_memory |= !emlio_strvec_take(&p->page->keys, p->key);
    }
    free(p->etag);
    p->key = p->etag = NULL;
    p->size = 0;
    p->modified = -1;
}

static void end_element(void *context, const char *name)
{
    xml_parser *p = context;
    emlio_bytes_add_text(&p->text, "");
    const char *text = p->text.failed ? "" : (const char *)p->text.data;
    const struct {
        int depth;
        const char *name;
        char **place;
    } texts[] = {{2, "Key", &p->key},
                 {2, "Prefix", &p->key},
                 {2, "ETag", &p->etag},
                 {1, "NextContinuationToken", &p->page->token},
                 {1, "Code", &p->page->code},
                 {1, "Message", &p->page->message},
                 {1, "Region", &p->page->region}};
    int depth = --p->depth;
    for (size_t i = 0; i < EMLIO_COUNT(texts); i++) {
        if (depth != texts[i].depth || !is(name, texts[i].name))
            continue;
        free(*texts[i].place);
        p->no_memory |= !(*texts[i].place = strdup(text));
    }
    struct tm parts = {0};
    if (depth == 2 && is(name, "Size"))
        p->size = strtoull(text, NULL, 10);
    else if (depth == 2 && is(name, "LastModified") && strptime(text, "%Y-%m-%dT%H:%M:%S", &parts))
        p->modified = timegm(&parts);
    else if (depth == 1 && (is(name, "Contents") || is(name, "CommonPrefixes")))
        end_entry(p);
    else if (depth == 1 && is(name, "IsTruncated"))
        p->page->truncated = is(text, "true");
    else if (depth == 1 && is(name, "EncodingType"))
        p->encoded = is(text, "url");
}

emlio_status emlio_s3_page_parse(emlio_span document, emlio_s3_page *page, emlio_error *err)
{
    XML_Parser parser = XML_ParserCreate(NULL);
    if (!parser)
        return emlio_fail_memory(err);
    xml_parser p = {page, .modified = -1};
    XML_SetUserData(parser, &p);
    XML_SetElementHandler(parser, begin_element, end_element);
    XML_SetCharacterDataHandler(parser, add_text);
    bool valid = XML_Parse(parser, (const char *)document.data, (int)document.size, XML_TRUE) ==
                 XML_STATUS_OK;
    XML_ParserFree(parser);
    for (size_t i = 0; p.encoded && i < page->keys.count; i++)
        valid &= emlio_http_decode(page->keys.items[i], true);
    bool no_memory = p.no_memory || p.text.failed || page->stats.failed;
    free(p.key);
    free(p.etag);
    emlio_bytes_free(&p.text);
    if (no_memory)
        return emlio_fail_memory(err);
    if (!p.known && p.depth + valid > 0)
        return emlio_fail(err, EMLIO_ESOURCE, "the server's answer is not an S3 listing");
    return valid ? EMLIO_OK : emlio_fail(err, EMLIO_EDATA, "the server's listing is damaged");
}

void emlio_s3_page_free(emlio_s3_page *page)
{
    emlio_strvec_free(&page->keys);
    free(page->stats.items);
    free(page->token);
    free(page->code);
    free(page->message);
    free(page->region);
    *page = (emlio_s3_page){0};
}
