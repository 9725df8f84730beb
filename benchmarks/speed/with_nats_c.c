/* Core messaging through nats.c, as the limit that no Python client can reach.
 * Usage: with_nats_c URL receive|publish COUNT SIZE. Prints what the Python clients print. */
#include <nats/nats.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static atomic_long received;

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void count(natsConnection *connection, natsSubscription *subscription, natsMsg *message, void *unused) {
    received++;
    natsMsg_Destroy(message);
}

int main(int argc, char **argv) {
    natsConnection *connection;
    natsSubscription *subscription;
    if (argc != 5 || natsConnection_ConnectTo(&connection, argv[1]) != NATS_OK) return 1;
    long total = atol(argv[3]), done = 0;
    int size = atoi(argv[4]), receiving = strcmp(argv[2], "receive") == 0;
    char *payload = memset(malloc(size + 1), 'x', size);
    if (receiving) {
        natsConnection_Subscribe(&subscription, connection, "data.*", count, NULL);
        natsSubscription_SetPendingLimits(subscription, -1, -1);
        natsConnection_Flush(connection);
    }
    double cpu = now(CLOCK_PROCESS_CPUTIME_ID), wall = now(CLOCK_MONOTONIC);
    if (receiving) {
        natsConnection_Publish(connection, "go", "", 0);
        while ((done = received) < total && now(CLOCK_MONOTONIC) - wall < 60) nats_Sleep(5);
    } else {
        for (long index = 0; index < total; index++)
            done += natsConnection_Publish(connection, "data.0", payload, size) == NATS_OK;
        natsConnection_Flush(connection);
    }
    printf("[%ld, %f, %f]\n", done, now(CLOCK_PROCESS_CPUTIME_ID) - cpu, now(CLOCK_MONOTONIC) - wall);
    return 0;
}
