// Instructions that move values between lanes.
#pragma once

#include "handlers.hpp"

// Every lane is read before any is written. The hardware gives a masked-off lane as 0, and this gives poison.
template <class Source>
inline void gather(Wave& wave, const Operand& destination, const Operand& operand, Source source_of) {
    Launch& launch = *wave.launch;
    u32 buffer[64], results[64];
    const u32* values = read(wave, operand, buffer);
    const u64 active = wave.exec();
    EACH_ACTIVE_LANE(wave) {
        const u32 source = source_of(lane);
        const bool is_active = active >> source & 1;
        results[lane] = is_active ? values[source] : poison(launch.varies(MaskedLanes), source);
        if (!is_active && launch.outcome.masked_read < 0) launch.outcome.masked_read = wave.current;
    }
    write_words(wave, destination, 0, results);
}

// Two words hold four bits for each lane of a row of 16, which name its source. DPP is lowered to this too.
template <u32 OtherRow>
inline void permute_rows(Wave& wave, const Instruction& instruction) {
    const Operand* operands = instruction.operands;
    const u64 sources = read_scalar<u32>(wave, operands[2]) | u64(read_scalar<u32>(wave, operands[3])) << 32;
    const auto source_of = [=](u32 lane) { return ((lane & 48) ^ OtherRow) | (sources >> lane % 16 * 4 & 15); };
    gather(wave, operands[0], operands[1], source_of);
}

inline void swap_lanes(Wave& wave, const Instruction& instruction) {
    const Operand* operands = instruction.operands;
    gather(wave, operands[0], operands[1], [=](u32 lane) { return lane ^ operands[2].value; });
}

inline void permute_backward(Wave& wave, const Instruction& instruction) {
    const Operand* operands = instruction.operands;
    const u32* addresses = wave.vectors[operands[1].value];
    const u32 last = wave.is_wide ? 63 : 31;
    gather(wave, operands[0], operands[2], [=](u32 lane) { return (addresses[lane] + operands[3].value) / 4 & last; });
}

// These ignore the lane mask, since the compiler keeps spilt scalars in the lanes of a register.
inline u32& named_lane(Wave& wave, const Operand& vector, const Operand& lane) {
    return wave.vectors[vector.value][read_scalar<u32>(wave, lane) % (wave.is_wide ? 64 : 32)];
}

inline void read_lane(Wave& wave, const Instruction& instruction) {
    const Operand* operands = instruction.operands;
    write_scalar(wave, operands[0], named_lane(wave, operands[1], operands[2]));
}

inline void write_lane(Wave& wave, const Instruction& instruction) {
    const Operand* operands = instruction.operands;
    named_lane(wave, operands[0], operands[2]) = read_scalar<u32>(wave, operands[1]);
}

inline void read_first_lane(Wave& wave, const Instruction& instruction) {
    const u32 first = greater(trailing_zeros(wave.exec()), 0);
    write_scalar(wave, instruction.operands[0], wave.vectors[instruction.operands[1].value][first]);
}

inline const Operation ExchangeOperations[] = {
    {"v_permlane16_b32", permute_rows<0>},
    {"v_permlanex16_b32", permute_rows<16>},
    {"ds_swizzle_b32", swap_lanes},
    {"ds_bpermute_b32", permute_backward},
    {"v_readlane_b32", read_lane},
    {"v_writelane_b32", write_lane},
    {"v_readfirstlane_b32", read_first_lane},
};
