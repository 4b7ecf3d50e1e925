// AMD's cross-lane instructions, as the CDNA3 and RDNA3 ISA manuals define them.
// Where the hardware would read an inactive lane, the model faults.
namespace amd {
inline u32 lane() { return threadIdx.x % WaveSize; }

// V_MOV_B32 with a DPP control word. A row is 16 lanes, and a bank is 4 lanes of each row.
__attribute__((flatten)) inline u32 update_dpp(u32 old, u32 value, u32 control, u32 row_mask, u32 bank_mask, bool) {
    const u32 n = threadIdx.x % WaveSize;
    u32 source = 0;
    if (control <= 0xff) {  // DPP_QUAD_PERM
        source = (n & 0x3c) + (control >> n % 4 * 2 & 3);
    } else if (control == 0x140) {  // DPP_ROW_MIRROR
        source = (n & 0x30) + 15 - (n & 15);
    } else if (control == 0x141) {  // DPP_ROW_HALF_MIRROR
        source = (n & 0x38) + 7 - (n & 7);
    } else {
        fibers::fault("DPP control %#x is not modelled", control);
    }
    const u32 moved = fibers::read_lane(value, source);
    return row_mask >> n / 16 & bank_mask >> n / 4 % 4 & 1 ? moved : old;
}

// DS_SWIZZLE_B32 in bit-mask mode: five bits each to and, or and xor with the lane, in groups of 32.
inline u32 ds_swizzle(u32 value, u32 offset) {
    if (offset >> 15) {
        fibers::fault("swizzle %#x is not modelled", offset);
    }
    const u32 source = ((lane() & offset & 31) | (offset >> 5 & 31)) ^ (offset >> 10 & 31);
    return fibers::read_lane(value, (lane() & 32) + source);
}

// DS_BPERMUTE_B32. The hardware wraps an address beyond the wave, which hides an assumed wave size.
inline u32 ds_bpermute(u32 address, u32 value) {
    if (address / 4 >= WaveSize) {
        fibers::fault("an exchange reads lane %u of a wave of %u", address / 4, WaveSize);
    }
    return fibers::read_lane(value, address / 4);
}
}  // namespace amd

#define __builtin_amdgcn_update_dpp amd::update_dpp
#define __builtin_amdgcn_ds_swizzle amd::ds_swizzle
#define __builtin_amdgcn_ds_bpermute amd::ds_bpermute
