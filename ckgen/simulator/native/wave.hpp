// The state of a wave, and of the launch that it belongs to.
#pragma once

#include <cstdio>
#include <vector>

#include "interface.hpp"

#define EACH_LANE(wave) for (u32 lane = 0, lanes = (wave).is_wide ? 64 : 32; lane < lanes; ++lane)
#define EACH_ACTIVE_LANE(wave) \
    for (u64 rest = (wave).exec(), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

constexpr u32 Vcc = 106, Exec = 126;
constexpr u32 VectorRegisters = 512 + 4;  // the last few hold what an instruction has read but not yet written

// What a kernel finds where nothing was put: first a NaN in every float type, and then noise.
inline u32 poison(bool second, u32 place) {
    const u32 mixed = (place + 1) * 0x9e3779b1;
    return second ? (mixed ^ mixed >> 15) * 0x85ebca6b : 0xfff5fff5;
}

struct Fault {};

struct Launch {
    const Dispatch& dispatch;
    Outcome& outcome;
    std::vector<u32> shared;

    bool varies(Variation variation) const { return dispatch.variations & variation; }
};

struct Wave {
    enum State { Running, AtBarrier, Ended };

    alignas(64) u32 vectors[VectorRegisters][64];
    u32 scalars[128];
    bool scc, is_wide;
    State state;
    u32 current, next;  // places among the instructions
    Launch* launch;
    std::vector<u32> private_memory;
    u32 trips;                   // the longest chain of loads that it has waited for
    std::vector<u32> in_flight;  // for each access that it has not waited for, the length of its chain

    u64 mask(u32 first) const { return scalars[first] | (is_wide ? u64(scalars[first + 1]) << 32 : 0); }
    u64 exec() const { return mask(Exec); }

    template <class... Values>
    [[noreturn]] void fault(const char* format, Values... values) const {
        std::snprintf(launch->outcome.fault, sizeof launch->outcome.fault, format, values...);
        throw Fault();
    }
};

using Handler = void (*)(Wave&, const Instruction&);

// A row of the table of instructions.
struct Operation {
    const char* name;
    Handler run;
};
