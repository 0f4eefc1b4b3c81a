// Plain pruning of a few patterns of a block, in numbers of extended range.
#pragma once

#include "extended.h"
#include "task.h"

namespace phylojax {

// A Sweep must have checked the block's plan.
template <class Number>
class ExtendedSweep {
  using Matrix = ExtendedMatrix<Number>;
  using Series = ExtendedExponential<Number>;
  using Inputs = Parameters<const double>;

 public:
  explicit ExtendedSweep(const Task& task)
      : task_(task),
        n_(task.n),
        plan_(task.plan),
        first_(plan_.blocks[task.block].first),
        spans_(plan_.spans_of(task.block)),
        rows_(n_.nodes()),
        below_(n_.nodes() * n_.states),
        inside_(below_),
        outside_(below_) {
    for (int64_t k = 0; k < n_.components * n_.labels; ++k)
      exponentials_.emplace_back(read_matrix(&Inputs::rates, k * n_.states * n_.states), n_.states);
  }

  // It sets the log-likelihoods of these patterns, which count from the block's first, and adds
  // their share of the gradient.
  void run(const std::vector<int64_t>& patterns) {
    std::vector<Number> likelihoods(patterns.size());
    for (size_t k = 0; k < patterns.size(); ++k) {
      for (int64_t s = 0; s < n_.states; ++s)
        likelihoods[k] += read(&Inputs::invariant, s) * constant(patterns[k])[s];
    }
    for (int64_t c = 0; c < n_.classes; ++c) {
      select(c);
      for (size_t k = 0; k < patterns.size(); ++k) likelihoods[k] += up(patterns[k]);
    }
    for (size_t k = 0; k < patterns.size(); ++k)
      task_.log_likelihoods[first_ + patterns[k]] = likelihoods[k].log();
    if (task_.gradient) reverse(patterns, likelihoods);
  }

 private:
  static constexpr int64_t kLargestOutside = 900;  // as an exponent

  void reverse(const std::vector<int64_t>& patterns, const std::vector<Number>& likelihoods) {
    std::vector<Number> slopes(patterns.size());
    for (size_t k = 0; k < patterns.size(); ++k) {
      const double weight = task_.weights[first_ + patterns[k]];
      if (weight != 0)
        slopes[k] =
            likelihoods[k].value().is_zero() ? Number(kNaN) * kNaN : weight / likelihoods[k];
      for (int64_t s = 0; s < n_.states; ++s)
        task_.gradient->invariant[s] += (slopes[k] * constant(patterns[k])[s]).result();
    }
    for (int64_t c = 0; c < n_.classes; ++c) {
      select(c);
      by_matrices_.assign(n_.branches, Matrix(n_.states));
      for (size_t k = 0; k < patterns.size(); ++k) {
        up(patterns[k]);
        down(slopes[k]);
        if constexpr (std::is_same_v<Number, Extended>) {
          if (task_.vectors) copy_out(patterns[k]);
        }
      }
      for (int64_t branch = 0; branch < n_.branches; ++branch) reverse_matrix(branch);
    }
    for (size_t k = 0; task_.gradient->rates && k < exponentials_.size(); ++k)
      exponentials_[k].finish(task_.gradient->rates + k * n_.states * n_.states);
  }

  void select(int64_t c) {
    class_ = c;
    matrices_.clear();
    for (int64_t branch = 0; branch < n_.branches; ++branch) matrices_.push_back(matrix(branch));
  }

  Matrix matrix(int64_t branch) {
    if (!task_.parameters.matrices) return exponential(branch).matrix(time(branch));
    Matrix out = read_matrix(&Inputs::matrices, given_at(branch));
    out.each([&](int64_t i, int64_t j) {  // rounding may have left an entry just below zero
      if (out(i, j).value().mantissa < 0) out(i, j) = out(i, j) - out(i, j).value();
    });
    return out;
  }

  Number read(const double* Inputs::*array, int64_t k) const {
    return Number::read(task_.parameters.*array,
                        task_.direction ? task_.direction->*array : nullptr, k);
  }

  Matrix read_matrix(const double* Inputs::*array, int64_t first) const {
    Matrix out(n_.states);
    out.each([&](int64_t i, int64_t j) { out(i, j) = read(array, first + i * n_.states + j); });
    return out;
  }

  void reverse_matrix(int64_t branch) {
    const Matrix& gradient = by_matrices_[branch];
    if (task_.parameters.matrices) {
      double* out = task_.gradient->matrices + given_at(branch);
      gradient.each([&](int64_t i, int64_t j) { *out++ += gradient(i, j).result(); });
    } else {
      task_.gradient->times[branch * n_.classes + class_] +=
          exponential(branch).reverse(time(branch), matrices_[branch], gradient);
    }
  }

  // The pattern's likelihood in the selected class.
  Number up(int64_t pattern) {
    rows_[n_.root()] = pattern;
    for (int64_t node = n_.root(); node >= n_.tips; --node) {
      const auto [left, right] = plan_.children[node - n_.tips];
      rows_[left] = pair(node).left, rows_[right] = pair(node).right;
    }
    for (int64_t node = 0; node < n_.nodes(); ++node) {
      const int64_t branch = plan_.branches[node];
      Number *below = at(below_, node), *inside = at(inside_, node);
      for (int64_t s = 0; s < n_.states; ++s) {
        below[s] = entry_below(node, s);
        inside[s] = branch < 0 ? below[s] : Number{};
      }
      each_transition(branch, [&](int64_t i, int64_t j, int64_t from, int64_t to) {
        if (!below[j].is_zero()) inside[i] += matrices_[branch](from, to) * below[j];
      });
    }
    Number sum;
    for (int64_t s = 0; s < n_.states; ++s) sum += at(inside_, n_.root())[s] * at_root(s);
    return sum;
  }

