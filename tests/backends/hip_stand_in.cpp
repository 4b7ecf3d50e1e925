// A stand-in for libamdhip64. It runs no kernel: it holds each call to HIP's
// rules and each launch to the metadata of the loaded code object, and records what was launched.
// Device memory is host memory. Every launch takes one millisecond of its stream's clock.
// It has two gfx942 devices, unless STAND_IN_DEVICES lists others, as in "gfx1036/integrated gfx950".

#include <elf.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace {

enum Status {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    invalid_configuration = 9,
    no_device = 100,
    invalid_device = 101,
    invalid_image = 200,
    no_binary_for_gpu = 209,
    invalid_handle = 400,
    illegal_state = 401,
    not_found = 500,
    launch_failure = 719,
    capture_unsupported = 900,
};

const std::map<int, const char*> status_names = {
    {success, "hipSuccess"},
    {invalid_value, "hipErrorInvalidValue"},
    {out_of_memory, "hipErrorOutOfMemory"},
    {invalid_configuration, "hipErrorInvalidConfiguration"},
    {no_device, "hipErrorNoDevice"},
    {invalid_device, "hipErrorInvalidDevice"},
    {invalid_image, "hipErrorInvalidImage"},
    {no_binary_for_gpu, "hipErrorNoBinaryForGpu"},
    {invalid_handle, "hipErrorInvalidHandle"},
    {illegal_state, "hipErrorIllegalState"},
    {not_found, "hipErrorNotFound"},
    {launch_failure, "hipErrorLaunchFailure"},
    {capture_unsupported, "hipErrorStreamCaptureUnsupported"},
};

std::vector<std::string> listed_devices() {
    const char* listed = getenv("STAND_IN_DEVICES");
    std::istringstream words(listed ? listed : "gfx942:sramecc+:xnack- gfx942:sramecc+:xnack+");
    return {std::istream_iterator<std::string>(words), {}};
}

const std::vector<std::string> devices = listed_devices();
const int device_count = devices.size();
constexpr int relaxed_capture = 2;

// A MessagePack value. A map's items are its keys and values in turn.
struct Value {
    uint64_t number = 0;
    std::string text;
    std::vector<Value> items;

    const Value& operator[](const char* key) const {
        for (size_t i = 0; i < items.size(); i += 2) {
            if (items[i].text == key) return items[i + 1];
        }
        static const Value missing;
        return missing;
    }
};

uint64_t read_number(const uint8_t*& at, int bytes) {
    uint64_t number = 0;
    while (bytes--) number = number << 8 | *at++;
    return number;
}

Value read_value(const uint8_t*& at) {
    Value value;
    const uint8_t tag = *at++;
    size_t items = 0;
    size_t letters = 0;
    if (tag < 0x80) value.number = tag;
    else if (tag < 0x90) items = 2 * (tag & 15);
    else if (tag < 0xa0) items = tag & 15;
    else if (tag < 0xc0) letters = tag & 31;
    else if (tag == 0xc2 || tag == 0xc3) value.number = tag & 1;
    else if (tag >= 0xcc && tag <= 0xcf) value.number = read_number(at, 1 << (tag - 0xcc));
    else if (tag >= 0xd9 && tag <= 0xdb) letters = read_number(at, 1 << (tag - 0xd9));
    else if (tag == 0xdc) items = read_number(at, 2);
    else if (tag == 0xde) items = 2 * read_number(at, 2);
    else abort();
    value.text.assign(reinterpret_cast<const char*>(at), letters);
    at += letters;
    while (items--) value.items.push_back(read_value(at));
    return value;
}

Value read_metadata(const uint8_t* image) {
    const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
    const auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        if (sections[i].sh_type != SHT_NOTE) continue;
        const uint8_t* at = image + sections[i].sh_offset;
        at += sizeof(Elf64_Nhdr) + (reinterpret_cast<const Elf64_Nhdr*>(at)->n_namesz + 3) / 4 * 4;
        return read_value(at);
    }
    return {};
}

struct Module {
    int device;
    Value metadata;
};

struct Function {
    int device;
    const Value* kernel;
};

struct Graph {
    int launches = 0;
};

struct Stream {
    int device;
    float clock = 0;
    Graph* capture = nullptr;
};

struct Event {
    float time = -1;
};

// As `Record` in hip_launch_checks.py.
struct Record {
    char complaint[256];
    char symbol[256];
    uint8_t arguments[4096];
    uint64_t stream;
    uint32_t grid[3];
    uint32_t block;
    uint32_t shared_bytes;
    int device;
    int launches;
    int modules;
    int live_objects;  // allocations, graphs and events
    int next_status;   // a test sets it to make the next launch fail
};

