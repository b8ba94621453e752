// The loading thread's part of the SM120 kernel.
#pragma once

#include "kernels/gemm/items.cuh"
#include "kernels/gemm/sm120/math.cuh"
#include "plumb/tile/tma.cuh"

namespace plumb::detail::sm120 {

/// Starts the loads of one operand's part of a stage. Each `with_` function calls `body(load)` with the function for
/// the operand's layout, so that no step has to choose.
template <class T, int Rows, int Bytes>
class Feeder {
  using Codes = OperandTile<T, Rows, Bytes>;

 public:
  /// The tile starts `first` rows after `begin`, which is 0 unless the operand is K-major.
  PLUMB_DEVICE Feeder(const Input<T, Rows, Bytes>& input, int matrix, int begin, Multiple<8> first)
      : input_(input),
        codes_matrix_(input.shared_codes ? 0 : matrix),
        scales_matrix_(input.shared_scales ? 0 : matrix),
        first_(first),
        row_(begin + first.value()) {}

  [[nodiscard]] PLUMB_DEVICE int scale_bytes() const {
    return input_.tiled ? TiledScales::kBytes : RowScales<Rows>::kBytes;
  }

  template <bool MayCrossK, class Body>
  PLUMB_DEVICE void with_code_loader(Body body) const {
    if constexpr (MayCrossK) {
      if (input_.major == Major::mn) {
        return body([&](Codes to, int step, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
#pragma unroll
          for (int strip = 0; strip < Rows / Strip::kCols; ++strip) {
            tma_load_local(to.template band<Strip::kRows>(strip), input_.strips,
                           Tuple{codes_matrix_, step * Strip::kRows, first_ + strip * Constant<Strip::kCols>{}},
                           barrier);
          }
        });
      }
    }
    body([&](Codes to, int step, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
      tma_load_local(to, input_.codes, Tuple{codes_matrix_, row_, step * Constant<Codes::kCols>{}}, barrier);
    });
  }

  template <class Body>
  PLUMB_DEVICE void with_scale_loader(Body body) const {
    if (input_.tiled) {
      body([&](TiledScales to, int chunk, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
        tma_load_local(to, input_.tiled_scales,
                       Tuple{scales_matrix_, row_ >> 7, chunk * Constant<TiledScales::kCols>{}}, barrier);
      });
    } else {
      body([&](TiledScales to, int chunk, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
        tma_load_local(RowScales<Rows>(to.data().as<std::uint8_t>()), input_.row_scales,
                       Tuple{scales_matrix_, row_, chunk * Constant<kScaleBytes>{}}, barrier);
      });
    }
  }

 private:
  const Input<T, Rows, Bytes>& input_;
  int codes_matrix_, scales_matrix_;
  Multiple<8> first_;
  int row_;
};

/// Rows past an item's last may be another group's. They reach only sums that are not written.
template <KernelRow Row, class Items>
PLUMB_DEVICE void feed(const Params<Row, Items>& params, const GridToken& waited, Stages<Row> stages,
                       Ring<Row.stages>& ring) {
  for_each_item(params.items.open(waited), [&](const GroupRecord& record, const WorkItem& work, int group) {
    const int matrix = work.output.batch + group;
    const Feeder a(params.a.open(waited), matrix, 0, work.a.first);
    const Feeder b(params.b.open(waited), matrix, Row.runs == kDense ? 0 : record.begin, work.b.first);
    const int bytes = Stages<Row>::A::kBytes + Stages<Row>::B::kBytes + (stages.kHasScalesOfA ? a.scale_bytes() : 0) +
                      (stages.kHasScalesOfB ? b.scale_bytes() : 0);
    const auto load_steps = [&](const auto& load_scales) PLUMB_INLINE_LAMBDA {
      a.template with_code_loader<kMayCrossK<Row, Side::a>>([&](const auto& load_a) PLUMB_INLINE_LAMBDA {
        b.template with_code_loader<kMayCrossK<Row, Side::b>>([&](const auto& load_b) PLUMB_INLINE_LAMBDA {
#pragma unroll 1
          for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
            const auto filling = ring.acquire(bytes);
            ptx::fence_proxy_async();  // For the readers' loads. Here it holds up no MMA.
            load_a(stages.a[filling.stage], step, filling.barrier);
            load_b(stages.b[filling.stage], step, filling.barrier);
            load_scales(filling.stage, step, filling.barrier);
          }
        });
      });
    };
    if constexpr (Row.block_scaled()) {
      const int scales_per_mma =
          Row.tile_k / 4 / (Row.loop == Loop::sm120_fp4 && params.format == Format::nvfp4 ? 16 : 32);
      a.with_scale_loader([&](const auto& load_a) PLUMB_INLINE_LAMBDA {
        b.with_scale_loader([&](const auto& load_b) PLUMB_INLINE_LAMBDA {
          load_steps([&](int stage, int step, Mbarrier barrier) PLUMB_INLINE_LAMBDA {
            load_a(stages.scales[2 * stage], scale_chunk(scales_per_mma, step), barrier);
            load_b(stages.scales[2 * stage + 1], scale_chunk(scales_per_mma, step), barrier);
          });
        });
      });
    } else if constexpr (kDecodes<Row>) {
      a.with_scale_loader([&](const auto& load_a) PLUMB_INLINE_LAMBDA {
        load_steps([&](int stage, int step, Mbarrier barrier)
                       PLUMB_INLINE_LAMBDA { load_a(stages.scales[2 * stage], scale_chunk(1, step), barrier); });
      });
    } else {
      load_steps([](int /*stage*/, int /*step*/, Mbarrier /*barrier*/) {});
    }
  });
}

}  // namespace plumb::detail::sm120
