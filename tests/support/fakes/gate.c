#include "support/fakes/gate.h"

#include "base/thread.h"
#include "base/watch.h"

#define OPEN UINT64_MAX

void fake_gate_init(fake_gate *gate)
{
    *gate = (fake_gate){.lock = PTHREAD_MUTEX_INITIALIZER, .admitted_until = OPEN};
    emlio_cond_init(&gate->changed);
}

void fake_gate_close(fake_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    if (gate->admitted_until > gate->arrived)
        gate->admitted_until = gate->arrived;
    pthread_mutex_unlock(&gate->lock);
}

void fake_gate_admit(fake_gate *gate, uint64_t count)
{
    pthread_mutex_lock(&gate->lock);
    fake_require(gate->admitted_until != OPEN, "a closed gate");
    gate->admitted_until += count;
    pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
}

void fake_gate_open(fake_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    gate->admitted_until = OPEN;
    pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
}

void fake_gate_fail(fake_gate *gate, uint64_t after, uint64_t count, emlio_status status)
{
    pthread_mutex_lock(&gate->lock);
    gate->fail_from = gate->arrived + after;
    if (__builtin_add_overflow(gate->fail_from, count, &gate->fail_until))
        gate->fail_until = UINT64_MAX;
    gate->failure = status;
    pthread_mutex_unlock(&gate->lock);
}

uint64_t fake_gate_calls(fake_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    uint64_t calls = gate->arrived;
    pthread_mutex_unlock(&gate->lock);
    return calls;
}

void fake_gate_await(fake_gate *gate, uint64_t calls)
{
    int64_t deadline = emlio_now() + FAKE_HANG;
    pthread_mutex_lock(&gate->lock);
    while (gate->arrived < calls)
        fake_require(emlio_cond_wait_until(&gate->changed, &gate->lock, deadline), "more calls");
    pthread_mutex_unlock(&gate->lock);
}

emlio_status fake_gate_pass(fake_gate *gate, const emlio_watch *watch, emlio_error *err)
{
    int64_t deadline = emlio_now() + FAKE_HANG;
    pthread_mutex_lock(&gate->lock);
    uint64_t number = gate->arrived++;
    emlio_status failure =
        number >= gate->fail_from && number < gate->fail_until ? gate->failure : EMLIO_OK;
    pthread_cond_broadcast(&gate->changed);
    while (number >= gate->admitted_until) {
        if (emlio_cond_wait_until(&gate->changed, &gate->lock, emlio_now() + EMLIO_WATCH_PERIOD))
            continue;
        pthread_mutex_unlock(&gate->lock);
        fake_require(emlio_now() < deadline, "its gate to be opened");
        emlio_status rc = emlio_watch_waiting(watch, err);
        if (rc != EMLIO_OK)
            return rc;
        pthread_mutex_lock(&gate->lock);
    }
    pthread_mutex_unlock(&gate->lock);
    return failure == EMLIO_OK ? EMLIO_OK : emlio_fail(err, failure, "an injected fault");
}
