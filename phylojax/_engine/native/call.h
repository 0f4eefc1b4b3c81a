// The buffers of one XLA call. Each is checked for type and shape before its address is taken.
// Every buffer has a leading batch axis; that of a plan may have length one, and is then shared.
#pragma once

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
    kRates,
    kTimes,
    kRoot,
    kInvariant,
    kWeights
  };
  // The number of results says which operation is wanted.
  enum Operation { kValue = 1, kGradient = 5, kVectors = 8 };

  Sizes n;
  int64_t batch, plans;
  Parameters<const double> parameters;
  double* log_likelihoods;
  const double* weights = nullptr;
  Parameters<double> gradient{};
  Vectors vectors{};

  Call(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results)
      : arguments_(arguments), results_(results) {
    const size_t count = results.size();
    require(count == kValue || count == kGradient || count == kVectors, "unknown operation");
    require(arguments.size() == size_t{kWeights} + (count != kValue), "wrong number of arguments");
    read_sizes();
    read_plan();
    parameters = read_parameters<const double>([&](int k) { return argument(kRates + k); });
    log_likelihoods = data<double>(result(0), ffi::F64, {batch, n.patterns}, "log-likelihoods");
    if (count == kValue) return;
    weights = data<double>(argument(kWeights), ffi::F64, {batch, n.patterns}, "weights");
    gradient = read_parameters<double>([&](int k) { return result(1 + k); });
    if (count == kGradient) return;
    const Shape cells{batch, n.nodes(), n.patterns, n.classes, n.states};
    vectors = {data<double>(result(5), ffi::F64, cells, "inside vectors"),
               data<double>(result(6), ffi::F64, cells, "exponents"),
               data<double>(result(7), ffi::F64, cells, "outside vectors")};
  }

  Plan plan(int64_t i) const {
    return {first_.children + i * (n.tips - 1),      first_.branches + i * n.nodes(),
            first_.flipped + i * n.branches,         first_.blocks + i * n.blocks,
            first_.spans + i * n.blocks * n.nodes(), first_.pairs + i * n.rows,
            first_.constant + i * n.patterns,        first_.table + i * n.symbols * n.states,
            first_.labels + i * n.branches};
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

  int64_t length(Argument index, size_t axis) const {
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

  void read_sizes() {
    batch = length(kRates, 0);
    plans = length(kChildren, 0);
    n.tips = length(kChildren, 1) + 1;
    n.branches = length(kLabels, 1);
    n.blocks = length(kBlocks, 1);
    n.patterns = length(kConstant, 1);
    n.rows = length(kPairs, 1);
    n.symbols = length(kTable, 1);
    n.parts = length(kRates, 1);
    n.components = length(kRates, 2);
    n.labels = length(kRates, 3);
    n.states = length(kRates, 4);
    n.classes = length(kRoot, 2);
    require(plans == 1 || plans == batch, "the plans do not match the batch");
    require(n.tips > 1 && n.states > 0 && n.labels > 0 && n.components > 0 && n.classes > 0,
            "an axis is empty");
    require(n.classes % n.components == 0, "the classes do not divide among the components");
  }

  void read_plan() {
    first_ = {data<Children>(argument(kChildren), ffi::S32, {plans, n.tips - 1, 2}, "steps"),
              data<int32_t>(argument(kBranches), ffi::S32, {plans, n.nodes()}, "branches"),
              data<bool>(argument(kFlipped), ffi::PRED, {plans, n.branches}, "directions"),
              data<Block>(argument(kBlocks), ffi::S32, {plans, n.blocks, 3}, "blocks"),
              data<Span>(argument(kSpans), ffi::S32, {plans, n.blocks, n.nodes(), 2}, "spans"),
              data<Pair>(argument(kPairs), ffi::U16, {plans, n.rows, 2}, "rows"),
              data<int32_t>(argument(kConstant), ffi::S32, {plans, n.patterns}, "constant symbols"),
              data<double>(argument(kTable), ffi::F64, {plans, n.symbols, n.states}, "tip table"),
              data<int32_t>(argument(kLabels), ffi::S32, {plans, n.branches}, "labels")};
  }

  template <class T, class F>
  Parameters<T> read_parameters(F buffer) const {
    return {data<T>(buffer(0), ffi::F64,
                    {batch, n.parts, n.components, n.labels, n.states, n.states}, "rates"),
            data<T>(buffer(1), ffi::F64, {batch, n.parts, n.branches, n.classes}, "times"),
            data<T>(buffer(2), ffi::F64, {batch, n.parts, n.classes, n.states}, "root weights"),
            data<T>(buffer(3), ffi::F64, {batch, n.parts, n.states}, "invariant weights")};
  }

  const ffi::RemainingArgs& arguments_;
  const ffi::RemainingRets& results_;
  Plan first_;
};

}  // namespace phylojax
