// The buffers of one XLA call. Each is checked for type and shape before its address is taken.
// Every buffer has a leading batch axis; in a plan it may have length one, and is then shared.
#pragma once

#include <array>
#include <bitset>
#include <initializer_list>
#include <string>

#include "task.h"
#include "xla/ffi/api/ffi.h"

namespace phylojax {

namespace ffi = xla::ffi;

class Call {
 public:
  enum Argument {
    kChildren,
    kBranches,
    kFlipped,
    kBlocks,
    kSpans,
    kPairs,
    kConstant,
    kTable,
    kLabels,
    kParameters
  };
  // The parameters that may be given, in the order of ../contract.py.
  enum Input { kRates, kTimes, kRoot, kInvariant, kMatrices, kOwnTable, kTips, kInputs };

  Sizes n;
  int64_t batch;
  Parameters<const double> parameters;
  const double* tips;
  double* log_likelihoods;
  const double* weights = nullptr;
  Parameters<double> gradient{};
  double* by_tips = nullptr;
  Vectors vectors{};

  // The results are the log-likelihoods; with weights, a gradient; and then perhaps the vectors.
  Call(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results, int64_t given)
      : arguments_(arguments), results_(results), given_(given) {
    const size_t inputs = given_.count(), count = results.size();
    require(given_[kRoot] && given_[kInvariant] && given_[kRates] == given_[kTimes] &&
                given_[kRates] != given_[kMatrices] && !(given_[kOwnTable] && given_[kTips]),
            "these parameters do not go together");
    require(count == 1 || count == 1 + inputs || count == 4 + inputs, "unknown operation");
    require(arguments.size() == kParameters + inputs + (count > 1), "wrong number of arguments");
    read_sizes();
    read_plan();
    parameters = read_parameters(tips, [&](int k) { return argument(kParameters + k); });
    log_likelihoods = data<double>(result(0), ffi::F64, {batch, n.patterns}, "log-likelihoods");
    if (count == 1) return;
    weights =
        data<double>(argument(kParameters + inputs), ffi::F64, {batch, n.patterns}, "weights");
    gradient = read_parameters(by_tips, [&](int k) { return result(1 + k); });
    if (count == 1 + inputs) return;
    const Shape cells{batch, n.nodes(), n.patterns, n.classes, n.states};
    vectors = {data<double>(result(1 + inputs), ffi::F64, cells, "inside vectors"),
               data<double>(result(2 + inputs), ffi::F64, cells, "exponents"),
               data<double>(result(3 + inputs), ffi::F64, cells, "outside vectors")};
  }

  // How many different plans there are.
  int64_t plans() const { return is_shared_.all() ? 1 : batch; }

  Plan plan(int64_t item) const {
    auto own = [&](Argument k, int64_t size) { return is_shared_[k] ? 0 : item * size; };
    return {first_.children + own(kChildren, n.tips - 1),
            first_.branches + own(kBranches, n.nodes()),
            first_.flipped + own(kFlipped, n.branches),
            first_.blocks + own(kBlocks, n.blocks),
            first_.spans + own(kSpans, n.blocks * n.nodes()),
            first_.pairs + own(kPairs, n.rows),
            first_.constant + own(kConstant, n.patterns),
            first_.table + own(kTable, n.symbols * n.states),
            first_.labels + own(kLabels, n.branches),
            n.nodes()};
  }

 private:
  using Shape = std::initializer_list<int64_t>;

  ffi::AnyBuffer argument(int index) const {
    auto buffer = arguments_.get<ffi::AnyBuffer>(index);
    require(buffer.has_value(), "an argument is not an array");
    return *buffer;
  }

  ffi::AnyBuffer result(int index) const {
    auto buffer = results_.get<ffi::AnyBuffer>(index);
    require(buffer.has_value(), "a result is not an array");
    return **buffer;
  }

  int64_t length(int index, size_t axis) const {
    const auto shape = argument(index).dimensions();
    require(axis < shape.size(), "an argument has too few axes");
    return shape[axis];
  }

  template <class T>
  static T* data(ffi::AnyBuffer buffer, ffi::DataType type, Shape shape, const char* name) {
    const auto given = buffer.dimensions();
    if (buffer.element_type() != type ||
        !std::equal(given.begin(), given.end(), shape.begin(), shape.end())) {
      throw std::invalid_argument(std::string("wrong shape or type of the ") + name);
    }
    return static_cast<T*>(buffer.untyped_data());
  }

  // The place of a parameter among those that are given.
  int place(Input input) const { return (given_ << (kInputs - input)).count(); }

  void read_sizes() {
    const int root = kParameters + place(kRoot);
    batch = length(root, 0);
    n.tips = length(kChildren, 1) + 1;
    n.branches = length(kLabels, 1);
    n.blocks = length(kBlocks, 1);
    n.patterns = length(kConstant, 1);
    n.rows = length(kPairs, 1);
    n.symbols = length(kTable, 1);
    n.parts = length(root, 1);
    n.classes = length(root, 2);
    n.states = length(root, 3);
    n.components = given_[kRates] ? length(kParameters, 2) : 1;
    n.labels = given_[kRates] ? length(kParameters, 3) : 0;
    require(n.tips > 1 && n.states > 0 && n.components > 0 && n.classes > 0 &&
                (n.labels > 0 || given_[kMatrices]),
            "an axis is empty");
    require(n.classes % n.components == 0, "the classes do not divide among the components");
  }

  void read_plan() {
    auto count = [&](Argument k) { return (is_shared_[k] = length(k, 0) == 1) ? 1 : batch; };
    auto read = [&](auto*& array, Argument k, ffi::DataType type, const char* name, auto... shape) {
      using T = std::remove_reference_t<decltype(*array)>;
      array = data<T>(argument(k), type, {count(k), shape...}, name);
    };
    read(first_.children, kChildren, ffi::S32, "steps", n.tips - 1, 2);
    read(first_.branches, kBranches, ffi::S32, "branches", n.nodes());
    read(first_.flipped, kFlipped, ffi::PRED, "directions", n.branches);
    read(first_.blocks, kBlocks, ffi::S32, "blocks", n.blocks, 3);
    read(first_.spans, kSpans, ffi::S32, "spans", n.blocks, n.nodes(), 2);
    read(first_.pairs, kPairs, ffi::U16, "rows", n.rows, 2);
    read(first_.constant, kConstant, ffi::S32, "constant symbols", n.patterns);
    read(first_.table, kTable, ffi::F64, "sets of states", n.symbols, n.states);
    read(first_.labels, kLabels, ffi::S32, "labels", n.branches);
  }

  template <class T, class F>
  Parameters<T> read_parameters(T*& at_tips, F buffer) const {
    auto read = [&](Input k, const char* name, auto... shape) {
      return given_[k] ? data<T>(buffer(place(k)), ffi::F64, {batch, shape...}, name) : nullptr;
    };
    at_tips = read(kTips, "tips", n.tips, n.patterns, n.states);
    return {read(kRates, "rates", n.parts, n.components, n.labels, n.states, n.states),
            read(kTimes, "times", n.parts, n.branches, n.classes),
            read(kRoot, "root weights", n.parts, n.classes, n.states),
            read(kInvariant, "invariant weights", n.parts, n.states),
            read(kMatrices, "matrices", n.parts, n.branches, n.classes, n.states, n.states),
            read(kOwnTable, "tip table", n.parts, n.symbols, n.states)};
  }

  const ffi::RemainingArgs& arguments_;
  const ffi::RemainingRets& results_;
  const std::bitset<kInputs> given_;
  std::bitset<kParameters> is_shared_;
  Plan first_;
};

}  // namespace phylojax
