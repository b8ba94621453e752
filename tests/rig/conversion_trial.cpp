#include "rig/conversion_trial.hpp"

#include <cmath>
#include <numeric>
#include <sstream>

#include "plumb/plumb.hpp"
#include "rig/coded_operand.hpp"
#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

template <typename Visit>
void for_each_position(const Elements& matrix, const Visit& visit) {
  for (std::int64_t batch = 0; batch < matrix.batch; ++batch) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) {
      for (std::int64_t col = 0; col < matrix.cols; ++col) visit(Position{batch, row, col});
    }
  }
}

/// Magnitudes vary between blocks. With few bits, many quotients are ties.
void store_value(const ConversionCase& problem, Position p, std::uintptr_t address) {
  const std::uint64_t row = scramble(scramble(p.batch + 1) + p.row);
  const std::uint64_t block = scramble(row - 1 - p.col / 128);
  const std::uint64_t random = scramble(row + p.col);
  const bool half = problem.type == PLUMB_F16;
  int exponent = static_cast<int>(scramble(block + p.col / 16) % 6 + block % 5 + p.batch) - 8;
  if (problem.special && block % 16 == 1) exponent = half ? -18 : -128;
  if (problem.special && block % 16 == 2 && p.batch == 0) exponent = half ? 15 : 127;
  double value = static_cast<std::int32_t>(random) * 0x1p-31;
  if (block % 3 == 0) value = std::round(value * 56) / 64;
  if (problem.special && block % 16 == 3) value *= 0;
  store(problem.type, address, round_to(problem.type, std::ldexp(value, exponent)));
  if (!problem.special || block % 16 != 4 || random >> 58 != 0) return;
  const int nan = random % 2;
  if (problem.type == PLUMB_F32) at<std::uint32_t>(address) = 0xFF800000 + nan;
  if (problem.type != PLUMB_F32) at<std::uint16_t>(address) = (half ? 0x7C00 : 0x7F80) + nan;
}

/// The arguments in host memory.
struct Images {
  explicit Images(const ConversionCase& problem)
      : values(problem.values, problem.type, problem.batch, problem.rows, problem.k),
        operand(problem.coding, problem.codes, problem.batch, problem.rows, problem.k,
                problem.k_sizes ? &*problem.k_sizes : nullptr),
        offsets({.place = Place::last}, PLUMB_F32, 1, 1, problem.k_sizes ? std::ssize(*problem.k_sizes) : 0) {
    std::int64_t used = problem.k_sizes ? 0 : problem.k;
    for_each_position(offsets.matrix, [&](Position p) {
      at<std::int32_t>(offsets.matrix.address(p)) = used += (*problem.k_sizes)[p.col];
    });
    for_each_position(values.matrix, [&](Position p) {
      if (p.col < used) store_value(problem, p, values.matrix.address(p));
    });
    if (!problem.given_global) return;
    const Elements& global = operand.global.matrix;
    for_each_position(global, [&](Position p) { at<float>(global.address(p)) = 3e-4F * (1 + p.batch); });
  }

  std::array<Image*, 5> all() { return {&values, &operand.codes, &operand.scales, &operand.global, &offsets}; }

  Image values;
  CodedOperand operand;
  Image offsets;
};

/// A call on matrices that are in the order of Images::all().
struct Call : Quantization {
  Call(const ConversionCase& problem, const CodedOperand& operand, const std::vector<plumb_matrix>& parts,
       int on_device)
      : Quantization(parts[0], operand.describe_codes(parts[1]), operand.describe_scaling(parts[2], parts[3]),
                     on_device),
        split(Groups::offsets(PLUMB_SPLIT_K, static_cast<const std::int32_t*>(parts[4].data), parts[4].cols)) {
    if (problem.k_sizes) groups = &split;
    rounding = problem.rounding;
    given_global = problem.given_global;
  }
  plumb_groups split;
};

/// Compares elements and poisons them, so that any byte left over was written astray.
class Comparison {
 public:
  Comparison(const char* name, Image& got) : name_(name), got_(got) {}

