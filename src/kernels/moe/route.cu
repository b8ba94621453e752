// Takes tokens to their experts' rows and back. The sort only counts, so it needs no atomics and is stable.
#include "kernels/moe/chunks.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::moe {
namespace {

using SpanKeys = SharedStruct<int[kSpanSlots]>;

/// Writes `ranks` and `counts`.
__global__ void __launch_bounds__(kThreads) rank_spans(const __grid_constant__ StepParams<ByWarps<Sort>> params) {
  const Routing& routing = await_step(params).job.routing;
  const auto keys = get<0>(SpanKeys::bind());
  const auto thread = static_cast<int>(threadIdx.x);
  const auto keys_below = [&](int key) {
    int count = 0;
#pragma unroll 8
    for (int quad = 0; quad < kSpanSlots / 4; ++quad) {
      const auto others = load<4>(keys + quad * constant<4>);
#pragma unroll
      for (int i = 0; i < 4; ++i) count += precedes(others.get(i), key);
    }
    return count;
  };

  for (int span = blockIdx.x; span < routing.spans(); span += gridDim.x) {
    const int slot = span * kSpanSlots + thread;
    const bool inside = slot < routing.slots();
    const int key = sort_key(inside ? expert_of(routing, slot) : routing.experts, thread);
    store(keys + thread, key);
    __syncthreads();
    if (inside) store(routing.ranks + slot, keys_below(key));
#pragma unroll 1
    for (int expert = thread; expert < routing.experts; expert += kThreads)
      store(routing.counts + routing.line_of(expert) + span, keys_below(sort_key(expert + 1, 0)));
    __syncthreads();
  }
}

/// Writes `starts` and `offsets`. The counts include the experts before, so each expert can be scanned alone.
__global__ void __launch_bounds__(kThreads) scan_spans(const __grid_constant__ StepParams<ByWarps<Sort>> params) {
  const Routing& routing = await_step(params).job.routing;
  const int lane = ptx::lane_index();
  const int spans = routing.spans();
  for (int expert = first_item(); expert < routing.experts; expert += item_stride()) {
    int passed = 0;  // The expert's slots in the spans so far.
    int end = 0;
#pragma unroll 1
    for (int quad = 0; 4 * quad < spans; quad += 32) {
      const auto span = (quad + lane) * constant<4>;
      const bool inside = span.value() < spans;
      Fragment<int, 4> through{}, before{}, starts;
      if (inside) through = load<4>(routing.counts + routing.line_of(expert) + span);
      if (inside && expert > 0) before = load<4>(routing.counts + routing.line_of(expert - 1) + span);
      int own = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        starts.set(i, own - before.get(i));
        if (span.value() + i >= spans) continue;
        own += through.get(i) - before.get(i);
        end += through.get(i);
      }
      int sum = own;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const int lower = __shfl_up_sync(~0U, sum, distance);
        if (lane >= distance) sum += lower;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) starts.set(i, starts.get(i) + passed + sum - own);
      if (inside) store(routing.starts + routing.line_of(expert) + span, starts);
      passed += __shfl_sync(~0U, sum, 31);
    }
    end = __reduce_add_sync(~0U, end);
    if (lane == 0) store(routing.offsets + expert, end);
  }
}

/// By a whole warp, among few slots.
PLUMB_DEVICE int slots_below(const Routing& routing, int key) {
  constexpr int kInFlight = 4;
  int count = 0;
#pragma unroll 1
  for (int first = 0; first < routing.slots(); first += 32 * kInFlight) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int slot = first + 32 * i + ptx::lane_index();
      const int other = sort_key(expert_of(routing, min(slot, routing.slots() - 1)), slot);
      count += slot < routing.slots() ? precedes(other, key) : 0;
    }
  }
  return __reduce_add_sync(~0U, count);
}

PLUMB_DEVICE int row_after_scan(const Routing& routing, int slot, int expert) {
  const int rank = load(routing.ranks + slot);
  if (expert == routing.experts) return kNoRow;
  const int start = load(routing.starts + routing.line_of(expert) + slot / kSpanSlots);
  return (expert > 0 ? load(routing.offsets + (expert - 1)) : 0) + start + rank;
}

/// By a whole warp.
PLUMB_DEVICE int find_row(const Routing& routing, int slot) {
  if (routing.by_experts()) return load(routing.rows + slot);
  const int expert = expert_of(routing, slot);
  if (!routing.few()) return row_after_scan(routing, slot, expert);
  const int row = slots_below(routing, sort_key(expert, slot));
  return expert < routing.experts ? row : kNoRow;
}

