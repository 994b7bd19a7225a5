/* Preloaded into a process, this fails the allocations that it is told to, or kills the process
 * in the middle of a chosen change to a file. It takes its settings from a file that it shares with
 * inject.py, so they can be given at any moment. Without that file it does nothing. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "allocator.h"

/* inject.py has the same members, and explains them. */
static struct {
    _Atomic uint64_t allocations, fail_from, fail_until, failed;
    _Atomic uint64_t changes, kill_at;
    _Atomic uint64_t own_from, own_until;
} * _Atomic settings;

void inject_attach(const char *path);

void inject_attach(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    void *shared = mmap(NULL, sizeof *settings, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    close(fd);
    settings = shared;
}

__attribute__((constructor)) static void attach_from_environment(void)
{
    const char *path = getenv("EMLIO_TEST_INJECT");
    if (path)
        inject_attach(path);
}

static bool is_interpreter(const void *caller)
{
    uintptr_t place = (uintptr_t)caller;
    return settings->own_until && (place < settings->own_from || place >= settings->own_until) &&
           gettid() == getpid();
}

bool allocation_fails(const void *caller)
{
    if (!settings || is_interpreter(caller))
        return false;
    uint64_t number = ++settings->allocations;
    if (number < settings->fail_from || number >= settings->fail_until || is_dynamic_loader(caller))
        return false;
    settings->failed++;
    return true;
}

static bool is_last_change(void)
{
    return settings && ++settings->changes == settings->kill_at;
}

static bool is_last_write(int fd)
{
    struct stat info;
    return settings && fd > STDERR_FILENO && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
           is_last_change();
}

static void die_if(bool due)
{
    if (due)
        kill(getpid(), SIGKILL);
}

ssize_t write(int fd, const void *data, size_t size)
{
    FIND_REAL(write);
    bool last = is_last_write(fd);
    ssize_t written = real(fd, data, last ? size / 2 : size);
    die_if(last);
    return written;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    FIND_REAL(pwrite64);
    bool last = is_last_write(fd);
    ssize_t written = real(fd, data, last ? size / 2 : size, offset);
    die_if(last);
    return written;
}

size_t fwrite(const void *data, size_t size, size_t count, FILE *file)
{
    FIND_REAL(fwrite);
    if (is_last_write(fileno(file))) {
        real(data, 1, size * count / 2, file);
        fflush(file);
        die_if(true);
    }
    return real(data, size, count, file);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t size)
{
    FIND_REAL(fallocate64);
    die_if(is_last_change());
    return real(fd, mode, offset, size);
}

int rename(const char *from, const char *to)
{
    FIND_REAL(rename);
    die_if(is_last_change());
    return real(from, to);
}

int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    FIND_REAL(renameat);
    die_if(is_last_change());
    return real(from_folder, from, to_folder, to);
}
