/* A gate stands in the way of calls. It counts them, holds them and fails them, so that a test can
 * force an order of events without sleeping. Any thread. */
#ifndef EMLIO_TEST_FAKES_GATE_H
#define EMLIO_TEST_FAKES_GATE_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

/* Only a hang takes this long. A wait of the fakes then aborts the test, and names what it lacked.
 */
#define FAKE_HANG (60 * EMLIO_SECOND)

typedef struct fake_gate {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* Calls are numbered from 0, as they arrive. */
    uint64_t arrived, admitted_until, fail_from, fail_until;
    emlio_status failure;
} fake_gate;

/* It starts open. */
void fake_gate_init(fake_gate *gate);

/* Holds the calls that arrive from now on. */
void fake_gate_close(fake_gate *gate);
/* Lets so many more through a closed gate, in the order of their arrival. */
void fake_gate_admit(fake_gate *gate, uint64_t count);
void fake_gate_open(fake_gate *gate);

/* Of the calls that arrive from now on, `after` succeed, and the next `count` fail. */
void fake_gate_fail(fake_gate *gate, uint64_t after, uint64_t count, emlio_status status);

/* How many calls have ever arrived. */
uint64_t fake_gate_calls(fake_gate *gate);
/* Waits until that is at least `calls`. */
void fake_gate_await(fake_gate *gate, uint64_t calls);

/* For the call itself. While it is held it tells `watch`, which may be NULL, and may cancel it. */
emlio_status fake_gate_pass(fake_gate *gate, const emlio_watch *watch, emlio_error *err);

/* For fakes, which have no way to report their own failures: aborts unless `holds`. */
static inline void fake_require(bool holds, const char *what)
{
    if (holds)
        return;
    (void)fprintf(stderr, "a fake expected %s\n", what);
    abort();
}

#endif
