// Branches, barriers, and the instructions that save and change the lane mask.
#pragma once

#include <algorithm>

#include "handlers.hpp"

// Every instruction that reads the program counter is four bytes long.
inline u64 next_address(const Wave& wave) {
    const Dispatch& dispatch = wave.launch->dispatch;
    return dispatch.image + dispatch.offsets[wave.current] + 4;
}

inline void jump(Wave& wave, u64 address) {
    const Dispatch& dispatch = wave.launch->dispatch;
    const u32* end = dispatch.offsets + dispatch.instruction_count;
    const u32* found = std::lower_bound(dispatch.offsets, end, address - dispatch.image);
    if (found == end || dispatch.image + *found != address) wave.fault("a jump to %#llx meets no instruction", address);
    wave.next = found - dispatch.offsets;
}

inline void call(Wave& wave, const Instruction& instruction) {
    jump(wave, read_scalar<u64>(wave, instruction.operands[1]));
    write_scalar(wave, instruction.operands[0], next_address(wave));
}

inline void save_exec(Wave& wave, const Operand& destination, u64 mask) {
    write_scalar(wave, destination, wave.exec());
    wave.scalars[Exec] = mask;
    if (wave.is_wide) wave.scalars[Exec + 1] = mask >> 32;
    wave.scc = wave.exec();
}

#define CONTROL(name, ...) {name, [](Wave& wave, const Instruction& instruction) { __VA_ARGS__; }}
#define BRANCH(name, ...) \
    CONTROL(name, if (__VA_ARGS__) jump(wave, next_address(wave) + 4 * i16(instruction.operands[0].value)))
#define SAVE_EXEC(name, ...) \
    CONTROL(name "_saveexec", const u64 a = read_scalar<u64>(wave, instruction.operands[1]); \
            save_exec(wave, instruction.operands[0], __VA_ARGS__))

inline const Operation ControlOperations[] = {
    CONTROL("s_nop"),
    CONTROL("s_endpgm", wave.state = Wave::Ended),
    CONTROL("s_barrier", wave.state = Wave::AtBarrier),
    CONTROL("s_trap", wave.fault("trap %llu", instruction.operands[0].value)),
    CONTROL("s_getpc_b64", write_scalar(wave, instruction.operands[0], next_address(wave))),
    CONTROL("s_setpc_b64", jump(wave, read_scalar<u64>(wave, instruction.operands[0]))),
    {"s_swappc_b64", call},
    BRANCH("s_branch", true),
    BRANCH("s_cbranch_scc0", !wave.scc),
    BRANCH("s_cbranch_scc1", wave.scc),
    BRANCH("s_cbranch_vccz", !wave.mask(Vcc)),
    BRANCH("s_cbranch_vccnz", wave.mask(Vcc)),
    BRANCH("s_cbranch_execz", !wave.exec()),
    BRANCH("s_cbranch_execnz", wave.exec()),
    SAVE_EXEC("s_and", a & wave.exec()),
    SAVE_EXEC("s_or", a | wave.exec()),
    SAVE_EXEC("s_xor", a ^ wave.exec()),
    SAVE_EXEC("s_and_not1", a & ~wave.exec()),
    SAVE_EXEC("s_or_not1", a | ~wave.exec()),
};
