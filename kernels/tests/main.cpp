// Runs every kernel on grids of whole blocks, against what the simulator runs: the plain form on
// one thread.

#include <algorithm>
#include <string>
#include <vector>

#include "grid.hpp"
#include "operand.hpp"

#include "../module.cu"

typedef std::vector<i64> Dims;

enum class Inputs { None, One, Two, OutputAndOne };

struct Case {
    std::string name;
    Kernel tested, plain;
    Inputs inputs;
    Dims shape, strides[3];
    Function function = ADD;
};

static Launch launch_of(const Case& test, Element element) {
    Launch launch = {{}, 0.3, 0x0123456789abcdef, test.function, element, {}};
    launch.plan.rank = test.shape.size();
    std::copy(test.shape.begin(), test.shape.end(), launch.plan.shape);
    for (int operand = 0; operand < 3; operand++) {
        const Dims& strides = test.strides[operand];
        std::copy(strides.begin(), strides.end(), launch.plan.strides[operand]);
    }
    return launch;
}

// The elements that the plan spans. An output keeps its size when its sums have no terms.
static size_t span_of(const Plan& plan, int operand) {
    i64 last = 0;
    for (i64 dim = 0; dim < plan.rank; dim++) {
        const i64 stride = plan.strides[operand][dim];
        if (plan.shape[dim] == 0 && (operand != 0 || stride != 0)) return 0;
        last += (plan.shape[dim] - 1) * stride;
    }
    return last + 1;
}

// Returns the number of grids that gave another result.
template <typename F>
static int failures_of(const Case& test, Element element, const char* type) {
    const unsigned OUT_SEED = 1, A_SEED = 2, B_SEED = 3;
    Launch launch = launch_of(test, element);
    const Operand<F> a(span_of(launch.plan, 1), A_SEED), b(span_of(launch.plan, 2), B_SEED);
    auto run_into = [&](const Operand<F>& out, Kernel kernel, Grid grid) {
        const u64 first = test.inputs == Inputs::OutputAndOne ? out.address() : a.address();
        const bool has_second = test.inputs == Inputs::Two || test.inputs == Inputs::OutputAndOne;
        launch.operands[0] = out.address();
        launch.operands[1] = test.inputs == Inputs::None ? 0 : first;
        launch.operands[2] = has_second ? b.address() : 0;
        run_grid(kernel, launch, grid);
    };
    const Operand<F> expected(span_of(launch.plan, 0), OUT_SEED);
    run_into(expected, test.plain, {1, 1, Order::Ascending});

    int failures = 0;
    // One block that takes every turn, a few that share them unevenly, and some with no work.
    for (unsigned blocks : {1, 2, 7}) {
        for (Order order : {Order::Ascending, Order::Descending}) {
            const Operand<F> actual(span_of(launch.plan, 0), OUT_SEED);
            run_into(actual, test.tested, {blocks, BLOCK_THREADS, order});
            const i64 index = actual.first_difference(expected);
            if (index < 0) continue;
            std::fprintf(stderr, "%s, %s, %u blocks, %s: element %lld is %g, not %g\n",
                         test.name.c_str(), type, blocks,
                         order == Order::Ascending ? "ascending" : "descending", index,
                         actual[index], expected[index]);
            failures++;
        }
    }
    return failures;
}

