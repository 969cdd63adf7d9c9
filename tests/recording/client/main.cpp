// A Vulkan program to record: `client SCENARIO FOLDER [COUNT]`, where FOLDER holds the SPIR-V of shaders/.
//
// It prints each result as a line of floats, and exits with 1 if one is wrong, 2 on bad usage and 3 if Vulkan fails.
// Unless the table says otherwise: the shader is scale.comp, dst[i] = src[i] * k + 1, with src at binding 0 and dst at
// binding 1; a buffer has 64 floats and the grid 2 groups of 32; src is the ramp 0, 1, 2, ...; and dst starts as -1.
// In a chain each dispatch reads what the last one wrote. In place, one range is both src and dst.
//
// scenario           k of each dispatch, in order of execution; and what is particular
// plain              2 3 4, a chain; the pipeline is named "scale", and the buffers "ramp", "a", "b" and "c"
// labels             the same with no names, inside the command labels "first", "second" and "third"
// unnamed            the same with neither
// vulkan-1.0         the same with Vulkan 1.0 and SPIR-V 1.0
// threads            2 to 17 in any order, from four threads with a pipeline each
// devices            2 3 4; the second is on another device, which is destroyed before the third
// instances          the same, and that device has its own instance
// queues             2 3 4, a chain ordered by semaphores alone, on up to three queues
// resubmit           2 2 2 2 from one command buffer; the host sets src to the ramp + 0, 100, 200 and 300
// rerecord           2 3 4 5 in one command buffer, reset by begin, begin, reset and pool; 99 is never submitted
// destroy            2 3 4; after each wait every object is freed, so handles come back
// twice-in-a-submit  2 2 in place, from one command buffer
// twice-in-flight    the same in two submits, both held back until the second is made
// secondary          2 3 4 5 in place; 3 and 4 are in secondary command buffers
// secondary-twice    2 3 3 5 in place; one secondary is executed twice
// submit2            2 3 4, a chain in two batches of vkQueueSubmit2, with synchronization2 buffer barriers
// timeline           2 3, a chain; both wait before the host signals, and the ramp is written after the submits
// poll               2 3; the host polls a fence, then a semaphore, and never waits
// poll-memory        2; the host polls dst itself, and leaves by _exit
// no-cleanup         2; the program exits and destroys nothing
// timestamps         2, between the program's own timestamps
// many               1, COUNT times in place on 32 floats in one group, 1,000 to a command buffer
// push               2 3, by push descriptors; the second pushes only dst
// push-template      2 3, by push descriptors with a template
// template           2 3, by an update template
// descriptor-copy    2, by copied descriptors whose originals then change
// dynamic-offsets    2 3; src is the ramp + 64, then + 128; dst is the upper half of a buffer, then the lower
// sets               2 3 4 5; 3 and 4 are sets.comp, dst = src * k + ramp + 1, with three sets bound in pieces
// uniform            2 3; uniform.comp reads k from a uniform buffer, and then from a dynamic one
// whole-size         2; length.comp, dst = src * k + 50, on 50 floats bound as VK_WHOLE_SIZE; src is the ramp + 64
// array              2; array.comp, dst = src[0] * k + src[2] - src[1] + 1, of the ramp + 0, 64 and 128, by dynamic offsets too
// update-after-bind  2; dst is rebound after the dispatch is recorded
// device-local       2 3, a chain in unmapped memory, with staging copies; the last dst is 128 floats filled with 7
// imported           2; src and dst are halves of the program's own memory
// overlap            2 3 in a ramp of 128; 2 binds all of it as src and the upper half as dst; 3 is in place there
// alias              the same, but dst is a second buffer bound to that memory
// address-push       2; address_push.comp has no descriptors; dst is the upper half of 128 floats
// address-table      2; address_table.comp reads those two addresses from binding 0
// address-arena      2 2; the same twice, in one buffer that holds the table, src and dst
// constants          2 -3; constants.comp, dst = src * k + 5 in 1 group of 64, then src * k + 7 in 4 groups of 16
// inline-module      2; the module is in the stage's pNext
// subgroup-size      2; subgroup.comp, dst = src * k + the required size, which is the device's smallest
// robust             2; ahead.comp, dst[i] = src[i + 16] * k + 1, reads zeros past the end by robustBufferAccess2
// robust-pipeline    2 3; the same by that pipeline's own robustness, then scale.comp with robustness off
// indirect           3 2; grid.comp writes the grid (3, 1, 1), with which scale.comp writes 96 of 128 floats
// dispatch-base      2; only group 1 runs
// pipeline-cache     2 3; the second pipeline's cache starts with the first one's data
// image              2 3, a chain; image.comp writes a storage image, which is copied to the second one's src
// image-chain        2 3 4 5, a chain: a buffer to an image of 8 x 8, that to another, that in place, and that to a buffer
// image-ways         2 1 1 1 1 3, a chain; a secondary binds the middle four by a copy, a template, a push, and both
// samplers           2 3 paint two images; 4 4 sample one, and 5 5 an array of both; each second has immutable samplers
// image-parts        2 7 3 4, on some layers of one level of one image; all but 7 are a chain
// image-formats      2 3, a chain through a volume of halves, and through bytes that are read as words
// texel-buffers      2 3, a chain; src is the ramp + 64 as texels of four, and dst is then read as a storage buffer
// image-tricks       2 3 4, a chain; 2 has a dummy image with mip levels, and 4 reads an alias of what 3 wrote
// odd-images         mips, swizzle, BGRA, two filters, partial binding, aliases, two writers; a fetch past two filters
// render-pass        2 2 in place, with a draw between; the second binds nothing anew
// dynamic-rendering  the same
// barrier            2 3, a chain: the sound twin of missing-barrier
// two-barriers       2 3, a chain, with a barrier from shaders to copies and one from copies to shaders
// events             2 3 4 5; 4 reads the result of 2, and 5 that of 3, each after a wait for its own event
// halves             2 3 with no barrier, which write the two halves of one bound dst in one group each
//
// Faulty:
// missing-barrier    2 3, a chain with no barrier
// wrong-barrier      the same with a barrier that holds back only copies
// early-event        like events, but the second event is set before 3
// image-no-barrier   like image-chain, but the barrier before 5 is for another image
// wrong-layers       like image-parts, but the barrier before 3 leaves out one of the two layers that it reads
// nan                2 3 4 5 6, a chain whose third is root.comp, which makes NaN in its first 16 elements
// race               the same with race.comp, which lacks a barrier in shared memory
// out-of-bounds      the same with ahead.comp and no robustness
// abort, segfault    2 3; the program submits the second, prints "submitted" and dies
// hang               the same, but the second waits for a semaphore that is never signalled, and the host for it
// spin               the same, but the second is spin.comp and never ends; it keeps the device busy
#include <map>

