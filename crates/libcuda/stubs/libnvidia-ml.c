// The part of NVML that PyTorch loads along with the driver's virtual memory API. It says that the
// devices have no NVLink fabric. With no `nvmlInit`, `torch.cuda.device_count()` asks the driver.

#include "stub.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };

int cuDriverGetVersion(int *version);

EXPLAINS(nvmlErrorString)

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    return cuDriverGetVersion(version) ? INVALID_ARGUMENT : SUCCESS;
}

// No answer depends on the device, so one handle stands for all.
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, const void **device) {
    static const char any_device;
    if (!id || !device) return INVALID_ARGUMENT;
    *device = &any_device;
    return SUCCESS;
}

// The first field holds the size of the rest. All zeros there is the state "not supported".
int nvmlDeviceGetGpuFabricInfoV(const void *device, uint32_t *info) {
    size_t bytes = device && info ? *info & 0xffffff : 0;
    if (bytes < sizeof *info) return INVALID_ARGUMENT;
    memset(info + 1, 0, bytes - sizeof *info);
    return SUCCESS;
}

// PyTorch lists the other processes in its message when memory runs out.
int nvmlDeviceGetComputeRunningProcesses(const void *device, unsigned *count, void *processes) {
    if (!device || !count) return INVALID_ARGUMENT;
    *count = 0;
    return SUCCESS;
}
