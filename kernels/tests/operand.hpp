// The memory of one operand. It ends at a page that faults, so that an overrun cannot pass.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>

#include "../floats.cuh"

template <typename F>
class Operand {
    typedef typename F::Stored Stored;
    size_t count, mapped_bytes;
    char* mapping;
    Stored* elements;

public:
    // The values are short binary fractions in [-4, 4]. Their sums of products are exact in any
    // order, fused or not, so two forms must agree bit for bit.
    Operand(size_t count, unsigned seed) : count(count) {
        const size_t page = sysconf(_SC_PAGESIZE), bytes = count * sizeof(Stored);
        const size_t usable = (bytes + page - 1) / page * page;
        mapped_bytes = usable + page;
        const int access = PROT_READ | PROT_WRITE;
        mapping = (char*)mmap(nullptr, mapped_bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping == MAP_FAILED || mprotect(mapping + usable, page, PROT_NONE) != 0) {
            std::perror("cannot map an operand");
            std::exit(1);
        }
        elements = (Stored*)(mapping + usable - bytes);
        std::minstd_rand random(seed);
        // Finer steps for `double` show a sum that is kept in `float`.
        const int steps = sizeof(Stored) == sizeof(double) ? 1 << 16 : 8;
        for (size_t index = 0; index < count; index++) {
            elements[index] = F::store(random() % (8 * steps + 1) / (float)steps - 4);
        }
    }
    Operand(const Operand&) = delete;
    ~Operand() { munmap(mapping, mapped_bytes); }

    u64 address() const { return (u64)elements; }
    double operator[](size_t index) const { return F::load(elements[index]); }

    // -1 if every bit agrees.
    i64 first_difference(const Operand& other) const {
        for (size_t index = 0; index < count; index++) {
            if (memcmp(elements + index, other.elements + index, sizeof(Stored))) return index;
        }
        return -1;
    }
};