  void add(Position p, std::uintptr_t got, std::uintptr_t expected) {
    const int type = got_.matrix.dtype;
    const auto bits = [&](std::uintptr_t address) -> std::uint32_t {
      if (type >= PLUMB_E4M3) return at<std::uint8_t>(address);
      return std::isnan(decode(type, load_bits(type, address))) ? ~0U : load_bits(type, address);
    };
    if (bits(got) != bits(expected) && wrong_++ == 0) {
      first_ << "first [" << p.batch << ", " << p.row << ", " << p.col << "] is 0x" << std::hex << bits(got)
             << ", not 0x" << bits(expected);
    }
  }

  std::string against(const Image& expected) {
    for_each_position(got_.matrix, [&](Position p) { add(p, got_.matrix.address(p), expected.matrix.address(p)); });
    return faults();
  }

  std::string faults() {
    for_each_position(got_.matrix,
                      [&](Position p) { std::memset(&got_.byte(p), kPoisonByte, bytes_of(got_.matrix.dtype)); });
    std::string found = wrong_ == 0 ? "" : std::to_string(wrong_) + " " + name_ + " differ, " + first_.str() + "; ";
    if (std::ranges::count(got_.bytes, kPoisonByte) != std::ssize(got_.bytes))
      found += "gaps in the " + name_ + " were written; ";
    return found;
  }

 private:
  std::string name_;
  Image& got_;
  std::int64_t wrong_ = 0;
  std::ostringstream first_;
};

std::string compare_scales(const ConversionCase& problem, CodedOperand& got, const CodedOperand& expected) {
  Comparison comparison("scales", got.scales);
  if (!problem.k_sizes) return comparison.against(expected.scales);
  // Columns that no group uses may hold anything.
  for (const Stretch& stretch : stretches_of(problem.coding.format, problem.k, &*problem.k_sizes)) {
    for (std::int64_t row = 0; row < problem.rows; ++row) {
      comparison.add({0, row, stretch.column}, got.scale_address(0, row, stretch.column),
                     expected.scale_address(0, row, stretch.column));
    }
  }
  return comparison.faults();
}

/// Runs `step` once to load its kernels, and again behind a kernel that is slow to restore `input`.
template <typename Step>
void run_behind_late_writer(const Window& input, const Step& step) {
  const Window original(input.bytes());
  step();
  input.restore_late(original, backend::main_stream());
  step();
}

/// Poisons the buffers, and counts what was written round them.
Count strays_round(const std::deque<Window>& windows) {
  const backend::Stream stream = backend::main_stream();
  const Window report(sizeof(Strays));
  backend::set_bytes(report.address(), 0, report.bytes(), stream);
  for (const Window& window : windows) {
    backend::set_bytes(window.address(), kPoisonByte, window.bytes(), stream);
    backend::run(window.scan(window.address(), report.pointer<Strays>()), stream);
  }
  Strays strays{};
  backend::download(&strays, report.address(), sizeof strays, stream);
  return strays.count;
}

std::string faults_of(const ConversionCase& problem) {
  ConversionCase packed = problem;
  packed.values = packed.codes = packed.coding.scales = {};
  Images expected(packed), got(problem);
  std::vector<plumb_matrix> on_host, placed;
  std::deque<Window> windows;
  const backend::Stream stream = backend::main_stream();
  for (const Image* image : expected.all()) on_host.push_back(image->matrix);
  for (const Image* image : got.all()) {
    placed.push_back(image->place(windows));
    windows.back().poison(stream);
    image->upload(windows.back());
  }
  const Call reference(problem, expected.operand, on_host, PLUMB_HOST),
      call(problem, got.operand, placed, backend::device());
  reference.quantize();
  reference.dequantize();

  const Window& workspace = windows.emplace_back(call.workspace_size(), Place::inside, 1);
  workspace.poison(stream);
  const auto quantize = [&] { call.quantize(workspace.pointer(), workspace.bytes(), stream); };
  const auto dequantize = [&] { call.dequantize(stream); };
  problem.late ? run_behind_late_writer(windows[0], quantize) : problem.surround(quantize);
  backend::set_bytes(windows[0].address(), kPoisonByte, windows[0].bytes(), stream);
  problem.late ? run_behind_late_writer(windows[2], dequantize) : dequantize();
  for (int part = 0; part < 4; ++part) got.all()[part]->download(windows[part]);

  return Comparison("global scales", got.operand.global).against(expected.operand.global) +
         compare_scales(problem, got.operand, expected.operand) +
         Comparison("codes", got.operand.codes).against(expected.operand.codes) +
         Comparison("dequantised values", got.values).against(expected.values) +
         (strays_round(windows) == 0 ? "" : "bytes outside the buffers were written; ");
}

