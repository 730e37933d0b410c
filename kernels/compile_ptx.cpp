// Prints the PTX that NVRTC makes of a source file. NVIDIA's wheels have no command that does.

#include <nvrtc.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

static void require(nvrtcResult result) {
    if (result == NVRTC_SUCCESS) return;
    std::cerr << "compile_ptx: " << nvrtcGetErrorString(result) << '\n';
    std::exit(1);
}

template <typename GetSize, typename Get>
static std::string text_of(nvrtcProgram program, GetSize get_size, Get get) {
    size_t size_with_nul;
    require(get_size(program, &size_with_nul));
    std::string text(size_with_nul, '\0');
    require(get(program, text.data()));
    return text.c_str();
}

int main(int count, char** arguments) {
    if (count < 2) {
        std::cerr << "usage: compile_ptx SOURCE [NVRTC_OPTION]...\n";
        return 2;
    }
    const char* path = arguments[1];
    std::ostringstream source;
    if (!(source << std::ifstream(path).rdbuf())) {
        std::cerr << "compile_ptx: cannot read `" << path << "`\n";
        return 1;
    }
    nvrtcProgram program;
    require(nvrtcCreateProgram(&program, source.str().c_str(), path, 0, nullptr, nullptr));
    const nvrtcResult compiled = nvrtcCompileProgram(program, count - 2, arguments + 2);
    std::cerr << text_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    require(compiled);
    std::cout << text_of(program, nvrtcGetPTXSize, nvrtcGetPTX) << std::flush;
    require(nvrtcDestroyProgram(&program));
    return std::cout ? 0 : 1;
}