PLUMB_DEVICE void note_row(const Gather& step, int slot, int row) {
  store(step.routing.rows + slot, row);
  if (row == kNoRow) return;
  const auto [token, choice] = step.routing.slots_per_token.divide(slot);
  if (step.row_tokens.address() != 0) store(step.row_tokens + row, token);
  if (!step.weights.present()) return;
  store(step.row_weights + row, read_element(step.weights, token, choice));
  store(step.row_slots + row, slot);
}

__global__ void __launch_bounds__(kThreads) list_tokens(const __grid_constant__ StepParams<ByWarps<Gather>> params) {
  const Gather& step = await_step(params).job;
  const Routing& routing = step.routing;
  for (int slot = 32 * first_item() + ptx::lane_index(); slot < routing.slots(); slot += 32 * item_stride())
    note_row(step, slot, row_after_scan(routing, slot, expert_of(routing, slot)));
}

/// Each warp's slots of earlier experts, and then of the block's own.
using WarpCounts = SharedStruct<int[2 * kWarps]>;

/// Of slots `first`, `first + 32`, ..., or -1 from `end` on. All the loads are issued before the first is used.
template <int Count>
PLUMB_DEVICE void read_experts(const Routing& routing, int first, int end, int (&experts)[Count]) {
  const Ids& ids = routing.ids;
  std::uint32_t low[Count], high[Count];
  const auto read_each = [&](auto address_of) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const auto id = unsafe_assume<std::uint32_t, Space::global>(address_of(min(first + 32 * i, routing.slots() - 1)));
      low[i] = load(id);
      high[i] = ids.bytes == 8 ? load(id + 1) : 0;
    }
  };
  if (ids.col_stride == 1 && ids.row_stride == routing.top_k) {
    read_each([&](int slot) { return ids.address + static_cast<unsigned>(slot * ids.bytes); });
  } else {
    read_each([&](int slot) { return routing.id_address(slot); });
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) experts[i] = first + 32 * i < end ? routing.expert_of(low[i], high[i]) : -1;
}

/// Each warp takes a run of slots, 32 in a turn. The ids that name no expert have a block too.
__global__ void __launch_bounds__(kThreads, 2)
    sort_by_experts(const __grid_constant__ StepParams<ByWarps<Gather>> params) {
  constexpr int kInFlight = 16;
  static_assert(kMostSlotsByExperts <= 32 * kThreads);
  const Gather& step = await_step(params).job;
  const Routing& routing = step.routing;
  const auto counts = get<0>(WarpCounts::bind());
  const int lane = ptx::lane_index(), warp = ptx::warp_index();
  const int turns = ceil_div(routing.slots(), kThreads);
  const int first = 32 * turns * warp + lane, end = min(first + 32 * turns, routing.slots());
  for (int expert = blockIdx.x; expert <= routing.experts; expert += gridDim.x) {
    int before = 0;
    unsigned hits = 0;  // A bit for each turn.
#pragma unroll 1
    for (int turn = 0; turn < turns; turn += kInFlight) {
      int others[kInFlight];
      read_experts(routing, first + 32 * turn, end, others);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        before += static_cast<unsigned>(others[i]) < static_cast<unsigned>(expert) ? 1 : 0;
        hits |= others[i] == expert ? 1U << (turn + i) : 0;
      }
    }
    before = __reduce_add_sync(~0U, before);
    const int own = __reduce_add_sync(~0U, __popc(hits));
    if (lane < 2) store(counts + (lane * kWarps + warp), lane == 0 ? before : own);
    __syncthreads();
    int row = __reduce_add_sync(~0U, lane < kWarps + warp ? load(counts + lane) : 0);
    const bool routed = expert < routing.experts;
#pragma unroll 1
    for (unsigned left = __reduce_or_sync(~0U, hits); left != 0; left &= left - 1) {
      const int turn = __ffs(static_cast<int>(left)) - 1;
      const bool hit = (hits >> turn & 1) != 0;
      const unsigned lanes = __ballot_sync(~0U, hit);
      if (hit) note_row(step, first + 32 * turn, routed ? row + __popc(lanes & ((1U << lane) - 1)) : kNoRow);
      row += __popc(lanes);
    }
    if (routed && threadIdx.x == kThreads - 1) store(routing.offsets + expert, row);
    __syncthreads();
  }
}