plumb_matrix turned(plumb_matrix matrix) {
  std::swap(matrix.rows, matrix.cols);
  std::swap(matrix.row_stride, matrix.col_stride);
  return matrix;
}

std::string faults_of_both_forms(const ConversionCase& problem) {
  ConversionCase forms[] = {problem, problem};
  std::swap(forms[1].rows, forms[1].k);
  std::deque<Images> expected, got;
  std::deque<Window> windows;
  std::vector<Call> calls;
  const backend::Stream stream = backend::main_stream();
  for (const ConversionCase& form : forms) {
    std::vector<plumb_matrix> on_host, placed;
    for (const Image* image : expected.emplace_back(form).all()) on_host.push_back(image->matrix);
    for (const Image* image : got.emplace_back(form).all()) {
      placed.push_back(image->place(windows));
      windows.back().poison(stream);
      image->upload(windows.back());
    }
    if (!calls.empty()) {
      on_host[0] = turned(expected[0].values.matrix);
      placed[0] = turned(calls[0].values);
    }
    Call(form, expected.back().operand, on_host, PLUMB_HOST).quantize();
    calls.emplace_back(form, got.back().operand, placed, backend::device());
  }

  std::size_t bytes = 0;
  detail::throw_if_failed(plumb_quantize_both_workspace_size(&calls[0], &calls[1], &bytes));
  const Window& workspace = windows.emplace_back(bytes, Place::inside, 1);
  workspace.poison(stream);
  const auto quantize = [&] {
    detail::throw_if_failed(plumb_quantize_both(&calls[0], &calls[1], workspace.pointer(), bytes, stream));
  };
  problem.late ? run_behind_late_writer(windows[0], quantize) : quantize();
  std::string faults;
  for (int form = 0; form < 2; ++form) {
    const auto images = got[form].all();
    for (int part = 1; part < 4; ++part) images[part]->download(windows[form * images.size() + part]);
    faults += compare_scales(forms[form], got[form].operand, expected[form].operand);
    faults += Comparison(form == 0 ? "codes" : "transposed codes", got[form].operand.codes)
                  .against(expected[form].operand.codes);
  }
  return faults + (strays_round(windows) == 0 ? "" : "bytes outside the buffers were written; ");
}

std::ostream& operator<<(std::ostream& out, const Storage& storage) {
  return out << (storage.order == Order::row ? "row" : "col") << "-major +" << storage.offset << " step "
             << storage.step << " pad " << storage.pad << (storage.place == Place::inside ? "" : " at an edge");
}

void expect_no_faults(const ConversionCase& problem, std::string (*find_faults)(const ConversionCase&)) {
  if (has_failed_enough()) return;
  std::string faults;
  try {
    faults = find_faults(problem);
  } catch (const std::runtime_error& error) {
    faults = error.what() + std::string("; ");
  }
  if (faults.empty()) return;
  std::ostringstream line;
  line << name_of(problem.coding) << " [" << problem.batch << ", " << problem.rows << ", " << problem.k
       << "] from dtype " << problem.type << ": " << faults << "values " << problem.values << ", codes "
       << problem.codes << ", scales (dtype " << problem.coding.scale_type << ") " << problem.coding.scales
       << (problem.special ? ", special values" : "") << (problem.k_sizes ? ", K split" : "")
       << (problem.given_global ? ", given global" : "");
  ADD_FAILURE() << line.str();
  if (backend::lost()) throw std::runtime_error("the device is lost, which ends this test");
}

}  // namespace

void expect_same_bits(const ConversionCase& problem) { expect_no_faults(problem, faults_of); }

void expect_same_bits_in_both_forms(const ConversionCase& problem) { expect_no_faults(problem, faults_of_both_forms); }

}  // namespace plumb::rig