  // `slope` is the derivative by the result of `up`.
  void down(Number slope) {
    double* by_prior = task_.gradient->root + class_ * n_.states;
    for (int64_t s = 0; s < n_.states; ++s) {
      at(outside_, n_.root())[s] = slope * at_root(s);
      if (!has_prior()) by_prior[s] += (slope * at(inside_, n_.root())[s]).result();
    }
    std::vector<Number> by_below(n_.states);
    for (int64_t node = n_.root(); node >= 0; --node) {
      const int64_t branch = plan_.branches[node];
      const Number *below = at(below_, node), *outside = at(outside_, node);
      for (int64_t s = 0; s < n_.states; ++s) {
        by_below[s] = branch < 0 ? outside[s] : Number{};
        if (branch == kPrior) by_prior[s] += outside[s].result();
      }
      each_transition(branch, [&](int64_t i, int64_t j, int64_t from, int64_t to) {
        if (!below[j].is_zero()) by_matrices_[branch](from, to) += outside[i] * below[j];
        if (node >= n_.tips || task_.has_tip_vectors())
          by_below[j] += outside[i] * matrices_[branch](from, to);
      });
      if (node < n_.tips && branch >= 0 && task_.has_tip_vectors()) {
        double* by_symbol = task_.table(node, *task_.gradient) + pair(node).left * n_.states;
        for (int64_t s = 0; s < n_.states; ++s) by_symbol[s] += by_below[s].result();
      }
      if (node < n_.tips) continue;
      const auto [left, right] = plan_.children[node - n_.tips];
      for (int64_t s = 0; s < n_.states; ++s) {
        at(outside_, left)[s] = by_below[s] * at(inside_, right)[s];
        at(outside_, right)[s] = by_below[s] * at(inside_, left)[s];
      }
    }
  }

  // The states share an exponent, but for any whose outside entry would then overflow.
  void copy_out(int64_t pattern) {
    for (int64_t node = 0; node < n_.nodes(); ++node) {
      const Extended *inside = at(inside_, node), *outside = at(outside_, node);
      int64_t top = Extended::kOfZero;
      for (int64_t s = 0; s < n_.states; ++s) top = std::max(top, inside[s].exponent);
      if (top == Extended::kOfZero) top = 0;
      for (int64_t s = 0; s < n_.states; ++s) {
        const int64_t place = task_.vector_at(node, pattern, class_) + s;
        const int64_t exponent = std::min(top, kLargestOutside - outside[s].exponent);
        task_.vectors->inside[place] = inside[s].rounded(-exponent);
        task_.vectors->exponents[place] = exponent;
        task_.vectors->outside[place] = outside[s].rounded(exponent);
      }
    }
  }

  Number entry_below(int64_t node, int64_t s) {
    if (plan_.branches[node] == kPrior) return prior(s);
    if (node < n_.tips && plan_.branches[node] < 0) return 1;
    if (node < n_.tips) {
      const double* change = task_.direction ? task_.table(node, *task_.direction) : nullptr;
      return Number::read(task_.table(node), change, pair(node).left * n_.states + s);
    }
    const auto [left, right] = plan_.children[node - n_.tips];
    return at(inside_, left)[s] * at(inside_, right)[s];
  }

  // Calls visit(state above in the plan, state below, earlier state in time, later state).
  template <class F>
  void each_transition(int64_t branch, F visit) const {
    if (branch < 0) return;
    const bool flipped = plan_.flipped[branch];
    matrices_[branch].each(
        [&](int64_t i, int64_t j) { visit(i, j, flipped ? j : i, flipped ? i : j); });
  }

  Series& exponential(int64_t branch) {
    return exponentials_[class_ / (n_.classes / n_.components) * n_.labels + plan_.labels[branch]];
  }

  int64_t given_at(int64_t branch) const {
    return (branch * n_.classes + class_) * n_.states * n_.states;
  }

  Number time(int64_t branch) const { return read(&Inputs::times, branch * n_.classes + class_); }
  Number prior(int64_t s) const { return read(&Inputs::root, class_ * n_.states + s); }
  bool has_prior() const { return plan_.branches[n_.tips - 1] == kPrior; }
  Number at_root(int64_t s) const { return has_prior() ? 1 : prior(s); }
  Pair pair(int64_t node) const { return plan_.pairs[spans_[node].first + rows_[node]]; }
  Number* at(std::vector<Number>& all, int64_t node) const { return &all[node * n_.states]; }

  const double* constant(int64_t pattern) const {
    return plan_.table + plan_.constant[first_ + pattern] * n_.states;
  }

  const Task& task_;
  const Sizes& n_;
  const Plan& plan_;
  const int64_t first_;
  const Span* spans_;
  int64_t class_ = 0;
  std::vector<Series> exponentials_;              // [component, label]
  std::vector<Matrix> matrices_, by_matrices_;    // [branch]
  std::vector<int64_t> rows_;                     // [node], that of the pattern at hand
  std::vector<Number> below_, inside_, outside_;  // [node, state]
};

}  // namespace phylojax
