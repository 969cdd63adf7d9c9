// system.h for Linux and macOS. The stream is a Unix socket.
#ifndef _WIN32
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "system.h"
#include "table.h"

#define MOST_AT_ONCE ((size_t)1 << 27)  // of one part. macOS refuses a call for 2 GiB in all.

static int stream = -1;

// A write after vkkit has gone must not raise SIGPIPE. macOS sets that for the socket, and Linux for each call.
#ifdef __APPLE__
#define SEND_FLAGS 0
static int new_socket(void) {
    int made = socket(AF_UNIX, SOCK_STREAM, 0), on = 1;
    fcntl(made, F_SETFD, FD_CLOEXEC);
    setsockopt(made, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
    return made;
}
#else
#define SEND_FLAGS MSG_NOSIGNAL
static int new_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }
#endif

bool open_stream(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("VKKIT_SOCKET");
    if (!path || strlen(path) >= sizeof address.sun_path || (stream = new_socket()) < 0) return false;
    strcpy(address.sun_path, path);
    int room = 4 << 20;
    setsockopt(stream, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    if (!connect(stream, (struct sockaddr *)&address, sizeof address)) return true;
    close_stream();
    return false;
}

void close_stream(void) { close(stream); }

static size_t capped(size_t size) { return size < MOST_AT_ONCE ? size : MOST_AT_ONCE; }

bool send_parts(const Part *parts, size_t count) {
    for (size_t done = 0;;) {  // bytes, from the start of the first part
        for (; count && done >= parts->size; parts++, count--) done -= parts->size;
        if (!count) return true;
        struct iovec runs[MAX_PARTS + 1];
        struct msghdr message = {.msg_iov = runs};
        for (size_t i = 0, skipped = done; i < count; i++, skipped = 0) {
            size_t left = parts[i].size - skipped;
            if (left) runs[message.msg_iovlen++] = (struct iovec){(char *)parts[i].data + skipped, capped(left)};
            if (left > MOST_AT_ONCE) break;
        }
        ssize_t sent = sendmsg(stream, &message, SEND_FLAGS);
        if (sent < 0 && errno != EINTR) return false;
        if (sent > 0) done += (size_t)sent;
    }
}

bool receive_bytes(void *into, size_t size) {
    for (size_t have = 0; have < size;) {
        ssize_t got = recv(stream, (char *)into + have, capped(size - have), 0);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        have += (size_t)got;
    }
    return true;
}

void *map_shared_file(const char *path, size_t size) {
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return NULL;
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return mapped == MAP_FAILED ? NULL : mapped;
}

uint64_t process_id(void) { return (uint64_t)getpid(); }
void at_program_exit(void (*handler)(void)) { atexit(handler); }
void in_forked_child(void (*handler)(void)) { pthread_atfork(NULL, NULL, handler); }

void stay_loaded(void) {
    Dl_info self;
    if (dladdr(&stream, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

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
        until.tv_nsec += WATCH_MILLISECONDS * 1000000;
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
#endif
