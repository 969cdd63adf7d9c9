// The loader's interface to layers, which the registry does not describe. generated.h includes it.
#pragma once

typedef VkResult (*PFN_vkSetDeviceLoaderData)(VkDevice, void *object);

typedef struct Link {
    struct Link *next;
    PFN_vkGetInstanceProcAddr get_instance_function;
    PFN_vkGetDeviceProcAddr get_device_function;  // only in a device's chain
} Link;

enum { LINK_INFO, DATA_CALLBACK };

// What the loader puts in the pNext chain of vkCreateInstance and of vkCreateDevice.
typedef struct {
    VkStructureType sType;
    const void *pNext;
    int32_t function;
    union {
        Link *link;
        PFN_vkSetDeviceLoaderData adopt;
    };
} LoaderInfo;

typedef struct {
    int32_t sType;
    void *pNext;
    uint32_t version;
    PFN_vkGetInstanceProcAddr get_instance_function;
    PFN_vkGetDeviceProcAddr get_device_function;
    void *get_physical_device_function;
} Negotiation;
