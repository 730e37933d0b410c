// Enough of CUDA to run a kernel on the host, with a fibre for each thread of a block.
//
// A fibre runs until it meets a barrier or ends. So where a barrier is missing, one of the two
// orders of the fibres reads shared memory too early or too late.
#pragma once

#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#define __global__
#define __device__
#define __launch_bounds__(threads)
// Each block has a system thread of its own, so what an earlier one left cannot hide an early read.
#define __shared__ static thread_local

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

#include "../block.cuh"

enum class Order { Ascending, Descending };

typedef void (*Kernel)(Launch);

struct Grid {
    unsigned blocks, threads;
    Order order;
};

namespace fibres {

struct Fibre {
    ucontext_t context;
    bool has_ended;
    char stack[64 << 10];
};

static Fibre all[BLOCK_THREADS];
static ucontext_t scheduler;
static Kernel kernel;
static Launch launch;

static void run_thread() {
    kernel(launch);
    all[threadIdx.x].has_ended = true;
}

static void start(Fibre& fibre) {
    getcontext(&fibre.context);
    fibre.context.uc_stack.ss_sp = fibre.stack;
    fibre.context.uc_stack.ss_size = sizeof fibre.stack;
    fibre.context.uc_link = &scheduler;
    fibre.has_ended = false;
    makecontext(&fibre.context, run_thread, 0);
}

static unsigned nth(unsigned turn, unsigned count, Order order) {
    return order == Order::Ascending ? turn : count - 1 - turn;
}

// Runs each thread to its next barrier, and returns how many ended instead.
static unsigned run_to_barrier(Order order) {
    unsigned ended = 0;
    for (unsigned turn = 0; turn < blockDim.x; turn++) {
        threadIdx.x = nth(turn, blockDim.x, order);
        swapcontext(&scheduler, &all[threadIdx.x].context);
        ended += all[threadIdx.x].has_ended;
    }
    return ended;
}

static void run_block(Order order) {
    for (unsigned thread = 0; thread < blockDim.x; thread++) start(all[thread]);
    unsigned ended = 0;
    while (ended == 0) ended = run_to_barrier(order);
    if (ended == blockDim.x) return;
    std::fprintf(stderr, "%u threads ended while the rest waited at a barrier\n", ended);
    std::exit(1);
}

}  // namespace fibres

static void __syncthreads() {
    swapcontext(&fibres::all[threadIdx.x].context, &fibres::scheduler);
}

static void run_grid(Kernel kernel, const Launch& launch, Grid grid) {
    fibres::kernel = kernel;
    fibres::launch = launch;
    gridDim.x = grid.blocks;
    blockDim.x = grid.threads;
    for (unsigned turn = 0; turn < grid.blocks; turn++) {
        blockIdx.x = fibres::nth(turn, grid.blocks, grid.order);
        std::thread(fibres::run_block, grid.order).join();
    }
}
