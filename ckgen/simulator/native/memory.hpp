// Loads and stores. Their operands are the data, a vector address, a scalar address and an offset.
#pragma once

#include "handlers.hpp"

// The high words of the flat addresses of LDS and of private memory. syntax.py has the same two.
constexpr u64 SharedAperture = 0x10000000, PrivateAperture = 0x20000000;
constexpr u64 VectorBytes = 16;

inline u8* in_global(Wave& wave, u64 address, u32 bytes, bool writes) {
    const Dispatch& dispatch = wave.launch->dispatch;
    const u64 margin = writes ? 0 : VectorBytes - 1;
    for (Region* region = dispatch.regions; region < dispatch.regions + dispatch.region_count; ++region) {
        const u64 start = region->start & ~margin;
        const u64 end = (region->end + margin) & ~margin;
        if (start <= address && address < end && bytes <= end - address && (region->writable || !writes)) {
            region->bytes_read += writes ? 0 : bytes;
            return (u8*)address;
        }
    }
    wave.launch->outcome.address = address;
    wave.fault("a stray %s of %u bytes", writes ? "write" : "read", bytes);
}

inline u8* in_own(Wave& wave, const char* name, void* memory, u32 size, u32 address, u32 bytes) {
    if (u64(address) + bytes > size) {
        wave.fault("a stray access to %u bytes at byte %d of %s, which has %u", bytes, address, name, size);
    }
    return (u8*)memory + address;
}

inline u8* locate(Wave& wave, Space space, u64 address, u32 bytes, u32 lane, bool writes) {
    Launch& launch = *wave.launch;
    if (space == Space::Shared || (space == Space::Flat && address >> 32 == SharedAperture)) {
        return in_own(wave, "LDS", launch.shared.data(), launch.dispatch.shared_bytes, address, bytes);
    }
    if (space == Space::Private || (space == Space::Flat && address >> 32 == PrivateAperture)) {
        const u32 size = launch.dispatch.private_bytes;
        return in_own(wave, "scratch", (u8*)wave.private_memory.data() + lane * size, size, address, bytes);
    }
    return in_global(wave, address, bytes, writes);
}

// It finds each active lane's bytes, and notes a trip to global memory. Only gfx9 counts stores with loads.
inline void locate_lanes(Wave& wave, const Instruction& instruction, bool writes, u8** places) {
    const Operand* operands = instruction.operands;
    const u64 base = read_scalar<u64>(wave, operands[2]) + operands[3].value;
    u64 buffer[64];
    const u64* addresses = read(wave, operands[1], buffer);
    const u64 used = operands[1].words > 1 ? ~u64(0) : ~u32(0);
    EACH_ACTIVE_LANE(wave) {
        const u64 address = base + (addresses[lane] & used);
        places[lane] = locate(wave, instruction.space, address, instruction.bytes, lane, writes);
    }
    if (instruction.space != Space::Shared && (!writes || wave.is_wide)) {
        wave.in_flight.push_back(writes || !wave.exec() ? 0 : wave.trips + 1);
    }
}

// A piece is what one register takes.
template <class Piece>
inline void load(Wave& wave, const Instruction& instruction) {
    u8* places[64];
    u32 values[64];
    locate_lanes(wave, instruction, false, places);
    for (u32 word = 0; word * sizeof(Piece) < instruction.bytes; ++word) {
        EACH_ACTIVE_LANE(wave) {
            Piece piece;
            std::memcpy(&piece, places[lane] + 4 * word, sizeof piece);
            values[lane] = piece;
        }
        write_words(wave, instruction.operands[0], word, values);
    }
}

template <class Piece>
inline void store(Wave& wave, const Instruction& instruction) {
    const Operand& data = instruction.operands[0];
    u8* places[64];
    locate_lanes(wave, instruction, true, places);
    EACH_ACTIVE_LANE(wave) {
        for (u32 word = 0; word * sizeof(Piece) < instruction.bytes; ++word) {
            const Piece piece = wave.vectors[data.value + word][lane] >> data.shift;
            std::memcpy(places[lane] + 4 * word, &piece, sizeof piece);
        }
    }
}

// The hardware would drop the low bits of a misaligned address.
template <class Piece>
inline void load_scalars(Wave& wave, const Instruction& instruction) {
    const Operand* operands = instruction.operands;
    const u64 offset = operands[2].kind == Kind::Scalar ? read_scalar<u32>(wave, operands[2]) : operands[2].value;
    const u64 address = read_scalar<u64>(wave, operands[1]) + offset + operands[3].value;
    const u8* place = in_global(wave, address, instruction.bytes, false);
    if (address % sizeof(Piece)) wave.fault("a scalar load is not aligned to %zu bytes", sizeof(Piece));
    for (u32 word = 0; word * sizeof(Piece) < instruction.bytes; ++word) {
        wave.scalars[operands[0].value + word] = ((const Piece*)place)[word];
    }
}

// Accesses finish in order. This one waits until no more than the operand's number are left.
inline void wait_for_memory(Wave& wave, const Instruction& instruction) {
    std::vector<u32>& in_flight = wave.in_flight;
    const auto left = in_flight.end() - lesser<u64>(instruction.operands[0].value, in_flight.size());
    for (auto chain = in_flight.begin(); chain != left; ++chain) wave.trips = greater(wave.trips, *chain);
    in_flight.erase(in_flight.begin(), left);
}

#define LOADS(T) {"load_" #T, load<T>}, {"s_load_" #T, load_scalars<T>}

inline const Operation MemoryOperations[] = {
    LOADS(u8),
    LOADS(i8),
    LOADS(u16),
    LOADS(i16),
    LOADS(u32),
    {"store_u8", store<u8>},
    {"store_u16", store<u16>},
    {"store_u32", store<u32>},
    {"s_wait_loadcnt", wait_for_memory},
};
