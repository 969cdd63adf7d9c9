#define _GNU_SOURCE
#include "link.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "table.h"

typedef struct {
    uint64_t kind, sizes[MAX_PARTS];
} Header;

bool timing;
uint32_t least_version;
static _Atomic int connection = -1;
static Mutex wire = MUTEX_INITIALIZER, connecting = MUTEX_INITIALIZER;
static bool tried;
static _Atomic uint64_t *counts;

bool connected(void) { return connection >= 0; }

static bool send_all(struct iovec *runs, size_t count) {
    while (count) {
        ssize_t sent = sendmsg(connection, &(struct msghdr){.msg_iov = runs, .msg_iovlen = count}, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent < 0) return false;
        for (; count && (size_t)sent >= runs->iov_len; runs++, count--) sent -= (ssize_t)runs->iov_len;
        if (count) *runs = (struct iovec){(char *)runs->iov_base + sent, runs->iov_len - (size_t)sent};
    }
    return true;
}

static bool receive_all(void *into, size_t size) {
    for (size_t have = 0; have < size;) {
        ssize_t got = recv(connection, (char *)into + have, size - have, 0);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        have += (size_t)got;
    }
    return true;
}

static bool receive(Answer *answer) {
    Header header;
    if (!receive_all(&header, sizeof header)) return false;
    size_t total = 0;
    for (size_t i = 0; i < MAX_PARTS; i++) total += round_up(header.sizes[i], 8);
    char *at = answer->storage = allocate(total);
    for (size_t i = 0; i < MAX_PARTS; at += round_up(header.sizes[i++], 8)) {
        if (!receive_all(at, header.sizes[i])) return false;
        answer->parts[i] = (Part){at, header.sizes[i]};
    }
    return true;
}

void exchange(Kind kind, const Part *parts, size_t count, Answer *answer) {
    if (answer) *answer = (Answer){0};
    Header header = {.kind = kind};
    struct iovec runs[MAX_PARTS + 1] = {{&header, sizeof header}};
    for (size_t i = 0; i < count; i++) {
        header.sizes[i] = parts[i].size;
        runs[i + 1] = (struct iovec){(void *)parts[i].data, parts[i].size};
    }
    lock(&wire);
    if (connected() && !(send_all(runs, count + 1) && (!answer || receive(answer)))) {
        close(atomic_exchange(&connection, -1));
        if (answer) memset(answer->parts, 0, sizeof answer->parts);
    }
    unlock(&wire);
}

Part text_part(const char *text) { return (Part){text, text ? strlen(text) : 0}; }

uint64_t answered(const Answer *answer, size_t index) {
    return index < answer->parts[0].size / 8 ? ((const uint64_t *)answer->parts[0].data)[index] : 0;
}

// A forked child must not write into its parent's stream. It connects again if it makes an instance.
static void forget_connection(void) {
    if (connected()) close(atomic_exchange(&connection, -1));
    init_mutex(&wire);
    init_mutex(&connecting);
    tried = false;
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, forget_connection); }

static void share_counts(const char *path, size_t count) {
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return;
    void *mapped = mmap(NULL, count * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped != MAP_FAILED) counts = mapped;
    close(file);
}

void count_replaced(uint32_t replacement) {
    if (counts) counts[replacement - 1]++;
}

void connect_once(void) {
    lock(&connecting);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("VKKIT_SOCKET");
    if (!tried && path && strlen(path) < sizeof address.sun_path) {
        strcpy(address.sun_path, path);
        int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), room = 4 << 20;
        setsockopt(made, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
        if (!connect(made, (struct sockaddr *)&address, sizeof address))
            connection = made;
        else if (made >= 0)
            close(made);
        Answer answer;
        ASK(HELLO, &answer, NUMBERS((uint64_t)getpid()));
        timing = answered(&answer, 0);
        least_version = (uint32_t)answered(&answer, 1);
        if (answered(&answer, 2)) share_counts(answer.parts[1].data, answered(&answer, 2));
        free(answer.storage);
    }
    tried = true;
    unlock(&connecting);
}

void at_program_exit(void (*handler)(void)) { atexit(handler); }

void init_mutex(Mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void lock(Mutex *mutex) { pthread_mutex_lock(mutex); }
void unlock(Mutex *mutex) { pthread_mutex_unlock(mutex); }

struct Watcher {
    pthread_t thread;
    Mutex lock;
    pthread_cond_t woken;
    bool stopping;
    pid_t process;
    void (*look)(void *), *argument;
};

static void *keep_looking(void *argument) {
    Watcher *watcher = argument;
    lock(&watcher->lock);
    while (!watcher->stopping) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += 20000000;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (pthread_cond_timedwait(&watcher->woken, &watcher->lock, &until)) watcher->look(watcher->argument);
    }
    unlock(&watcher->lock);
    return NULL;
}

Watcher *start_watcher(void (*look)(void *), void *argument) {
    Watcher *watcher = allocate(sizeof *watcher);
    *watcher = (Watcher){.process = getpid(), .look = look, .argument = argument};
    init_mutex(&watcher->lock);
    pthread_cond_init(&watcher->woken, NULL);
    // The thread inherits this mask, so the program's signals never come to it.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(&watcher->thread, NULL, keep_looking, watcher);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failed) return watcher;
    free(watcher);
    return NULL;
}

void stop_watcher(Watcher *watcher) {
    if (!watcher || watcher->process != getpid()) return;
    lock(&watcher->lock);
    watcher->stopping = true;
    pthread_cond_signal(&watcher->woken);
    unlock(&watcher->lock);
    pthread_join(watcher->thread, NULL);
    free(watcher);
}