template <class T, bool Whole>
__global__ void __launch_bounds__(kThreads, 4) gather(const __grid_constant__ StepParams<ByWarps<Gather>> params) {
  constexpr int kInFlight = Whole ? 8 : 2;
  const ByWarps<Gather>& work = await_step(params);
  const Gather& step = work.job;
  const int length = chunks_in<T>(step.width);
  const Routing& routing = step.routing;
  const int lane = ptx::lane_index();
  for (int item = first_item(); item < work.items; item += item_stride()) {
    if (const int expert = item - routing.slots(); expert >= 0) {
      const int end = slots_below(routing, sort_key(expert + 1, 0));
      if (lane == 0) store(routing.offsets + expert, end);
      continue;
    }
    const int token = routing.slots_per_token.divide(item).quotient;
    const Line<T, Whole> from(step.tokens, 0, token, step.width);
    Chunk<T> chunks[kInFlight] = {};
    const auto read = [&](int first) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + 32 * i < length) chunks[i] = from.read(first + 32 * i);
      }
    };
    read(lane);  // It travels while the row is found.
    const int row = find_row(routing, item);
    if (lane == 0 && !routing.by_experts()) note_row(step, item, row);
    if (row == kNoRow) continue;

    const Line<T, true> to(step.padded_rows, 0, row, step.width);
#pragma unroll 1
    for (int first = lane; first < length; first += 32 * kInFlight) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + 32 * i < length) to.write(first + 32 * i, chunks[i]);
      }
      read(first + 32 * kInFlight);
    }
#pragma unroll 1
    for (int col = lane; col < step.scale_cols; col += 32)
      write_element(step.row_scales, row, col, read_element(step.token_scales, token, col));
  }
}

template <class T, bool Whole>
PLUMB_DEVICE void clear_unrouted_rows(const Combine& step) {
  const int routed = load(step.routing.offsets + (step.routing.experts - 1));
#pragma unroll 1
  for (int row = routed + first_item(); row < step.routing.slots(); row += item_stride()) {
    const Line<T, Whole> line(step.unfinished, 0, row, step.unfinished_width);
#pragma unroll 1
    for (int chunk = ptx::lane_index(); chunk < chunks_in<T>(step.unfinished_width); chunk += 32)
      line.write(chunk, Chunk<T>{});
  }
}

template <class T, bool Whole>
__global__ void __launch_bounds__(kThreads, 3) combine(const __grid_constant__ StepParams<ByWarps<Combine>> params) {
  constexpr int kInFlight = 8;
  const ByWarps<Combine>& work = await_step(params);
  const Combine& step = work.job;
  const int top_k = step.routing.top_k;
  const int lane = ptx::lane_index();
  for (int item = first_item(); item < work.items; item += item_stride()) {
    const auto [token, segment] = work.segments.divide(item);
    const int chunk = 32 * segment + lane;
    const bool inside = chunk * kChunk<T> < step.width;
    Values<T> sums{};
#pragma unroll 1
    for (int first = 0; first < top_k; first += kInFlight) {
      // Lane i looks up choice first + i for the warp.
      const int choice = min(first + lane % kInFlight, top_k - 1);
      const int own_row = load(step.routing.rows + (token * top_k + choice));
      const float own_weight = step.weights.present() ? read_element(step.weights, token, choice) : 1.0F;
      const bool counts = first + lane < top_k && own_row != kNoRow;
      Chunk<T> chunks[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int row = __shfl_sync(~0U, counts ? own_row : kNoRow, i);
        if (row != kNoRow && inside) chunks[i] = Line<T, true>(step.padded_rows, 0, row, step.width).read(chunk);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const float weight = __shfl_sync(~0U, counts ? own_weight : 0.0F, i);
        const Values<T> values = values_of<T>(step.padded_rows.type, chunks[i]);
#pragma unroll
        for (int j = 0; j < kChunk<T>; ++j) sums.words[j] = fmaf(weight, values.words[j], sums.words[j]);
      }
    }
    if (inside)
      Line<T, Whole>(step.tokens, 0, token, step.width).write(chunk, chunk_of<T>(step.padded_rows.type, sums));
  }
  if (step.unfinished.present()) clear_unrouted_rows<T, Whole>(step);
}

}  // namespace

const StepEntry<ByWarps<Sort>> kRankSpans{rank_spans, kThreads, SpanKeys::kBytes};
const StepEntry<ByWarps<Sort>> kScanSpans{scan_spans, kThreads};
const StepEntry<ByWarps<Gather>> kListTokens{list_tokens, kThreads};
const StepEntry<ByWarps<Gather>> kSortByExperts{sort_by_experts, kThreads, WarpCounts::kBytes};
const Entries<Gather> kGather = {
    {gather<Half, true>, kThreads}, {gather<Half, false>, kThreads}, {gather<float, false>, kThreads}};
const Entries<Combine> kCombine = {
    {combine<Half, true>, kThreads}, {combine<Half, false>, kThreads}, {combine<float, false>, kThreads}};

}  // namespace plumb::detail::moe
