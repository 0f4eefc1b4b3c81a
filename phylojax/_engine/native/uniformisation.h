// Single transition probabilities and their derivatives, for histories. A process jumps at one
// speed, by the stochastic matrix B, so P(t) is a sum of the powers of B with Poisson weights.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

namespace phylojax::histories {

using Vector = std::vector<double>;

constexpr double kMostJumps = 500;  // on a branch; any longer one counts as this long
constexpr int kMostTerms = 1024, kMostStates = 256;
constexpr int kDense = 4;  // states, for which a whole matrix is formed

inline constexpr auto kReciprocals = [] {
  std::array<double, kMostTerms + 1> each{};
  for (int k = 1; k <= kMostTerms; ++k) each[k] = 1.0 / k;
  return each;
}();

// Most probabilities here are those of no change, and lie just below 1.
inline double quick_log(double x) {
  if (std::abs(x - 1) > 0.05) return std::log(x);
  const double z = (x - 1) / (x + 1), s = z * z;
  return z * (2 + s * (2. / 3 + s * (2. / 5 + s * (2. / 7 + s * (2. / 9)))));
}

// Adds the product of two square matrices to `out`, or that of the first one's transpose.
inline void add_product(int n, const double* a, const double* b, double* __restrict out,
                        bool transposed = false) {
  for (int i = 0; i < n; ++i) {
    for (int k = 0; k < n; ++k) {
      const double factor = transposed ? a[k * n + i] : a[i * n + k];
      for (int j = 0; j < n; ++j) out[i * n + j] += factor * b[k * n + j];
    }
  }
}

// One rate matrix, with as many powers as its branches have needed so far.
class Process {
 public:
  const int states, size;
  double speed = 0;
  int reach = 1;            // the jumps within which each state gets to all that it ever can
  Vector powers, adjoints;  // [power, from, to], and the gradient by them

  Process(const double* rates, int states)
      : states(states), size(states * states), powers(2 * size) {
    Vector exits(states);
    for (int k = 0; k < size; ++k) exits[k / states] += k % (states + 1) ? rates[k] : 0;
    speed = 1.05 * *std::max_element(exits.begin(), exits.end()) + 1e-100;
    for (int k = 0; k < size; ++k) powers[size + k] = rates[k] / speed;
    for (int i = 0; i < states; ++i)
      powers[i * (states + 1)] = 1, powers[size + i * (states + 1)] = 1 - exits[i] / speed;
    while (zeros(reach) && zeros(reach + 1) < zeros(reach)) ++reach;
  }

  void extend(size_t last) {
    for (size_t end = powers.size(); end <= last * size; end += size) {
      powers.resize(end + size), adjoints.resize(end + size);
      add_product(states, &powers[end - size], &powers[size], &powers[end]);
    }
  }

  // The gradient by the rates off the diagonal. It uses up the adjoints.
  void gradient(double* out) {
    Vector by_jump(size), transposed(size);
    for (int k = 0; k < size; ++k) transposed[k] = powers[size + k % states * states + k / states];
    for (int64_t at = int64_t(adjoints.size()) - size; at > 0; at -= size) {
      add_product(states, &powers[at - size], &adjoints[at], by_jump.data(), true);
      add_product(states, &adjoints[at], transposed.data(), &adjoints[at - size]);
    }
    for (int k = 0; k < size; ++k)
      out[k] = (by_jump[k] - by_jump[k / states * (states + 1)]) / speed;
  }

 private:
  int zeros(int power) {
    extend(power);
    return std::count(&powers[power * size], &powers[power * size] + size, 0.0);
  }
};

// The part of a branch that lies in one epoch.
class Stretch {
 public:
  int epoch;

  void set(Process& process, double length, int in_epoch) {
    process_ = &process, epoch = in_epoch;
    jumps_ = std::clamp(process.speed * length, 0.0, kMostJumps), none_ = std::exp(-jumps_);
    double weight = none_, least = 1e-17;
    for (terms_ = 0; terms_ <= process.reach || terms_ < jumps_ || weight > least;) {
      if (terms_ == process.reach && jumps_ < 1) least = 1e-14 * weight;
      weight *= jumps_ * kReciprocals[++terms_];
    }
    process.extend(terms_);
    if (process.states != kDense) return;
    std::array<double, kDense * kDense> sum{};
    for_each_term([&](int k, double weight) {
      const double* power = &process.powers[k * sum.size()];
      for (size_t entry = 0; entry < sum.size(); ++entry) sum[entry] += weight * power[entry];
    });
    matrix_ = sum;
  }

  const double* matrix() const { return matrix_.data(); }

  double at(int from, int to) const {
    if (process_->states == kDense) return matrix_[from * kDense + to];
    const double* entry = &process_->powers[from * process_->states + to];
    double sum = 0;
    for_each_term([&](int k, double weight) { sum += weight * entry[k * process_->size]; });
    return sum;
  }

  // Multiplies `out` by the probability of each state at one end, given the state at the other.
  template <bool kDown>
  void multiply(int state, double* __restrict out) const {
    if (process_->states == kDense) {
      for (int k = 0; k < kDense; ++k)
        out[k] *= matrix_[kDown ? state * kDense + k : k * kDense + state];
    } else {
      for (int k = 0; k < process_->states; ++k) out[k] *= kDown ? at(state, k) : at(k, state);
    }
  }

