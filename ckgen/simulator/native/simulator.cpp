// Runs a launch: one block after another, and in a block each wave alone up to its next barrier.
#include <memory>

#include "control.hpp"
#include "exchanges.hpp"
#include "memory.hpp"
#include "reals.hpp"
#include "scalar.hpp"

namespace {

template <class... Tables>
std::vector<Operation> joined(const Tables&... tables) {
    std::vector<Operation> all;
    (all.insert(all.end(), std::begin(tables), std::end(tables)), ...);
    return all;
}

const std::vector<Operation> Operations = joined(
    ControlOperations, ScalarOperations, IntegerOperations, RealOperations, ExchangeOperations, MemoryOperations);

void fill_with_poison(u32* words, u32 count, bool second) {
    for (u32 place = 0; place < count; ++place) words[place] = poison(second, place);
}

void start(Wave& wave, Launch& launch, u32 index) {
    const Dispatch& dispatch = launch.dispatch;
    const bool second = launch.varies(Registers);
    wave.launch = &launch;
    wave.is_wide = dispatch.lanes == 64;
    wave.state = Wave::Running;
    wave.next = dispatch.entry;
    wave.trips = 0;
    wave.in_flight.clear();
    wave.private_memory.resize(dispatch.private_bytes * dispatch.lanes / 4);
    wave.scc = second;
    fill_with_poison(wave.private_memory.data(), wave.private_memory.size(), second);
    fill_with_poison(wave.vectors[0], 64 * dispatch.vector_registers, second);
    fill_with_poison(wave.scalars, Exec, second);

    const u32 first_thread = index * dispatch.lanes;
    const u64 active = ~u64(0) >> (64 - lesser(dispatch.block - first_thread, dispatch.lanes));
    wave.scalars[Exec] = active;
    wave.scalars[Exec + 1] = active >> 32;
    EACH_ACTIVE_LANE(wave) wave.vectors[0][lane] = first_thread + lane;
    std::copy_n(dispatch.user_scalars, dispatch.user_scalar_count, wave.scalars);
    const u32* block = launch.outcome.block;
    const u32 ids[] = {block[0], dispatch.packs_block_ids ? block[1] | block[2] << 16 : block[1], block[2]};
    for (u32 axis = 0; axis < 3; ++axis) {
        if (dispatch.block_id_registers[axis] >= 0) wave.scalars[dispatch.block_id_registers[axis]] = ids[axis];
    }
}

void run_to_barrier(Wave& wave) {
    const Dispatch& dispatch = wave.launch->dispatch;
    Outcome& outcome = wave.launch->outcome;
    while (wave.state == Wave::Running) {
        if (wave.next == dispatch.instruction_count) wave.fault("the wave ran past instruction %u", wave.current);
        outcome.instruction = wave.current = wave.next++;
        const Instruction& instruction = dispatch.instructions[wave.current];
        outcome.vector_instructions += instruction.cost ? dispatch.lanes : 0;
        outcome.vector_cost += instruction.cost * dispatch.lanes;
        Operations[instruction.operation].run(wave, instruction);
    }
}

void run_block(Launch& launch, Wave* waves, u32 count) {
    Outcome& outcome = launch.outcome;
    fill_with_poison(launch.shared.data(), launch.shared.size(), launch.varies(SharedMemory));
    for (u32 index = 0; index < count; ++index) start(waves[index], launch, index);
    u32 trips = 0;
    for (bool is_waiting = true; is_waiting;) {
        const u32 trips_at_barrier = trips;
        is_waiting = false;
        for (u32 turn = 0; turn < count; ++turn) {
            outcome.wave = launch.varies(Order) ? count - 1 - turn : turn;
            Wave& wave = waves[outcome.wave];
            if (wave.state == Wave::Ended) continue;
            wave.state = Wave::Running;
            wave.trips = trips_at_barrier;
            run_to_barrier(wave);
            trips = greater(trips, wave.trips);
            is_waiting |= wave.state == Wave::AtBarrier;
        }
    }
    outcome.serial_trips = greater(outcome.serial_trips, trips);
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT const char* operation_name(u32 row) { return row < Operations.size() ? Operations[row].name : nullptr; }

// It returns whether the launch ended with no fault.
EXPORT bool simulate(const Dispatch& dispatch, Outcome& outcome) {
    Launch launch{dispatch, outcome, std::vector<u32>((dispatch.shared_bytes + 3) / 4)};
    const u32 count = (dispatch.block + dispatch.lanes - 1) / dispatch.lanes;
    const std::unique_ptr<Wave[]> waves(new Wave[count]);
    const u64 blocks = u64(dispatch.grid[0]) * dispatch.grid[1] * dispatch.grid[2];
    outcome.masked_read = -1;
    try {
        for (u64 turn = 0; turn < blocks; ++turn) {
            u64 rest = launch.varies(Order) ? blocks - 1 - turn : turn;
            for (u32 axis = 0; axis < 3; ++axis) {
                outcome.block[axis] = rest % dispatch.grid[axis];
                rest /= dispatch.grid[axis];
            }
            run_block(launch, waves.get(), count);
        }
    } catch (Fault) {
        return false;
    }
    return true;
}
