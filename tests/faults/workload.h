/* Jobs that take one dataset along each of the library's routes, all within this process. */
#ifndef EMLIO_FAULTS_WORKLOAD_H
#define EMLIO_FAULTS_WORKLOAD_H

#include "emlio.h"

enum {
    MOST_FIELDS = 12
};

typedef struct workload {
    const char *source;
    emlio_field fields[MOST_FIELDS];
    size_t field_count;
    const char *timeout; /* as an option */
    /* Is given each failure. The call is made again when this returns. */
    void (*failed)(const emlio_error *err);
} workload;

typedef struct route {
    const char *name;
    /* Keeps its files under the present folder, where TLS finds cert.pem and key.pem. Returns a
     * hash of all that it was given. */
    uint64_t (*run)(const workload *work);
    bool keeps_files; /* that a later job reads */
} route;

/* The last has no name. */
extern const route routes[];

#endif
