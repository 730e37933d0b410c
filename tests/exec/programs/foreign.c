// A kernel that the simulator cannot run, and an entry point that it lacks.

#include "scenario.h"

CUresult cuModuleLoadData(void **module, const void *image);
CUresult cuModuleGetFunction(void **function, void *module, const char *name);
CUresult cuLaunchKernel(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned shared_bytes, CUstream, void **arguments, void **extra);
CUresult cuGraphCreate(void **graph, unsigned flags);

// The pointer follows a shorter parameter, so that finding it takes the sizes of both.
static const char PTX[] =
    ".version 7.0\n"
    ".target sm_80\n"
    ".address_size 64\n"
    ".visible .entry never_launched()\n"
    "{\n"
    "    ret;\n"
    "}\n"
    ".visible .entry store_word(\n"
    "    .param .u32 store_word_param_0,\n"
    "    .param .u64 store_word_param_1\n"
    ")\n"
    "{\n"
    "    .reg .b32 %word;\n"
    "    .reg .b64 %address;\n"
    "    ld.param.u32 %word, [store_word_param_0];\n"
    "    ld.param.u64 %address, [store_word_param_1];\n"
    "    st.u32 [%address], %word;\n"
    "    ret;\n"
    "}\n";

static void launch(void) {
    void *module, *kernel;
    unsigned word = 7;
    CUdeviceptr block;
    void *arguments[] = {&word, &block};
    CHECK(cuModuleLoadData(&module, PTX));
    CHECK(cuModuleGetFunction(&kernel, module, "store_word"));
    CHECK(cuMemAlloc_v2(&block, sizeof word));
    if (faulty) CHECK(cuMemFree_v2(block));
    CUresult result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL); // culprit
    // A driver may keep a kernel's error for the next synchronisation.
    EXPECT(faulty, result != SUCCESS || cuCtxSynchronize() != SUCCESS);
}

static void graph(void) {
    void *graph;
    EXPECT(NOT_SUPPORTED, cuGraphCreate(&graph, 0));
    EXPECT(NOT_SUPPORTED, cuGraphCreate(&graph, 0));
    CHECK(cuCtxSynchronize());
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {SCENARIO(launch), SCENARIO(graph), {0}};
    start(count, arguments, scenarios)();
    finish();
    return 0;
}