  // Carries a vector down the stretch, or up it.
  template <bool kDown>
  void carry(const double* vector, double* __restrict out) const {
    auto sum = [&](int n, auto at) {
      std::fill_n(out, n, 0.0);
      for (int i = 0; i < n; ++i) {
        if (n != kDense && vector[i] == 0) continue;
        for (int j = 0; j < n; ++j) out[j] += vector[i] * (kDown ? at(i, j) : at(j, i));
      }
    };
    if (process_->states == kDense)
      return sum(kDense, [&](int i, int j) { return matrix_[i * kDense + j]; });
    sum(process_->states, [&](int i, int j) { return at(i, j); });
  }

  // Adds the gradient of `factor * at(from, to)` to the process, and returns that by the length.
  double differentiate(int from, int to, double factor) const {
    const int size = process_->size, entry = from * process_->states + to;
    const double* powers = &process_->powers[entry];
    double *adjoints = &process_->adjoints[entry], slope = 0;
    for_each_term([&](int k, double weight) {
      adjoints[k * size] += factor * weight;
      slope += weight * (powers[(k + 1) * size] - powers[k * size]);
    });
    return factor * slope * process_->speed;
  }

 private:
  template <class Visit>
  void for_each_term(Visit visit) const {
    double weight = none_;
    for (int k = 0; k < terms_; weight *= jumps_ * kReciprocals[++k]) visit(k, weight);
  }

  Process* process_;
  int terms_;
  double jumps_, none_;  // their expected number, and the chance that there is none
  std::array<double, kDense * kDense> matrix_;
};

// What happens to one class of sites on one branch.
class Transition {
 public:
  // `processes` has one for each epoch, the latest first, and `length(epoch)` is the time in it.
  template <class Length>
  void set(Process* processes, int epochs, Length length) {
    int epoch = epochs - 1;
    while (epoch && length(epoch) == 0) --epoch;
    states_ = processes->states, first_.set(processes[epoch], length(epoch), epoch);
    for (later_.clear(); epoch-- && length(epoch) != 0;)
      later_.emplace_back().set(processes[epoch], length(epoch), epoch);
  }

  // Null unless it has been formed.
  const double* matrix() const {
    return states_ == kDense && later_.empty() ? first_.matrix() : nullptr;
  }

  double at(int from, int to) const {
    return later_.empty() ? first_.at(from, to) : across(from, to);
  }

  // Multiplies `out` by the probability of each state at one end, given the state at the other.
  template <bool kDown>
  void multiply(int state, double* out) const {
    later_.empty() ? first_.multiply<kDown>(state, out) : multiply<kDown>(unit(state).data(), out);
  }

  template <bool kDown>
  void multiply(const double* vector, double* __restrict out) const {
    const double* dense = matrix();
    if (!dense) return multiply_in_turn<kDown>(vector, out);
    for (int j = 0; j < kDense; ++j) {
      double sum = 0;
#pragma GCC unroll 4
      for (int i = 0; i < kDense; ++i)
        sum += vector[i] * dense[kDown ? i * kDense + j : j * kDense + i];
      out[j] *= sum;
    }
  }

  // Adds the gradient of `factor * at(from, to)` to the processes, and to each epoch's length.
  void differentiate(int from, int to, double factor, double* by_length, int stride) const {
    if (later_.empty()) {
      by_length[first_.epoch * stride] += first_.differentiate(from, to, factor);
      return;
    }
    const std::vector<Vector> above = tops(from);
    Vector below = unit(to);
    for (int k = later_.size(); k >= 0; --k) {
      const Stretch& own = stretch(k);
      for (int i = 0; i < states_; ++i) {
        for (int j = 0; above[k][i] != 0 && j < states_; ++j) {
          if (below[j] != 0)
            by_length[own.epoch * stride] +=
                own.differentiate(i, j, factor * above[k][i] * below[j]);
        }
      }
      if (k) own.carry<false>(Vector(below).data(), below.data());
    }
  }

 private:
  const Stretch& stretch(int k) const { return k ? later_[k - 1] : first_; }

  template <bool kDown>
  void multiply_in_turn(const double* vector, double* __restrict out) const {
    double buffers[2][kMostStates];
    for (size_t k = 0; k <= later_.size(); vector = buffers[k++ & 1])
      stretch(kDown ? k : later_.size() - k).template carry<kDown>(vector, buffers[k & 1]);
    for (int k = 0; k < states_; ++k) out[k] *= vector[k];
  }

  Vector unit(int state) const {
    Vector vector(states_);
    vector[state] = 1;
    return vector;
  }

  // The probabilities at the top of each stretch.
  std::vector<Vector> tops(int from) const {
    std::vector<Vector> each(later_.size() + 1, unit(from));
    for (size_t k = 0; k < later_.size(); ++k)
      stretch(k).carry<true>(each[k].data(), each[k + 1].data());
    return each;
  }

  double across(int from, int to) const {
    Vector last = tops(from).back();
    later_.back().multiply<false>(to, last.data());
    return std::accumulate(last.begin(), last.end(), 0.0);
  }

  Stretch first_;  // the oldest
  std::vector<Stretch> later_;
  int states_;
};

}  // namespace phylojax::histories
