#include "base/jansson_io.h"

#include <errno.h>
#include <unistd.h>

static int add_piece(const char *piece, size_t size, void *text)
{
    emlio_bytes_add(text, piece, size);
    return 0;
}

char *emlio_json_dump(const json_t *value, size_t flags)
{
    emlio_bytes text = {0};
    bool whole = value && json_dump_callback(value, add_piece, &text, flags) == 0;
    emlio_bytes_add_text(&text, "");
    if (whole && !text.failed)
        return (char *)text.data;
    emlio_bytes_free(&text);
    return NULL;
}

/* One at a time, since only errno tells of an overlooked failure, and a number clears that. */
static size_t give_byte(void *into, size_t room, void *text)
{
    (void)room;
    emlio_span byte;
    if (errno == ENOMEM || !emlio_span_take(text, 1, &byte))
        return 0;
    memcpy(into, byte.data, 1);
    return 1;
}

emlio_status emlio_json_load(emlio_span text, json_t **value, emlio_error *err)
{
    json_error_t fault;
    errno = 0;
    *value = json_load_callback(give_byte, &text, 0, &fault);
    if (*value)
        return EMLIO_OK;
    return errno == ENOMEM ? emlio_fail_memory(err)
                           : emlio_fail(err, EMLIO_EINVAL, "line %d: %s", fault.line, fault.text);
}

emlio_status emlio_json_load_fd(int fd, json_t **value, emlio_error *err)
{
    emlio_bytes text = {0};
    uint8_t piece[4096];
    ssize_t size;
    while ((size = read(fd, piece, sizeof piece)) > 0)
        emlio_bytes_add(&text, piece, (size_t)size);
    *value = NULL;
    emlio_status rc = size < 0      ? emlio_fail_errno(err, EMLIO_ESOURCE, errno, "cannot read it")
                      : text.failed ? emlio_fail_memory(err)
                                    : emlio_json_load(emlio_bytes_span(&text), value, err);
    emlio_bytes_free(&text);
    return rc;
}
