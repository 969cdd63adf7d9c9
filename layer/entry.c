// Joining the loader's chain: instances, devices, and the lookup of functions.
#include <stdatomic.h>

#include "layer.h"

static Mutex registry = MUTEX_INITIALIZER;
static Table instances, devices;

// A dispatchable handle starts with the loader's table, which its children share.
static uint64_t key_of(const void *dispatchable) { return (uintptr_t)*(void *const *)dispatchable; }

static void *registered(const Table *table, const void *dispatchable) {
    lock(&registry);
    void *found = table_get(table, key_of(dispatchable));
    unlock(&registry);
    return found;
}

static void enrol(Table *table, const void *dispatchable, void *state) {
    lock(&registry);
    table_put(table, key_of(dispatchable), state);
    unlock(&registry);
}

static void *withdraw(Table *table, const void *dispatchable) {
    lock(&registry);
    void *found = dispatchable ? table_take(table, key_of(dispatchable)) : NULL;
    unlock(&registry);
    return found;
}

Device *device_of(const void *dispatchable) { return registered(&devices, dispatchable); }

uint64_t new_id(void) {
    static _Atomic uint64_t last;
    return ++last;
}

static LoaderInfo *loader_info(const void *chain, VkStructureType type, int32_t function) {
    LoaderInfo *info = (LoaderInfo *)find_struct(chain, type);
    return !info || info->function == function ? info : loader_info(info->pNext, type, function);
}

VkResult hook_CreateInstance(const VkInstanceCreateInfo *given, const VkAllocationCallbacks *allocator,
                             VkInstance *handle) {
    LoaderInfo *loader = loader_info(given->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO, LINK_INFO);
    if (!loader) return VK_ERROR_INITIALIZATION_FAILED;
    PFN_vkGetInstanceProcAddr get_function = loader->link->get_instance_function;
    loader->link = loader->link->next;
    connect_once();

    VkInstanceCreateInfo info = *given;
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO};
    if (given->pApplicationInfo) application = *given->pApplicationInfo;
    if (application.apiVersion < least_version) {
        application.apiVersion = least_version;
        info.pApplicationInfo = &application;
    }
    VkResult result = ((PFN_vkCreateInstance)get_function(NULL, "vkCreateInstance"))(&info, allocator, handle);
    if (result != VK_SUCCESS) return result;
    Instance *instance = allocate(sizeof *instance);
    *instance = (Instance){.handle = *handle, .api_version = application.apiVersion, .get_function = get_function};
    load_instance_functions(&instance->next, get_function, *handle);
    enrol(&instances, *handle, instance);
    return result;
}

void hook_DestroyInstance(VkInstance handle, const VkAllocationCallbacks *allocator) {
    Instance *instance = withdraw(&instances, handle);
    if (instance) instance->next.DestroyInstance(handle, allocator);
    free(instance);
}

// For a program that exits with its devices alive. The driver's own handlers were registered earlier, so they
// run later, and the results are still mapped.
static void on_exit_collect(void) {
    if (!connected()) return;
    lock(&registry);
    EACH_ENTRY (entry, devices) {
        Device *device = entry->value;
        stop_watcher(device->watcher);
        device->watcher = NULL;
        collect(device, true);
    }
    unlock(&registry);
}

VkResult hook_CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                           const VkAllocationCallbacks *allocator, VkDevice *handle) {
    Instance *instance = registered(&instances, physical);
    LoaderInfo *loader = loader_info(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO, LINK_INFO);
    LoaderInfo *callback = loader_info(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO, DATA_CALLBACK);
    if (!instance || !loader || !callback) return VK_ERROR_INITIALIZATION_FAILED;
    Link *link = loader->link;
    loader->link = link->next;
    PFN_vkCreateDevice create = (PFN_vkCreateDevice)link->get_instance_function(instance->handle, "vkCreateDevice");

    Device *device = allocate(sizeof *device);
    *device = (Device){.handle = *handle, .get_function = link->get_device_function, .adopt = callback->adopt};
    VkResult result = open_device(instance, physical, info, allocator, create, device);
    if (result != VK_SUCCESS) {
        CLEAR(device->families);
        free(device);
        return result;
    }
    *handle = device->handle;
    load_device_functions(&device->next, device->get_function, *handle);
    init_mutex(&device->lock);
    init_mutex(&device->queue_lock);
    device->unknown_pipeline = new_pipeline();
    enrol(&devices, *handle, device);
    if (timing) device->watcher = start_watcher(watch, device);
    static atomic_flag exit_handled = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&exit_handled)) at_program_exit(on_exit_collect);
    return result;
}

void hook_DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
    Device *device = withdraw(&devices, handle);
    if (!device) return;
    stop_watcher(device->watcher);
    collect(device, true);
    // A program may leave its objects for the device to take along. The layer's own must still go.
    EACH_ENTRY (entry, device->command_buffers) clear_log(entry->value);
    EACH_ENTRY (entry, device->pipelines) free_pipeline(device, entry->value);
    free_pipeline(device, device->unknown_pipeline);
    EACH_ENTRY (entry, device->own_pools) device->next.DestroyCommandPool(handle, (uintptr_t)entry->value, NULL);
    free_spares(device);
    device->next.DestroyDevice(handle, allocator);
    Table *tables[] = {&device->memory,    &device->buffers,       &device->set_layouts,      &device->descriptor_pools,
                       &device->sets,      &device->templates,     &device->pipeline_layouts, &device->modules,
                       &device->pipelines, &device->command_pools, &device->command_buffers,  &device->own_pools,
                       &device->images,    &device->image_views,   &device->buffer_views,     &device->samplers,
                       &device->view_numbers};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) table_clear(tables[i]);
    CLEAR(device->families);
    CLEAR(device->pending);
    free(device);
}

// A function that the next layer lacks stays missing, hooked or not.
static PFN_vkVoidFunction hooked(PFN_vkVoidFunction next, const char *name) {
    PFN_vkVoidFunction own = next ? find_hook(name) : NULL;
    return own ? own : next;
}

PFN_vkVoidFunction hook_GetDeviceProcAddr(VkDevice handle, const char *name) {
    return hooked(device_of(handle)->get_function(handle, name), name);
}

PFN_vkVoidFunction hook_GetInstanceProcAddr(VkInstance handle, const char *name) {
    if (!strcmp(name, "vkCreateInstance") || !strcmp(name, "vkCreateDevice")) return find_hook(name);
    Instance *instance = handle ? registered(&instances, handle) : NULL;
    return instance ? hooked(instance->get_function(handle, name), name) : NULL;
}

EXPORTED VkResult vkNegotiateLoaderLayerInterfaceVersion(Negotiation *terms) {
    if (terms->version < 2) return VK_ERROR_INITIALIZATION_FAILED;
    terms->version = 2;
    terms->get_instance_function = hook_GetInstanceProcAddr;
    terms->get_device_function = hook_GetDeviceProcAddr;
    terms->get_physical_device_function = NULL;
    return VK_SUCCESS;
}