static void add_products(std::vector<Case>& cases, std::string form, Kernel kernel) {
    // The strides of a and b are each by row and then by column.
    auto add = [&](const char* name, Dims shape, Dims a, Dims b) {
        cases.push_back({form + ", " + name, kernel, leakgate_matmul, Inputs::Two, shape,
                         {{shape[1], 1, 0}, {a[0], 0, a[1]}, {0, b[1], b[0]}}});
    };
    add("one element", {1, 1, 1}, {1, 1}, {1, 1});
    add("one whole tile", {64, 64, 16}, {16, 1}, {64, 1});
    add("just past a tile", {65, 129, 17}, {17, 1}, {129, 1});
    add("just short of a tile", {63, 63, 47}, {47, 1}, {63, 1});
    add("longer than a run", {2, 259, 3}, {3, 1}, {259, 1});
    add("both transposed", {67, 35, 33}, {1, 67}, {1, 33});
    add("gaps", {5, 66, 19}, {60, 3}, {140, 2});
    add("broadcast lines", {66, 5, 18}, {0, 1}, {1, 0});
    add("broadcast terms", {5, 6, 18}, {1, 0}, {0, 1});
    add("no terms", {65, 3, 0}, {0, 1}, {3, 1});
    add("no rows", {0, 3, 4}, {4, 1}, {3, 1});
}

static void add_sums(std::vector<Case>& cases, std::string form, Kernel kernel) {
    auto add = [&](const char* name, Dims shape, Dims out, Dims a) {
        cases.push_back(
            {form + ", " + name, kernel, leakgate_reduce, Inputs::One, shape, {out, a}});
    };
    add("one term", {1}, {0}, {1});
    add("everything", {5003}, {0}, {1});
    add("rows just past a block", {3, 257}, {1, 0}, {257, 1});
    add("columns just short of a block", {255, 3}, {0, 1}, {3, 1});
    add("columns in three batches of the host", {5, 131}, {0, 2}, {140, 1});
    add("alternate dimensions", {2, 23, 2, 29}, {1, 0, 4, 0}, {1, 2, 1400, 47});
    add("broadcast", {2, 300, 3}, {1, 0, 0}, {3, 0, 1});
    add("nothing summed", {3}, {1}, {2});
    add("no terms", {3, 0}, {1, 0}, {0, 1});
    add("no outputs", {0, 3}, {1, 0}, {3, 1});
}

static void add_plain_cases(std::vector<Case>& cases) {
    auto add = [&](std::string name, Kernel kernel, Inputs inputs, Dims shape, Dims out,
                   Dims a = {}, Dims b = {}, Function function = ADD) {
        cases.push_back({name, kernel, kernel, inputs, shape, {out, a, b}, function});
    };
    for (u32 function = ADD; function <= GATE; function++) {
        add("map, function " + std::to_string(function), leakgate_map, Inputs::Two, {37, 19},
            {19, 1}, {1, 37}, {0, 1}, (Function)function);
    }
    add("map, with a number", leakgate_map, Inputs::One, {1031}, {1}, {2});
    // An element that two threads both took would be added to twice.
    add("map, in place", leakgate_map, Inputs::OutputAndOne, {1031}, {1}, {1}, {1});
    add("copy, permuted", leakgate_copy, Inputs::One, {7, 11, 13}, {300, 26, 2}, {1, 91, 7});
    add("copy, fill", leakgate_copy, Inputs::None, {1031}, {1});
    add("copy, fill with gaps", leakgate_copy, Inputs::None, {37, 19}, {40, 2});
    add("random, odd count", leakgate_random, Inputs::None, {2063}, {1});
    add("random, even count", leakgate_random, Inputs::None, {1030}, {1});
    add("reduce, many outputs", leakgate_reduce, Inputs::One, {601, 3}, {1, 0}, {3, 1});
    add_products(cases, "matmul", leakgate_matmul);
    add_sums(cases, "reduce", leakgate_reduce);
}

int main() {
    std::vector<Case> cases;
    add_products(cases, "matmul_tiled", leakgate_matmul_tiled);
    add_sums(cases, "reduce_wide", leakgate_reduce_wide);
    add_plain_cases(cases);
    int failures = 0;
    for (const Case& test : cases) {
        failures += failures_of<Native<float>>(test, F32, "f32");
        failures += failures_of<Native<double>>(test, F64, "f64");
        failures += failures_of<Half>(test, F16, "f16");
        failures += failures_of<Brain>(test, BF16, "bf16");
    }
    std::printf("%zu cases, %d failed launches\n", cases.size(), failures);
    return failures != 0;
}
