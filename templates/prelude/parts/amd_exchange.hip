{#- The CPU prelude includes this file too, over a model of the builtins. -#}
{%- set listed = "cpu-wave32 cpu-wave64 gfx90a gfx942 gfx950 gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201" -%}
constexpr bool UseDpp = {{ (target.name.split(":")[0] in listed.split()) | lower }};

// One step of an all-reduce: the value of a lane in the other half of this group of 2 * Step lanes.
// Steps ascend from 1, so the lanes of a half already agree, and a mirror serves as well as a swap.
template <int Step>
DEVICE u32 exchange(u32 value) {
    if constexpr (!UseDpp || Step >= 32) {
        const u32 lane = threadIdx.x % WaveSize;
        return __builtin_amdgcn_ds_bpermute((lane ^ Step) * 4, value);  // HIP's __shfl_xor
    } else if constexpr (Step == 16) {
        // Not v_permlanex16: hiprtc 6.3.3 sinks that into a later branch, where it reads a masked-off lane.
        return __builtin_amdgcn_ds_swizzle(value, 0x401f);  // lane & 0x1f ^ 0x10
    } else {
        constexpr int Control = Step == 1   ? 0xb1    // quad_perm:[1,0,3,2]
                                : Step == 2 ? 0x4e    // quad_perm:[2,3,0,1]
                                : Step == 4 ? 0x141   // row_half_mirror
                                            : 0x140;  // row_mirror
        return __builtin_amdgcn_update_dpp(0, int(value), Control, 0xf, 0xf, true);
    }
}
