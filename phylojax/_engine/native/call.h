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
  // A plan either has a route and rows, or only steps and symbols.
  enum Argument {
    kChildren,
    kBranches,
    kBlocks,
    kConstant,
    kTable,
    kLabels,
    kSymbols,
    kFlipped = kSymbols,
    kSpans,
    kPairs,
    kOfPlan
  };
  // The parameters that may be given, in the order of ../contract.py.
  enum Input { kRates, kTimes, kRoot, kInvariant, kMatrices, kOwnTable, kTips, kInputs };

  // The bits of `given` say which parameters follow the plan. Their direction may follow them, and
  // then weights. The results are the log-likelihoods, the gradient by `wanted`, and any vectors.
  struct Form {
    std::bitset<kInputs> given, wanted;
    bool has_rows, has_direction;
  };

  Sizes n;
  int64_t batch;
  Parameters<const double> parameters, direction{};
  double* log_likelihoods;
  const double* weights = nullptr;
  Parameters<double> gradient{};
  Vectors vectors{};

  Call(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results, Form form)
      : arguments_(arguments), results_(results), given_(form.given), has_rows_(form.has_rows) {
    const size_t inputs = given_.count(), count = results.size(), wanted = form.wanted.count();
    const size_t end = first_input() + (inputs << form.has_direction);
    require(given_[kRoot] && given_[kInvariant] && given_[kRates] == given_[kTimes] &&
                given_[kRates] != given_[kMatrices] && !(given_[kOwnTable] && given_[kTips]) &&
                (!wanted || ((given_ ^ form.wanted) >> kTimes).none()) &&
                (form.wanted & ~given_).none(),
            "these parameters do not go together");
    require(
        count == 1 + wanted || (wanted && count == 4 + wanted && !has_rows_ && !form.has_direction),
        "unknown operation");
    require(arguments.size() == end + (wanted > 0), "wrong number of arguments");
    read_sizes();
    read_plan();
    auto from = [&](size_t first) { return [this, first](int k) { return argument(first + k); }; };
    parameters = read_parameters<const double>(given_, from(first_input()));
    if (form.has_direction)
      direction = read_parameters<const double>(given_, from(first_input() + inputs));
    log_likelihoods = data<double>(result(0), ffi::F64, {batch, n.patterns}, "log-likelihoods");
    if (!wanted) return;
    weights = data<double>(argument(end), ffi::F64, {batch, n.patterns}, "weights");
    gradient = read_parameters<double>(form.wanted, [&](int k) { return result(1 + k); });
    if (count == 1 + wanted) return;
    const Shape cells{batch, n.nodes(), n.patterns, n.classes, n.states};
    vectors = {data<double>(result(1 + wanted), ffi::F64, cells, "inside vectors"),
               data<double>(result(2 + wanted), ffi::F64, cells, "exponents"),
               data<double>(result(3 + wanted), ffi::F64, cells, "outside vectors")};
  }

  // Among the parameters, their direction or their gradient: those of one part of one item.
  template <class T>
  Parameters<T> select(const Parameters<T>& all, int64_t item, int64_t part) const {
    Parameters<T> own = all.skip(item * n.parts + part, n);
    if (own.tips) own.tips += item * n.tips * n.patterns * n.states;
    return own;
  }

  Vectors vectors_of(int64_t item) const {
    const int64_t skipped =
        vectors.inside ? item * n.nodes() * n.patterns * n.classes * n.states : 0;
    return {vectors.inside + skipped, vectors.exponents + skipped, vectors.outside + skipped};
  }

  // How many different plans there are.
  int64_t plans() const { return is_shared_.all() ? 1 : batch; }

  Plan plan(int64_t item) const {
    auto own = [&](auto* first, Argument k, int64_t size) {
      return first && !is_shared_[k] ? first + item * size : first;
    };
    return {own(first_.children, kChildren, n.tips - 1),
            own(first_.branches, kBranches, n.nodes()),
            own(first_.flipped, kFlipped, n.branches),
            own(first_.blocks, kBlocks, n.blocks),
            own(first_.spans, kSpans, n.blocks * n.nodes()),
            own(first_.pairs, kPairs, n.rows),
            own(first_.constant, kConstant, n.patterns),
            own(first_.table, kTable, n.symbols * n.states),
            own(first_.labels, kLabels, n.branches),
            n.nodes(),
            own(first_.short_symbols, kSymbols, n.tips * n.patterns),
            own(first_.long_symbols, kSymbols, n.tips * n.patterns)};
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

  int first_input() const { return has_rows_ ? kOfPlan : kSymbols + 1; }

  // The place of a parameter among some.
  static int place(std::bitset<kInputs> some, Input input) {
    return (some << (kInputs - input)).count();
  }

  void read_sizes() {
    const int root = first_input() + place(given_, kRoot);
    batch = length(root, 0);
    n.tips = length(kChildren, 1) + 1;
    n.branches = length(kLabels, 1);
    n.blocks = length(kBlocks, 1);
    n.patterns = length(kConstant, 1);
    n.rows = has_rows_ ? length(kPairs, 1) : 0;
    n.symbols = length(kTable, 1);
    n.parts = length(root, 1);
    n.classes = length(root, 2);
    n.states = length(root, 3);
    n.components = given_[kRates] ? length(first_input(), 2) : 1;
    n.labels = given_[kRates] ? length(first_input(), 3) : 0;
    require(n.tips > 1 && n.states > 0 && n.components > 0 && n.classes > 0 &&
                (n.labels > 0 || given_[kMatrices]),
            "an axis is empty");
    require(!(has_rows_ && given_[kTips]), "rows that repeat cannot have tips of their own");
    require(n.classes % n.components == 0, "the classes do not divide among the components");
  }

  void read_plan() {
    auto count = [&](Argument k) { return (is_shared_[k] = length(k, 0) == 1) ? 1 : batch; };
    auto read = [&](auto*& array, Argument k, ffi::DataType type, const char* name, auto... shape) {
      using T = std::remove_reference_t<decltype(*array)>;
      array = data<T>(argument(k), type, {count(k), shape...}, name);
    };
    is_shared_.set();
    read(first_.children, kChildren, ffi::S32, "steps", n.tips - 1, 2);
    read(first_.branches, kBranches, ffi::S32, "branches", n.nodes());
    read(first_.blocks, kBlocks, ffi::S32, "blocks", n.blocks, 3);
    read(first_.constant, kConstant, ffi::S32, "constant symbols", n.patterns);
    read(first_.table, kTable, ffi::F64, "sets of states", n.symbols, n.states);
    read(first_.labels, kLabels, ffi::S32, "labels", n.branches);
    if (has_rows_) {
      read(first_.flipped, kFlipped, ffi::PRED, "directions", n.branches);
      read(first_.spans, kSpans, ffi::S32, "spans", n.blocks, n.nodes(), 2);
      read(first_.pairs, kPairs, ffi::U16, "rows", n.rows, 2);
    } else if (argument(kSymbols).element_type() == ffi::U8) {
      read(first_.short_symbols, kSymbols, ffi::U8, "symbols", n.tips, n.patterns);
    } else {
      read(first_.long_symbols, kSymbols, ffi::U16, "symbols", n.tips, n.patterns);
    }
  }

  template <class T, class F>
  Parameters<T> read_parameters(std::bitset<kInputs> some, F buffer) const {
    auto read = [&](Input k, const char* name, auto... shape) {
      return some[k] ? data<T>(buffer(place(some, k)), ffi::F64, {batch, shape...}, name) : nullptr;
    };
    return {read(kRates, "rates", n.parts, n.components, n.labels, n.states, n.states),
            read(kTimes, "times", n.parts, n.branches, n.classes),
            read(kRoot, "root weights", n.parts, n.classes, n.states),
            read(kInvariant, "invariant weights", n.parts, n.states),
            read(kMatrices, "matrices", n.parts, n.branches, n.classes, n.states, n.states),
            read(kOwnTable, "tip table", n.parts, n.symbols, n.states),
            read(kTips, "tips", n.tips, n.patterns, n.states)};
  }

  const ffi::RemainingArgs& arguments_;
  const ffi::RemainingRets& results_;
  const std::bitset<kInputs> given_;
  const bool has_rows_;
  std::bitset<kOfPlan> is_shared_;
  Plan first_{};
};

}  // namespace phylojax
