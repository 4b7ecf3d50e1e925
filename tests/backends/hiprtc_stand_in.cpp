// A stand-in for libhiprtc and, built again under that name, for the list of chips in libamd_comgr.
// It hands each program to the executable `clang` that lies beside it, as the real pair hands it to clang.
// Like a current ROCm, it adds -nogpuinc only together with its built-in header.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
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
