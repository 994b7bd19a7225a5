#include "push/zap.h"

#include "base/strvec.h"
#include "base/util.h"
#include "push/zeromq.h"

/* A request's frames. Its last is the key or the password. */
enum {
    REQUEST_ID = 1,
    MECHANISM = 5,
    MOST_FRAMES = 8,
    LONGEST_FRAME = 255
};

typedef struct frame {
    char text[LONGEST_FRAME + 1];
    size_t size;
} frame;

emlio_status emlio_zap_open(void *context, void **socket, emlio_error *err)
{
    *socket = emlio_zmq.socket(context, ZMQ_REP);
    if (*socket && emlio_zmq_set(*socket, ZMQ_LINGER, 0) &&
        emlio_zmq.bind(*socket, "inproc://zeromq.zap.01") == 0)
        return EMLIO_OK;
    return emlio_fail_errno(err, EMLIO_ENOMEM, errno, "cannot make a ZeroMQ socket");
}

/* Returns how many there are, or 0 if there is no request after all. */
static size_t read_request(void *socket, frame frames[MOST_FRAMES])
{
    size_t count = 0;
    for (int more = 1; more;) {
        count = EMLIO_MIN(count + 1, MOST_FRAMES);
        frame *next = &frames[count - 1];
        int size = emlio_zmq.recv(socket, next->text, LONGEST_FRAME, ZMQ_DONTWAIT);
        if (size < 0 ||
            emlio_zmq.getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more}) != 0)
            return 0;
        next->size = EMLIO_MIN((size_t)size, LONGEST_FRAME);
    }
    return count;
}

void emlio_zap_answer(void *socket, const emlio_push_auth *access)
{
    frame frames[MOST_FRAMES] = {0};
    size_t count = read_request(socket, frames);
    if (count == 0)
        return;
    ptrdiff_t mechanism =
        emlio_names_find(emlio_names_of(emlio_mechanism_names), frames[MECHANISM].text);
    const frame *id = &frames[REQUEST_ID], *last = &frames[count - 1];
    bool admitted = mechanism >= 0 &&
                    emlio_push_auth_accepts(access, (emlio_mechanism)mechanism,
                                            (emlio_span){(const uint8_t *)last->text, last->size});
    /* The last three are the status's text, a user and metadata. */
    const emlio_span none = emlio_span_of("");
    const emlio_span reply[] = {emlio_span_of("1.0"),
                                {(const uint8_t *)id->text, id->size},
                                emlio_span_of(admitted ? "200" : "400"),
                                none,
                                none,
                                none};
    for (size_t i = 0; i < EMLIO_COUNT(reply); i++)
        emlio_zmq.send(socket, reply[i].data, reply[i].size,
                       i + 1 < EMLIO_COUNT(reply) ? ZMQ_SNDMORE : 0);
}
