// The XLA calls on histories. histories.py lists their buffers.
#pragma once

#include "redrawing.h"
#include "regrafting.h"
#include "xla/ffi/api/ffi.h"

namespace phylojax::histories {

namespace ffi = xla::ffi;

// Hands out the buffers of a call in order, each checked for its type and size.
class Buffers {
 public:
  Buffers(const ffi::RemainingArgs& arguments, const ffi::RemainingRets& results) {
    for (size_t k = 0; k < arguments.size(); ++k) all_.push_back(*arguments.get<ffi::AnyBuffer>(k));
    for (size_t k = 0; k < results.size(); ++k) all_.push_back(**results.get<ffi::AnyBuffer>(k));
    arguments_ = arguments.size();
  }

  bool has_arguments() const { return next_ < arguments_; }

  // Of the next buffer.
  int length(size_t axis) const {
    require(next_ < all_.size() && axis < all_[next_].dimensions().size(), "an array is missing");
    return all_[next_].dimensions()[axis];
  }

  template <class T>
  T* take(ffi::DataType type, int64_t count) {
    require(next_ < all_.size() && all_[next_].element_type() == type &&
                all_[next_].size_bytes() == count * sizeof(T),
            "an array has the wrong shape or type");
    return static_cast<T*>(all_[next_++].untyped_data());
  }

  double* doubles(int64_t count) { return take<double>(ffi::F64, count); }
  Random random() { return Random(*take<uint64_t>(ffi::U64, 1)); }

  Topology tree() {
    const int branches = length(0);
    return Topology(take<int32_t>(ffi::S32, branches), branches);
  }

  History history(const Topology& tree) {
    Characters c;
    c.patterns = length(1), c.shown = take<uint8_t>(ffi::U8, int64_t(tree.tips) * c.patterns);
    c.sites = length(0), c.columns = take<int32_t>(ffi::S32, c.sites);
    c.symbols = length(0), c.states = length(1), c.table = doubles(c.symbols * c.states);
    c.at_root = take<uint8_t>(ffi::U8, c.sites);
    c.room = length(0), c.listed = take<Listed>(ffi::S32, c.room);
    c.classes = length(0), c.epochs = length(1);
    require(std::min({c.sites, c.states, c.classes, c.epochs}) > 0 && c.states <= kMostStates,
            "an axis is empty or too long");
    c.rates = doubles(c.classes * c.epochs * c.states * c.states);
    c.root = doubles(c.classes * c.states), c.lengths = doubles(c.epochs * tree.root);
    return History(c, tree);
  }

  // If the new history has outgrown its table, the old one stays.
  void write(const History& history, bool is_kept) {
    uint8_t* states = take<uint8_t>(ffi::U8, history.sites);
    Listed* listed = take<Listed>(ffi::S32, history.room);
    if (is_kept) return history.write(states, listed);
    std::copy_n(history.at_root, history.sites, states);
    std::copy_n(history.listed, history.room, listed);
  }

 private:
  std::vector<ffi::AnyBuffer> all_;
  size_t arguments_, next_ = 0;
};

inline void score(Buffers buffers) {
  const Topology tree = buffers.tree();
  History history = buffers.history(tree);
  double* total = buffers.doubles(1);
  double* by_rates = buffers.doubles(history.epochs * history.kinds * history.states);
  double* by_root = buffers.doubles(history.kinds);
  *total = history.score(by_rates, by_root, buffers.doubles(history.epochs * tree.root));
}

inline void redraw(Buffers buffers) {
  const Topology tree = buffers.tree();
  History history = buffers.history(tree);
  Random random = buffers.random();
  const int most = *buffers.take<int32_t>(ffi::S32, 1), count = buffers.length(0);
  redraw_sites(history, buffers.take<int32_t>(ffi::S32, count), count, most, random);
  redraw_missing(history, random);
  buffers.write(history, history.fits());
}

inline void regraft(Buffers buffers) {
  Topology tree = buffers.tree();
  const std::vector<int32_t> old_parents = tree.parents;
  const double* old_heights = buffers.doubles(tree.root + 1);
  Vector heights(old_heights, old_heights + tree.root + 1);
  Random random = buffers.random();
  const int count = *buffers.take<int32_t>(ffi::S32, 1), bins = buffers.length(0);
  const double* logs = buffers.doubles(bins);
  TabulatedPrior prior(tree, old_heights, logs, buffers.doubles(bins), bins);
  const uint64_t* weights = buffers.take<uint64_t>(ffi::U64, tree.root + 1);
  const int sets = buffers.length(0);
  const uint64_t* sums = buffers.take<uint64_t>(ffi::U64, sets);
  Required required(tree, weights, sums, buffers.take<int32_t>(ffi::S32, sets), sets);
  std::vector<Grafter> grafters;
  while (buffers.has_arguments()) {
    History history = buffers.history(tree);
    const double *speeds = buffers.doubles(tree.root), *edges = buffers.doubles(history.epochs - 1);
    grafters.emplace_back(std::move(history), heights.data(), speeds, edges, random);
  }

  Regrafter regrafter(tree, heights.data(), grafters, prior, required, random);
  bool is_sound = true;  // a trajectory that failed may have left NaN
  for (int node = 0; node < tree.root; ++node)
    is_sound &= heights[node] <= heights[tree.parents[node]];
  for (int k = 0; is_sound && k < count; ++k) regrafter.step();
  const bool fits =
      std::all_of(grafters.begin(), grafters.end(), [](auto& x) { return x.history.fits(); });
  std::copy_n((fits ? tree.parents : old_parents).data(), tree.root,
              buffers.take<int32_t>(ffi::S32, tree.root));
  std::copy_n(fits ? heights.data() : old_heights, heights.size(), buffers.doubles(heights.size()));
  *buffers.take<int32_t>(ffi::S32, 1) = fits * regrafter.rearranged;
  *buffers.doubles(1) = fits * regrafter.prior_gain;
  for (const Grafter& grafter : grafters) buffers.write(grafter.history, fits);
}

}  // namespace phylojax::histories
