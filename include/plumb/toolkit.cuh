// The tile toolkit, whole but for tile/mdspan.hpp. docs/toolkit.md is its guide.
#pragma once

#include "plumb/layout/notation.hpp"
#include "plumb/ptx/exponential.cuh"
#include "plumb/tile/copy.cuh"
#include "plumb/tile/dispatch.hpp"
#include "plumb/tile/dump.cuh"
#include "plumb/tile/launch.hpp"
#include "plumb/tile/map_update.cuh"
#include "plumb/tile/pair_pipeline.cuh"
#include "plumb/tile/pdl.cuh"
#include "plumb/tile/reduce.cuh"
#include "plumb/tile/register_budget.cuh"
#include "plumb/tile/shared_struct.cuh"
#include "plumb/tile/tile_iterator.cuh"
#include "plumb/tile/tiled_mma.cuh"
#include "plumb/tile/tma.cuh"
