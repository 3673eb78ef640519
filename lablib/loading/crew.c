/* Threads that read one chunk of a file together. They never touch Python, or CUDA.
 *
 * A chunk is cut into PIECES pieces, and all pieces are numbered in the order of their chunks.
 * One caller at a time may use crew_start, crew_finish and crew_settle.
 */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    CHUNKS = 16,     /* the most that may be started and not yet finished */
    PIECES = 32,
    GRAIN = 1 << 16, /* a piece is a multiple of this many bytes */
    SPIN_US = 300,   /* longer than a chunk's upload, since waking a thread is slow */
};

typedef struct {
    int fd;
    char *to;
    int64_t offset, size;
    atomic_int unread;
    atomic_bool incomplete;
} Chunk;

typedef struct {
    Chunk chunks[CHUNKS];
    _Atomic int64_t posted, taken; /* in pieces */
    int64_t finished;              /* in chunks */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool closing;
    int hired;
    pthread_t threads[];
} Crew;

static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}

/* Reads the next piece, unless all those numbered below `limit` are taken. */
static bool read_piece(Crew *crew, int64_t limit) {
    int64_t piece = crew->taken;
    do {
        if (piece >= limit) return false;
    } while (!atomic_compare_exchange_weak(&crew->taken, &piece, piece + 1));

    Chunk *chunk = &crew->chunks[piece / PIECES % CHUNKS];
    int64_t stride = ((chunk->size - 1) / PIECES / GRAIN + 1) * GRAIN;
    int64_t lo = piece % PIECES * stride;
    int64_t size = chunk->size - lo < stride ? chunk->size - lo : stride;
    if (size > 0 && pread(chunk->fd, chunk->to + lo, size, chunk->offset + lo) != size)
        chunk->incomplete = true;
    chunk->unread--;
    return true;
}

static void *work(void *argument) {
    Crew *crew = argument;
    for (;;) {
        pthread_mutex_lock(&crew->lock);
        if (!crew->closing && crew->taken >= crew->posted)
            pthread_cond_wait(&crew->wake, &crew->lock);
        bool closing = crew->closing;
        pthread_mutex_unlock(&crew->lock);
        if (closing) return NULL;

        for (int64_t last = now_us(); now_us() - last < SPIN_US;) {
            if (read_piece(crew, crew->posted)) last = now_us();
            else sched_yield();
        }
    }
}

/* The caller reads too, so a crew works with however few threads the system grants. */
Crew *crew_new(int helpers) {
    Crew *crew = calloc(1, sizeof *crew + helpers * sizeof(pthread_t));
    if (!crew) return NULL;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->wake, NULL);
    while (crew->hired < helpers && !pthread_create(&crew->threads[crew->hired], NULL, work, crew))
        crew->hired++;
    return crew;
}

/* False, with nothing started, if CHUNKS chunks are unfinished. */
bool crew_start(Crew *crew, int fd, char *to, int64_t offset, int64_t size) {
    int64_t number = crew->posted / PIECES;
    if (number - crew->finished >= CHUNKS) return false;
    crew->chunks[number % CHUNKS] = (Chunk){fd, to, offset, size, PIECES, false};
    pthread_mutex_lock(&crew->lock);
    crew->posted += PIECES;
    pthread_mutex_unlock(&crew->lock);
    if (size > GRAIN) pthread_cond_broadcast(&crew->wake);
    return true;
}

/* Helps with the oldest unfinished chunk, and waits for it. False if a read failed or was short. */
bool crew_finish(Crew *crew) {
    Chunk *chunk = &crew->chunks[crew->finished++ % CHUNKS];
    while (read_piece(crew, crew->finished * PIECES)) {}
    for (int64_t since = now_us(); chunk->unread;) {
        if (now_us() - since < SPIN_US) sched_yield();
        else usleep(20);
    }
    return !chunk->incomplete;
}

/* On return no thread is using any file or buffer. */
void crew_settle(Crew *crew) {
    while (crew->finished < crew->posted / PIECES) crew_finish(crew);
}

void crew_free(Crew *crew) {
    crew_settle(crew);
    pthread_mutex_lock(&crew->lock);
    crew->closing = true;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->wake);
    while (crew->hired) pthread_join(crew->threads[--crew->hired], NULL);
    free(crew);
}
