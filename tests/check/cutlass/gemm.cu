// CUTLASS's own dense or grouped GEMM, as its builders make it, for sm_90a or sm_100a.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

namespace gemm = cutlass::gemm;
namespace epilogue = cutlass::epilogue;
using cute::_1;
using cute::_128;
using cute::_64;
using cute::Shape;
using Half = cutlass::half_t;

#if defined(GROUPED)
using Problem = gemm::GroupProblemShape<Shape<int, int, int>>;
using Rows = cutlass::layout::RowMajor*;
using Columns = cutlass::layout::ColumnMajor*;
#else
using Problem = Shape<int, int, int, int>;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
#endif

#if defined(CUTLASS_ENABLE_GDC_FOR_SM100)
using Arch = cutlass::arch::Sm100;
using MainSchedule = gemm::KernelPtrArrayTmaWarpSpecialized1SmSm100;
using EndSchedule = epilogue::PtrArrayTmaWarpSpecialized1Sm;
#elif defined(GROUPED)
using Arch = cutlass::arch::Sm90;
using MainSchedule = gemm::KernelPtrArrayTmaWarpSpecializedCooperative;
using EndSchedule = epilogue::PtrArrayTmaWarpSpecializedCooperative;
#else
using Arch = cutlass::arch::Sm90;
using MainSchedule = gemm::KernelTmaWarpSpecializedCooperative;
using EndSchedule = epilogue::TmaWarpSpecializedCooperative;
#endif

using Tile = Shape<_128, _128, _64>;
using Cluster = Shape<_1, _1, _1>;
using Cores = cutlass::arch::OpClassTensorOp;
using Epilogue =
    epilogue::collective::CollectiveBuilder<Arch, Cores, Tile, Cluster, epilogue::collective::EpilogueTileAuto, float,
                                            float, Half, Columns, 8, Half, Columns, 8, EndSchedule>::CollectiveOp;
using Stages = gemm::collective::StageCountAutoCarveout<static_cast<int>(sizeof(Epilogue::SharedStorage))>;
using Mainloop = gemm::collective::CollectiveBuilder<Arch, Cores, Half, Rows, 8, Half, Columns, 8, float, Tile, Cluster,
                                                     Stages, MainSchedule>::CollectiveOp;
using Kernel = gemm::kernel::GemmUniversal<Problem, Mainloop, Epilogue>;

const void* kernel() { return reinterpret_cast<const void*>(&cutlass::device_kernel<Kernel>); }