thread_local int current_device = 0;
thread_local int capture_mode = 0;
thread_local Status last_error = success;  // As from ROCm 7, a later success does not clear it.
int captures = 0;
std::map<void*, int> allocations;

std::string current_chip() {
    return devices[current_device].substr(0, devices[current_device].find_first_of(":/"));
}

bool would_break_capture() {
    return captures > 0 && capture_mode != relaxed_capture;
}

}  // namespace

extern "C" {

Record stand_in_record;

static Status refuse(Status status, const char* complaint) {
    strcpy(stand_in_record.complaint, complaint);
    return last_error = status;
}

Status hipGetLastError() {
    return std::exchange(last_error, success);
}

const char* hipGetErrorName(int status) {
    return status_names.at(status);
}

Status hipGetDeviceCount(int* count) {
    *count = device_count;
    return device_count ? success : no_device;
}

Status hipGetDevice(int* device) {
    *device = current_device;
    return success;
}

Status hipSetDevice(int device) {
    if (device < 0 || device >= device_count) return invalid_device;
    current_device = device;
    return success;
}

Status hipGetDevicePropertiesR0600(char* properties, int device) {
    constexpr int integrated = 396, gcn_arch_name = 1160;  // offsets in hipDeviceProp_t; the name comes first
    if (device < 0 || device >= device_count) return invalid_device;
    strcpy(properties, "Stand-in");
    const size_t slash = devices[device].find('/');
    strcpy(properties + gcn_arch_name, devices[device].substr(0, slash).c_str());
    *reinterpret_cast<int*>(properties + integrated) = slash != std::string::npos;
    return success;
}

Status hipThreadExchangeStreamCaptureMode(int* mode) {
    std::swap(*mode, capture_mode);
    return success;
}

int stand_in_waits;  // for the whole device

Status hipDeviceSynchronize() {
    stand_in_waits++;
    return captures ? refuse(capture_unsupported, "synchronised during a capture") : success;
}

Status hipMalloc(void** pointer, size_t size) {
    if (would_break_capture()) return refuse(capture_unsupported, "allocated during a capture");
    if (size > 1ull << 32 || posix_memalign(pointer, 256, size)) return refuse(out_of_memory, "too large");
    allocations[*pointer] = current_device;
    stand_in_record.live_objects++;
    return success;
}

Status hipFree(void* pointer) {
    stand_in_waits++;
    if (would_break_capture()) return refuse(capture_unsupported, "freed during a capture");
    if (!allocations.erase(pointer)) return refuse(invalid_value, "freed what was not allocated");
    free(pointer);
    stand_in_record.live_objects--;
    return success;
}

// The device that holds an allocation, or -1.
int stand_in_owner(void* pointer) {
    return allocations.count(pointer) ? allocations[pointer] : -1;
}

Status hipMemcpy(void* destination, const void* source, size_t size, int kind) {
    if (kind != 4) return refuse(invalid_value, "only hipMemcpyDefault is modelled");
    memcpy(destination, source, size);
    return success;
}

Status hipModuleLoadData(Module** module, const uint8_t* image) {
    if (would_break_capture()) return refuse(capture_unsupported, "loaded during a capture");
    if (memcmp(image, ELFMAG, SELFMAG)) return invalid_image;
    const Value metadata = read_metadata(image);
    const std::string target = metadata["amdhsa.target"].text;  // Its triple varies with clang.
    if (target.substr(target.rfind("gfx")) != current_chip()) return no_binary_for_gpu;
    *module = new Module{current_device, metadata};
    stand_in_record.modules++;
    return success;
}

Status hipModuleGetFunction(Function** function, Module* module, const char* name) {
    if (module->device != current_device) return refuse(invalid_handle, "another device's module");
    for (const Value& kernel : module->metadata["amdhsa.kernels"].items) {
        if (kernel[".name"].text != name) continue;
        *function = new Function{module->device, &kernel};
        return success;
    }
    return not_found;
}

static Status check_shape(const Value& kernel, const uint32_t* grid, const uint32_t* block, uint64_t shared) {
    for (int axis = 0; axis < 3; axis++) {
        const uint64_t threads = uint64_t(grid[axis]) * block[axis];
        if (threads == 0) return refuse(invalid_configuration, "an empty grid or block");
        if (threads >> 32) return refuse(invalid_configuration, "grid x block reaches 2^32");
        if (axis && grid[axis] > 65535) return refuse(invalid_configuration, "grid y or z is over 65535");
    }
    if (uint64_t(block[0]) * block[1] * block[2] > kernel[".max_flat_workgroup_size"].number) {
        return refuse(invalid_configuration, "the block is larger than the kernel allows");
    }
    const uint64_t lds_bytes = (current_chip() == "gfx950" ? 160 : 64) * 1024;
    if (shared + kernel[".group_segment_fixed_size"].number > lds_bytes) {
        return refuse(invalid_value, "too much LDS");
    }
    return success;
}

static Status check_arguments(const Value& kernel, void** parameters, void** extra) {
    if (parameters || !extra) return refuse(invalid_value, "the arguments are not one buffer");
    if (extra[0] != (void*)1 || extra[2] != (void*)2 || extra[4] != (void*)3) {
        return refuse(invalid_value, "wrong tags in extra");
    }
    int visible = 0;
    for (const Value& argument : kernel[".args"].items) {
        if (argument[".value_kind"].text.rfind("hidden_", 0) == 0) continue;
        if (visible++ || argument[".offset"].number) return refuse(invalid_value, "not one struct at offset 0");
        if (argument[".size"].number != *static_cast<size_t*>(extra[3])) {
            return refuse(invalid_value, "the arguments' size is not the kernel's");
        }
    }
    return success;
}

Status hipModuleLaunchKernel(Function* function, uint32_t grid_x, uint32_t grid_y, uint32_t grid_z,
                             uint32_t block_x, uint32_t block_y, uint32_t block_z, uint32_t shared_bytes,
                             Stream* stream, void** parameters, void** extra) {
    Record& record = stand_in_record;
    const uint32_t grid[] = {grid_x, grid_y, grid_z};
    const uint32_t block[] = {block_x, block_y, block_z};
    const Value& kernel = *function->kernel;
    if (const int status = record.next_status) {
        record.next_status = success;
        return Status(status);
    }
    if (function->device != current_device) return refuse(invalid_handle, "another device's function");
    if (stream && stream->device != current_device) return refuse(invalid_handle, "another device's stream");
    if (const Status status = check_shape(kernel, grid, block, shared_bytes)) return status;
    if (const Status status = check_arguments(kernel, parameters, extra)) return status;
    strncpy(record.symbol, kernel[".name"].text.c_str(), sizeof record.symbol - 1);
    memcpy(record.arguments, extra[1], *static_cast<size_t*>(extra[3]));
    memcpy(record.grid, grid, sizeof grid);
    record.stream = reinterpret_cast<uint64_t>(stream);
    record.block = block_x;
    record.shared_bytes = shared_bytes;
    record.device = current_device;
    record.launches++;
    if (stream && stream->capture) stream->capture->launches++;
    else if (stream) stream->clock++;
    return success;
}

Status hipStreamCreateWithFlags(Stream** stream, unsigned) {
    *stream = new Stream{current_device};
    return success;
}

Status hipStreamIsCapturing(Stream* stream, int* status) {
    *status = stream && stream->capture;
    return success;
}

Status hipStreamSynchronize(Stream* stream) {
    return stream && stream->capture ? refuse(capture_unsupported, "synchronised during a capture") : success;
}

Status hipStreamBeginCapture(Stream* stream, int) {
    if (stream->capture) return illegal_state;
    stream->capture = new Graph;
    captures++;
    return success;
}

Status hipStreamEndCapture(Stream* stream, Graph** graph) {
    if (!stream->capture) return illegal_state;
    *graph = stream->capture;
    stream->capture = nullptr;
    captures--;
    stand_in_record.live_objects++;
    return success;
}

Status hipGraphInstantiateWithFlags(Graph** replay, Graph* graph, unsigned long long) {
    *replay = new Graph(*graph);
    stand_in_record.live_objects++;
    return success;
}

Status hipGraphLaunch(Graph* replay, Stream* stream) {
    stream->clock += replay->launches;
    return success;
}

Status hipGraphDestroy(Graph* graph) {
    delete graph;
    stand_in_record.live_objects--;
    return success;
}

Status hipGraphExecDestroy(Graph* replay) {
    return hipGraphDestroy(replay);
}

Status hipEventCreate(Event** event) {
    *event = new Event;
    stand_in_record.live_objects++;
    return success;
}

Status hipEventRecord(Event* event, Stream* stream) {
    event->time = stream->clock;
    return success;
}

Status hipEventElapsedTime(float* milliseconds, Event* start, Event* stop) {
    if (start->time < 0 || stop->time < 0) return refuse(invalid_handle, "an event was not recorded");
    *milliseconds = stop->time - start->time;
    return success;
}

Status hipEventDestroy(Event* event) {
    delete event;
    stand_in_record.live_objects--;
    return success;
}

}  // extern "C"
