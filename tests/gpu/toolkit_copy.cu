// Copies of every element size and alignment, ldmatrix and stmatrix under many maps, and what the dumps print.
#include <unistd.h>

#include <plumb/layout/fragment_maps.hpp>
#include <plumb/tile/copy.cuh>
#include <plumb/tile/dispatch.hpp>
#include <plumb/tile/dump.cuh>
#include <plumb/tile/shared_struct.cuh>

#include "example.cuh"

namespace {

using namespace plumb;  // NOLINT(*-using-namespace)
using Bytes = std::vector<std::uint8_t>;

constexpr int kRows = 4;
constexpr int kCols = 256;
constexpr int kThreads = 64;

template <class T>
using Staging = SharedStruct<SharedTile<T, kRows, kCols, 0>>;

// The target is larger than the source, so the zeros that load past the edge are checked too.
template <class From, class To>
__global__ void through_shared(From from, To to) {
  const auto [staged] = Staging<typename To::Element>::bind();
  constexpr int kElementsIn16Bytes = 128 / bits_of<typename To::Element>;
  constexpr ThreadMap kMap = ThreadMap::along_rows(kRows, kCols, 32, kElementsIn16Bytes);
  if (threadIdx.x < 32) copy_async<kMap>(tile_of<kRows, kCols>(from, blockIdx.x, 0), staged);
  commit_copies();
  wait_for_copies();
  __syncthreads();
  copy<kThreads>(staged, tile_of<kRows, kCols>(to, blockIdx.x, 0));
}

int nibble_at(const Bytes& bytes, int index) { return bytes[index / 2] >> 4 * (index % 2) & 15; }

template <class T>
void check_through_shared(int pitch, int offset, int from_cols, int to_cols) {
  constexpr int kNibbles = bits_of<T> / 4;
  constexpr int kFromRows = 6;
  constexpr int kToRows = 7;
  const int bytes = round_up<4>((offset + kToRows * pitch) * kNibbles / 2 + 1).value();
  const Bytes source = example::integers<std::uint8_t>(bytes, 1, 255);
  const example::DeviceArray from(source);
  const example::DeviceArray to(Bytes(bytes, 0x55));
  const auto view = [&](std::uint8_t* data, int rows, int cols) {
    return row_major(global_ptr(data).aligned<8>()->as<T>() + offset, rows, cols, pitch);
  };
  dispatch_alignment([](auto a, auto b) { through_shared<<<2, kThreads, Staging<T>::kBytes>>>(a, b); },
                     view(from.data(), kFromRows, from_cols), view(to.data(), kToRows, to_cols));

  const Bytes result = to.read();
  const std::string what = std::to_string(bits_of<T>) + " bits at pitch " + std::to_string(pitch) + ", offset " +
                           std::to_string(offset) + ", columns " + std::to_string(from_cols) + ", in nibbles";
  for (int i = 0; i < 2 * bytes; ++i) {
    const int element = i / kNibbles - offset;
    const bool stored = element >= 0 && element / pitch < kToRows && element % pitch < to_cols;
    const bool loaded = element / pitch < kFromRows && element % pitch < from_cols;
    example::expect_equal(nibble_at(result, i), stored ? (loaded ? nibble_at(source, i) : 0) : 5, what, i);
  }
}

template <class T>
void check_every_width() {
  for (const int misalignment : {0, 1, 2, 4, 8, 16}) {
    for (const int cols : {1, 97, 192, 256}) {
      check_through_shared<T>(256 + misalignment, 0, cols, 255);
      check_through_shared<T>(288, misalignment, cols, 256);
    }
  }
}

template <class T>
__device__ Fragment<T, 1> code_of(Coordinate place) {
  Fragment<T, 1> code;
  code.set_word(0, (place.row * 1021U + place.col * 7U + place.col / 16) & ~0U >> (32 - bits_of<T>));
  return code;
}

/// Counts the values that load() and store() put elsewhere than single accesses do.
template <ThreadMap Map, class Tile>
__device__ int matrix_errors(const Tile& tile) {
  using T = typename Tile::Element;
  static_assert(detail::matrix_plan<Map, Tile>().possible);
  const auto fill = [&](auto value_at) {
    __syncthreads();
    for (int i = thread_index(); i < Map.rows * Map.cols; i += 128) {
      store(tile.at(i / Map.cols, i % Map.cols), value_at(Coordinate{i / Map.cols, i % Map.cols}));
    }
    __syncthreads();
  };
  fill([](Coordinate place) { return code_of<T>(place); });
  const auto values = load<Map>(tile);
  fill([](Coordinate) { return Fragment<T, 1>{}; });
  if (thread_index() < Map.threads()) store(tile, values);
  __syncthreads();

  int errors = 0;
#pragma unroll 1
  for (int v = 0; v < values.kCount; ++v) {
    const Coordinate place = coordinates(values)[v];
    errors += values.template run<1>(v).word(0) != code_of<T>(place).word(0);
    errors += load<1>(tile.at(place.row, place.col)).word(0) != code_of<T>(place).word(0);
  }
  return errors;
}

using MatrixTiles =
    SharedStruct<SharedTile<short, 32, 128>, SharedTile<short, 32, 32>, SharedTile<short, 16, 24>,
                 SharedTile<float, 16, 8>, SharedTile<char, 32, 64>, SharedTile<Nibble, 16, 64>, short[16 * 40]>;

__global__ void matrices(int* errors) {
  using detail::WarpGrid;
  const auto [wide, square, plain, floats, bytes, nibbles, padded] = MatrixTiles::bind();
  const int counts[] = {
      matrix_errors<WarpGrid{32, 128, 2, 2}.sums()>(wide),
      matrix_errors<WarpGrid{128, 32, 4, 1}.sums()>(transposed(wide)),
      matrix_errors<WarpGrid{32, 32, 2, 2}.sums().transposed()>(square),
      matrix_errors<WarpGrid{16, 8, 1, 1}.b(16, 2)>(tile_of<8, 16>(square, 3, 1)),
      matrix_errors<WarpGrid{16, 24, 1, 1}.sums()>(plain),
      matrix_errors<ThreadMap::along_rows(8, 8, 32, 2)>(transposed(tile_of<8, 8>(plain, 1, 2))),
      matrix_errors<WarpGrid{16, 8, 1, 1}.a(8, 1)>(floats),
      matrix_errors<WarpGrid{32, 8, 2, 1}.a(64, 4)>(bytes),
      matrix_errors<WarpGrid{16, 8, 1, 1}.a(64, 8)>(nibbles),
      matrix_errors<WarpGrid{16, 32, 1, 1}.sums()>(make_tile<Layout({16, 32}, {40, 1})>(padded)),
  };
  for (int i = 0; i < 10; ++i) atomicAdd(errors + i, counts[i]);
}

void check_matrices() {
  const std::vector<int> none(10);
  const example::DeviceArray errors(none);
  matrices<<<1, 128, MatrixTiles::kBytes>>>(errors.data());
  example::expect_equal(errors.read(), none, "errors of ldmatrix and stmatrix, by case");
}

using DumpTile = SharedStruct<SharedTile<int, 8, 8>>;

__global__ void dumps(Ptr<int, Space::global> counting) {
  const auto [tile] = DumpTile::bind();
  const auto matrix = row_major(counting, 8, 8, 8);
  copy<32>(tile_of<8, 8>(matrix), tile);
  __syncthreads();
  const Select last_block{.blocks = {1}, .threads = {5, 6}, .rows = {4, 5}};
  dump("floats", Fragment<float, 3>{{0.5F, -2, static_cast<float>(threadIdx.x)}}, last_block);
  dump("nibbles", Fragment<Nibble, 20>{{0x76543210, 0xfedcba98, 0x4321}}, last_block);
  dump("tile", tile, last_block);
  dump_stored("stored", tile, last_block);
  dump("cube", View{counting, Tuple{2, 3, 5}, Tuple{1, 16, 2}}, last_block);
  dump("edge", tile_of<5, 5>(matrix, 0, 1), last_block);
  dump("odd", row_major(counting, 5, 6, 1), {.blocks = {1}, .threads = {5}, .rows = {4}, .elements = {1, 99, 2}});
}

void check_dumps() {
  std::vector<int> counting(64);
  for (int i = 0; i < 64; ++i) counting[i] = 1000000 + i;
  const example::DeviceArray numbers(counting);

  std::FILE* capture = std::tmpfile();
  std::fflush(stdout);
  const int terminal = dup(STDOUT_FILENO);
  dup2(fileno(capture), STDOUT_FILENO);
  dumps<<<2, 32, DumpTile::kBytes>>>(global_ptr(numbers.data()));
  const cudaError_t status = cudaDeviceSynchronize();
  std::fflush(stdout);
  dup2(terminal, STDOUT_FILENO);
  check_cuda(status, "the dumps");

  std::string printed(4096, '\0');
  printed.resize(pread(fileno(capture), printed.data(), printed.size(), 0));
  if (printed !=
      "floats block 1 thread 5 [0]: 0.5 -2 5\n"
      "nibbles block 1 thread 5 [0]: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15\n"
      "nibbles block 1 thread 5 [16]: 1 2 3 4\n"
      "tile block 1 row 4 [0]: 1000032 1000033 1000034 1000035 1000036 1000037 1000038 1000039\n"
      "stored block 1 row 4 [0]: 1000036 1000037 1000038 1000039 1000032 1000033 1000034 1000035\n"
      "cube block 1 row 4 [0]: 1000017 1000019 1000021 1000023 1000025\n"
      "edge block 1 row 4 [0]: 1000037 1000038 1000039\n"
      "odd block 1 row 4 [1]: 1000005 1000007 1000009\n") {
    throw std::runtime_error("the dumps printed\n" + printed);
  }
}

void check_all() {
  check_every_width<Nibble>();
  check_every_width<char>();
  check_every_width<double>();
  check_matrices();
  check_dumps();
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check_all); }
