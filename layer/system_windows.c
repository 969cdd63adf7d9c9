// system.h for Windows. The stream is a named pipe.
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "system.h"
#include "table.h"

#define MOST_AT_ONCE (1u << 24)  // bytes. The kernel copies or pins all of a call's buffer.
#define BUSY_MILLISECONDS 10000

static HANDLE stream;

bool open_stream(void) {
    wchar_t name[MAX_PATH];
    DWORD length = GetEnvironmentVariableW(L"VKKIT_SOCKET", name, MAX_PATH);
    if (!length || length >= MAX_PATH) return false;
    // The flags keep the pipe's owner from acting in this program's name. It is busy while another process connects.
    DWORD flags = SECURITY_SQOS_PRESENT | SECURITY_ANONYMOUS;
    do {
        stream = CreateFileW(name, GENERIC_READ | GENERIC_WRITE, 0, NULL, OPEN_EXISTING, flags, NULL);
        if (stream != INVALID_HANDLE_VALUE) return true;
    } while (GetLastError() == ERROR_PIPE_BUSY && WaitNamedPipeW(name, BUSY_MILLISECONDS));
    return false;
}

void close_stream(void) { CloseHandle(stream); }

static DWORD capped(size_t size) { return size < MOST_AT_ONCE ? (DWORD)size : MOST_AT_ONCE; }

bool send_parts(const Part *parts, size_t count) {
    DWORD sent;
    for (const Part *part = parts; part < parts + count; part++)
        for (size_t done = 0; done < part->size; done += sent)
            if (!WriteFile(stream, (const char *)part->data + done, capped(part->size - done), &sent, NULL))
                return false;
    return true;
}

bool receive_bytes(void *into, size_t size) {
    DWORD got;
    for (size_t have = 0; have < size; have += got)
        if (!ReadFile(stream, (char *)into + have, capped(size - have), &got, NULL)) return false;
    return true;
}

void *map_shared_file(const char *path, size_t size) {
    int length = MultiByteToWideChar(CP_UTF8, 0, path, -1, NULL, 0);
    wchar_t *wide = allocate((size_t)(length + 1) * sizeof *wide);
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    HANDLE file = CreateFileW(wide, GENERIC_READ | GENERIC_WRITE, sharing, NULL, OPEN_EXISTING, 0, NULL);
    free(wide);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READWRITE, 0, 0, NULL);
    CloseHandle(file);
    if (!mapping) return NULL;
    void *mapped = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, size);
    CloseHandle(mapping);
    return mapped;
}

uint64_t process_id(void) { return GetCurrentProcessId(); }

// A library's own atexit runs after the other threads were killed, perhaps with a lock held. The shared C runtime's
// list runs before that. A program with a C runtime of its own never runs it, and has only the watcher.
int _crt_atexit(void (*handler)(void));
void at_program_exit(void (*handler)(void)) { _crt_atexit(handler); }

void in_forked_child(void (*handler)(void)) { (void)handler; }

void stay_loaded(void) {
    HMODULE self;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (void *)&stream, &self);
}

_Static_assert(sizeof(Mutex) == sizeof(SRWLOCK), "a Mutex holds an SRWLOCK");
void init_mutex(Mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void lock(Mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void unlock(Mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

struct Watcher {
    HANDLE thread, stopping;
    void (*look)(void *), *argument;
};

static DWORD WINAPI keep_looking(void *argument) {
    Watcher *watcher = argument;
    while (WaitForSingleObject(watcher->stopping, WATCH_MILLISECONDS) == WAIT_TIMEOUT) watcher->look(watcher->argument);
    return 0;
}

Watcher *start_watcher(void (*look)(void *), void *argument) {
    Watcher *watcher = allocate(sizeof *watcher);
    *watcher = (Watcher){.stopping = CreateEventW(NULL, TRUE, FALSE, NULL), .look = look, .argument = argument};
    if (watcher->stopping) watcher->thread = CreateThread(NULL, 0, keep_looking, watcher, 0, NULL);
    if (watcher->thread) return watcher;
    if (watcher->stopping) CloseHandle(watcher->stopping);
    free(watcher);
    return NULL;
}

void stop_watcher(Watcher *watcher) {
    if (!watcher) return;
    SetEvent(watcher->stopping);
    WaitForSingleObject(watcher->thread, INFINITE);
    CloseHandle(watcher->thread);
    CloseHandle(watcher->stopping);
    free(watcher);
}
#endif
