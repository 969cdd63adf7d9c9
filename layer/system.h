// All that the layer needs of the operating system. system_posix.c and system_windows.c each implement it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
typedef struct {
    void *state;  // an SRWLOCK, so that no other file needs the macros of windows.h
} Mutex;
#define MUTEX_INITIALIZER {0}
#else
#include <pthread.h>
#define EXPORTED __attribute__((visibility("default")))
typedef pthread_mutex_t Mutex;
#define MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#endif

void init_mutex(Mutex *);
void lock(Mutex *);
void unlock(Mutex *);

// A thread that calls a function at this interval.
#define WATCH_MILLISECONDS 20
typedef struct Watcher Watcher;
Watcher *start_watcher(void (*look)(void *), void *argument);
void stop_watcher(Watcher *);

#define MAX_PARTS 8
typedef struct {
    const void *data;
    uint64_t size;
} Part;

// The stream of bytes to vkkit, whose address is in the variable VKKIT_SOCKET. The program's children do not inherit it.
bool open_stream(void);
void close_stream(void);
bool send_parts(const Part *, size_t count);  // a header, and up to MAX_PARTS more
bool receive_bytes(void *into, size_t size);

// The path is in UTF-8. The result is NULL if the file cannot be mapped.
void *map_shared_file(const char *path, size_t size);
uint64_t process_id(void);
void at_program_exit(void (*handler)(void));
void in_forked_child(void (*handler)(void));
// The loader unloads a layer with the last instance, but the connection and the exit handler must stay.
void stay_loaded(void);
