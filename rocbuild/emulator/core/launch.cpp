// A card may run workgroups and waves in any order, so a seed picks one. A wave runs until it must wait,
// and a workgroup until it ends. Only one that runs long gives way, in case it is waiting for another.
#include "launch.h"

#include <xmmintrin.h>

#include <list>

#include "decode.h"

namespace {

constexpr u64 WAVE_TURN = 1 << 14, WORKGROUP_TURN = 1 << 21;

// A permutation of 0 to count - 1 that takes no memory, since a grid can be huge.
u64 in_order(u64 index, u64 count, u64 seed) {
  if (seed < 2 || count == 1) return seed ? count - 1 - index : index;
  int width = 64 - leading_zeros(count - 1);
  do {
    u64 key = seed;
    for (int round = 0; round < 4; round++) {
      key = (key ^ key >> 29) * 0x9e3779b97f4a7c15 + round;
      index = (index * (key >> 40 | 1) + (key >> 20)) & low_ones<u64>(width);
      index ^= index >> (width + 1) / 2;
    }
  } while (index >= count);
  return index;
}

// The host may have asked for another rounding, or for denormals to be flushed.
struct StandardArithmetic {
  u32 saved = _mm_getcsr();
  StandardArithmetic() { _mm_setcsr(0x1f80); }
  ~StandardArithmetic() { _mm_setcsr(saved); }
};

[[noreturn]] void exceed(Registers granted, Registers needs) {
  constexpr char message[] = "the kernel's descriptor grants only %u %s registers";
  if (needs.vectors > granted.vectors) fail("register", format(message, granted.vectors, "vector"));
  if (needs.scalars > granted.scalars) fail("register", format(message, granted.scalars, "scalar"));
  fail("register", format(message, granted.accumulators, "accumulator"));
}

class Workgroup {
 public:
  void start(const Dispatch& dispatch, Shape at, u64 seed) {
    position = at;
    count = dispatch.waves_per_workgroup();
    while (waves.size() < count) waves.emplace_back(new Wave);
    poison(lds, dispatch.lds_bytes());
    for (u32 n = 0; n < count; n++) {
      numbers[n] = in_order(n, count, seed);
      dispatch.start(*waves[n], at, numbers[n], lds);
    }
  }

  // Says whether the workgroup has ended.
  bool take_turn(u64& executed) {
    for (u64 start = executed; executed - start < WORKGROUP_TURN;) {
      u32 waiting = 0, ended = 0;
      for (u32 n = 0; n < count; n++) {
        run_wave(n, executed);
        waiting += waves[n]->state == Wave::AT_BARRIER;
        ended += waves[n]->state == Wave::ENDED;
      }
      if (ended == count) return true;
      for (u32 n = 0; n < count && waiting + ended == count; n++)
        if (waves[n]->state == Wave::AT_BARRIER) waves[n]->state = Wave::RUNNING;
    }
    return false;
  }

 private:
  Shape position;
  u32 count;
  u32 numbers[MAX_THREADS / 32];
  std::vector<std::unique_ptr<Wave>> waves;
  alignas(64) u8 lds[MAX_LDS_BYTES];

  void run_wave(u32 n, u64& executed) {
    Wave& wave = *waves[n];
    if (wave.state == Wave::SLEEPING) wave.state = Wave::RUNNING;
    Line* line = nullptr;
    u64 steps = 0;
    try {
      for (; wave.state == Wave::RUNNING && steps < WAVE_TURN; steps++) {
        line = wave.next++;
        if (!line->instruction) {
          line->instruction = decode(line->text, wave.code->card);
          line->needs = registers_named(line->text);
        }
        // A function's lines serve every kernel that calls it, so this is asked each time.
        if (!wave.granted.holds(line->needs)) exceed(wave.granted, line->needs);
        line->instruction->run(wave);
      }
    } catch (Fault& fault) {
      fault.message += format(", at `%s` in wave %u of workgroup (%u, %u, %u)", line->text.c_str(),
                              numbers[n], position.x, position.y, position.z);
      throw;
    }
    executed += steps;
  }
};

}  // namespace

void run(const Launch& launch, const Schedule& schedule, Memory& memory, u64& executed) {
  // Kept between launches: a wave's registers take 128 KB.
  static auto& idle = *new std::list<Workgroup>;
  StandardArithmetic arithmetic;
  Dispatch dispatch(launch, memory);
  std::list<Workgroup> resident;
  u64 started = 0, total = launch.grid.count(), last_progress = executed;
  while (started < total || !resident.empty()) {
    if (started < total && resident.size() < launch.kernel.code->card.compute_units) {
      if (idle.empty()) idle.emplace_back();
      resident.splice(resident.begin(), idle, idle.begin());
      Shape position = launch.grid.position(in_order(started, total, schedule.seed));
      resident.front().start(dispatch, position, schedule.seed < 2 ? schedule.seed : schedule.seed + started);
      started++;
    }
    bool ended = resident.front().take_turn(executed);
    if (ended) idle.splice(idle.begin(), resident, resident.begin());
    else resident.splice(resident.end(), resident, resident.begin());
    if (ended) last_progress = executed;
    if (executed - last_progress > schedule.budget)
      fail("budget",
           format("no workgroup ends within %lu instructions, so the kernel seems to hang", schedule.budget));
  }
  if (idle.size() > 1) idle.resize(1);
}