#include "descriptors.hpp"
#include "faults.hpp"
#include "images.hpp"
#include "pipelines.hpp"

int main(int count, char** words) {
    long repeats = count > 3 ? atol(words[3]) : 2500;
    const std::map<std::string, void (*)()> scenarios = {
        {"plain", [] { chain(OBJECT_NAMES); }},
        {"labels", [] { chain(LABELS); }},
        {"unnamed", [] { chain(UNNAMED); }},
        {"vulkan-1.0", [] { chain(UNNAMED, VK_API_VERSION_1_0); }},
        {"threads", threads},
        {"devices", [] { devices(true); }},
        {"instances", [] { devices(false); }},
        {"queues", queues},
        {"resubmit", resubmit},
        {"rerecord", rerecord},
        {"destroy", destroy},
        {"twice-in-a-submit", [] { simultaneous(true); }},
        {"twice-in-flight", [] { simultaneous(false); }},
        {"secondary", [] { secondary(false); }},
        {"secondary-twice", [] { secondary(true); }},
        {"submit2", submit2},
        {"timeline", timeline},
        {"poll", poll},
        {"poll-memory", poll_memory},
        {"no-cleanup", no_cleanup},
        {"timestamps", timestamps},
        {"push", [] { updates(true, false); }},
        {"push-template", [] { updates(true, true); }},
        {"template", [] { updates(false, true); }},
        {"descriptor-copy", descriptor_copy},
        {"dynamic-offsets", dynamic_offsets},
        {"sets", sets},
        {"uniform", uniform},
        {"whole-size", whole_size},
        {"array", array},
        {"update-after-bind", update_after_bind},
        {"device-local", device_local},
        {"imported", imported},
        {"overlap", [] { overlap(false); }},
        {"alias", [] { overlap(true); }},
        {"address-push", [] { addresses(false); }},
        {"address-table", [] { addresses(true); }},
        {"address-arena", address_arena},
        {"constants", constants},
        {"inline-module", inline_module},
        {"subgroup-size", subgroup_size},
        {"robust", [] { robust(false); }},
        {"robust-pipeline", [] { robust(true); }},
        {"indirect", indirect},
        {"dispatch-base", dispatch_base},
        {"pipeline-cache", pipeline_cache},
        {"image", image},
        {"image-chain", [] { image_chain(true); }},
        {"image-no-barrier", [] { image_chain(false); }},
        {"image-ways", image_ways},
        {"samplers", samplers},
        {"image-parts", [] { image_parts(true); }},
        {"wrong-layers", [] { image_parts(false); }},
        {"image-formats", image_formats},
        {"texel-buffers", texel_buffers},
        {"image-tricks", image_tricks},
        {"odd-images", odd_images},
        {"events", [] { events(true); }},
        {"early-event", [] { events(false); }},
        {"render-pass", [] { draw(false); }},
        {"dynamic-rendering", [] { draw(true); }},
        {"barrier", [] { dependent(true); }},
        {"halves", halves},
        {"missing-barrier", [] { dependent(false); }},
        {"two-barriers", [] { through_copy(true); }},
        {"wrong-barrier", [] { through_copy(false); }},
        {"nan", [] { faulty_third("root"); }},
        {"race", [] { faulty_third("race"); }},
        {"out-of-bounds", [] { faulty_third("ahead"); }},
        {"abort", [] { end_badly(ABORT); }},
        {"segfault", [] { end_badly(SEGFAULT); }},
        {"hang", [] { end_badly(HANG); }},
        {"spin", [] { end_badly(SPIN); }},
    };
    std::string name = count > 2 ? words[1] : "";
    if (name != "many" && !scenarios.contains(name)) {
        fputs("usage: client SCENARIO FOLDER [COUNT]; main.cpp lists the scenarios\n", stderr);
        return 2;
    }
    shader_folder = words[2];
    name == "many" ? many(repeats) : scenarios.at(name)();
    return any_wrong;
}
