// The values that pass between Python and the interpreter. interface.py declares the same ones.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// A Real is an inline float, held as a double. The width of the operand decides its bits, and a Literal's.
enum class Kind : u8 { Integer, Real, Literal, Scalar, Vector };

struct Operand {
    u64 value;  // a constant, or the number of the first register
    Kind kind;
    u8 words;
    u8 shift, bits;  // the part of the register that is meant; 0 bits stand for all of it
    bool sign_extends, preserves, is_half, absolute, negated;
};

enum class Space : u8 { Global, Flat, Shared, Private };

struct Instruction {
    u32 operation;  // its row in the table
    u8 cost;        // in vector instructions of the full rate
    Space space;
    u8 bytes;  // that each lane loads or stores
    bool clamps;
    Operand operands[5];  // destinations come first
};

// Memory that a kernel may use. It may read the aligned vectors that cover it.
struct Region {
    u64 start, end;
    bool writable;
    u64 bytes_read;
};

// What the hardware leaves open. Each bit chooses the second of two ways, and no result may depend on it.
enum Variation : u32 { MaskedLanes = 1, Registers = 2, SharedMemory = 4, Order = 8 };

struct Dispatch {
    const Instruction* instructions;
    const u32* offsets;  // of each instruction, from `image`
    u32 instruction_count, entry;
    u64 image;
    Region* regions;
    u32 region_count;
    u32 grid[3], block, lanes;
    u32 vector_registers, shared_bytes, private_bytes;
    u32 user_scalars[16], user_scalar_count;
    i32 block_id_registers[3];  // negative for one that the kernel does not ask for
    bool packs_block_ids;       // whether y and z share a register
    u32 variations;
};

struct Outcome {
    u64 vector_instructions, vector_cost;  // both count every lane of a wave
    u32 serial_trips;
    i32 masked_read;  // the first instruction that read a masked-off lane, or negative
    u32 instruction;  // this and the rest describe a fault
    u32 block[3], wave;
    u64 address;  // of a stray access to global memory
    char fault[120];
};
