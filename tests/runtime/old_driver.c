// A driver that passes every call to the one at DRIVER, but says that its devices have Vulkan 1.1.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint32_t type;
    void *next;
    uint32_t api_version;  // the rest of VkPhysicalDeviceProperties2 follows
} Properties;

static void (*real_properties)(void *, Properties *);

static void old_properties(void *device, Properties *properties) {
    real_properties(device, properties);
    properties->api_version = 1 << 22 | 1 << 12;
}

static void *real(const char *name) { return dlsym(dlopen(DRIVER, RTLD_NOW), name); }

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((int (*)(uint32_t *))real(__func__))(version);
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    void *found = ((void *(*)(void *, const char *))real(__func__))(instance, name);
    if (!found || strcmp(name, "vkGetPhysicalDeviceProperties2")) return found;
    real_properties = found;
    return old_properties;
}
