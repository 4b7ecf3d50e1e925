// A stand-in for libhiprtc and, built again under that name, for the list of chips and the disassembler in libamd_comgr.
// It hands each program to the executable `clang` that lies beside it, as the real pair hands it to clang.
// The libLLVM.so beside it disassembles.
// Like a current ROCm, it adds -nogpuinc only together with its built-in header.

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <string>

namespace {

constexpr int success = 0;
constexpr int compilation_failed = 6;
const char* const chips[] = {"amdgcn-amd-amdhsa--gfx942", "amdgcn-amd-amdhsa--gfx950"};

struct Program {
    std::string source, code, log;
};

std::string own_folder() {
    Dl_info info;
    dladdr(chips, &info);
    const std::string path = info.dli_fname;
    return path.substr(0, path.rfind('/'));
}

// A temporary file that a child process can open by its name.
struct Scratch {
    FILE* file = tmpfile();
    std::string name = "/dev/fd/" + std::to_string(fileno(file));

    ~Scratch() { fclose(file); }

    std::string read() const {
        std::string content;
        for (int letter; (letter = fgetc(file)) != EOF;) content += char(letter);
        return content;
    }
};

// LLVM needs a newer C++ library than this process has, and finds that beside its real path.
void* llvm_symbol(const char* name) {
    static void* const library = dlmopen(LM_ID_NEWLM, std::filesystem::canonical(own_folder() + "/libLLVM.so").c_str(), RTLD_NOW);
    return dlsym(library, name);
}

template <class Result = void, class... Arguments>
Result llvm(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(llvm_symbol(name))(arguments...);
}

struct Disassembly {
    void* context;
    uint64_t (*read)(uint64_t, uint8_t*, uint64_t, void*);
    void (*print)(const char*, void*);
};

}  // namespace

extern "C" {

int amd_comgr_get_isa_count(size_t* count) {
    *count = std::size(chips);
    return success;
}

int amd_comgr_get_isa_name(size_t index, const char** name) {
    *name = chips[index];
    return success;
}

int amd_comgr_create_disassembly_info(const char* isa, decltype(Disassembly::read) read, decltype(Disassembly::print) print,
                                      void*, Disassembly** info) {
    for (const std::string part : {"TargetInfo", "TargetMC", "Disassembler"}) llvm(("LLVMInitializeAMDGPU" + part).c_str());
    void* context = llvm<void*>("LLVMCreateDisasmCPU", "amdgcn-amd-amdhsa", strrchr(isa, '-') + 1, nullptr, 0, nullptr, nullptr);
    *info = new Disassembly{context, read, print};
    return !context;
}

int amd_comgr_disassemble_instruction(Disassembly* info, uint64_t address, void* user, uint64_t* size) {
    uint8_t bytes[20];
    char text[256];
    const uint64_t count = info->read(address, bytes, sizeof bytes, user);
    *size = llvm<size_t>("LLVMDisasmInstruction", info->context, bytes, count, address, text, sizeof text);
    if (*size) info->print(text, user);
    return !*size;
}

int amd_comgr_destroy_disassembly_info(Disassembly* info) {
    llvm("LLVMDisasmDispose", info->context);
    delete info;
    return success;
}

int hiprtcVersion(int* major, int* minor) {
    *major = 9;
    *minor = 0;
    return success;
}

int hiprtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
    *program = new Program{source};
    return success;
}

int hiprtcCompileProgram(Program* program, int count, const char** options) {
    std::string header = " -nogpuinc -include hiprtc_runtime.h";
    std::string given;
    for (int i = 0; i < count; i++) {
        if (options[i] == std::string("--hiprtc-no-builtin-header")) header.clear();
        else given += std::string(" ") + options[i];
    }
    const Scratch source, code, log;
    fputs(program->source.c_str(), source.file);
    fflush(source.file);
    const std::string streams = " <" + source.name + " >" + code.name + " 2>" + log.name;
    const int status = system(("'" + own_folder() + "/clang'" + header + given + streams).c_str());
    program->code = code.read();
    program->log = log.read();
    return status ? compilation_failed : success;
}

int hiprtcGetProgramLogSize(Program* program, size_t* size) {
    *size = program->log.size();
    return success;
}

int hiprtcGetProgramLog(Program* program, char* log) {
    memcpy(log, program->log.data(), program->log.size());
    return success;
}

int hiprtcGetCodeSize(Program* program, size_t* size) {
    *size = program->code.size();
    return success;
}

int hiprtcGetCode(Program* program, char* code) {
    memcpy(code, program->code.data(), program->code.size());
    return success;
}

int hiprtcDestroyProgram(Program** program) {
    delete *program;
    return success;
}

}  // extern "C"
