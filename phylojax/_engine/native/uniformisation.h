// Single transition probabilities and their derivatives, for histories. A process jumps at one
// speed, by the stochastic matrix B, so P(t) is a sum of the powers of B with Poisson weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace phylojax::histories {

using Vector = std::vector<double>;

constexpr double kMostJumps = 500;  // on a branch; any longer one counts as this long
constexpr int kMostDense = 8;       // states, for which a whole matrix is worth forming

// Most probabilities here are those of no change, and lie just below 1.
inline double quick_log(double x) {
  const double d = 1 - x;
  return std::abs(d) < 1e-3 ? -d * (1 + d * (1. / 2 + d * (1. / 3 + d * (1. / 4 + d / 5))))
                            : std::log(x);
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
  int reach = 1;           // the jumps within which each state gets to all that it ever can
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
      powers.resize(end + size);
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
  int epoch = 0;

  void set(Process& process, double length, bool is_dense) {
    const double jumps = std::clamp(process.speed * length, 0.0, kMostJumps);
    double weight = std::exp(-jumps), least = 1e-17;
    process_ = &process, is_dense_ = is_dense && process.states <= kMostDense;
    weights_.clear();
    for (int k = 0; k <= process.reach || k < jumps || weight > least; weight *= jumps / ++k) {
      if (k == process.reach && jumps < 1) least = 1e-14 * weight;
      weights_.push_back(weight);
    }
    process.extend(weights_.size());
    if (!is_dense_) return;
    matrix_.assign(process.size, 0.0);
    double* __restrict matrix = matrix_.data();
    const double* power = process.powers.data();
    for (double w : weights_) {
      for (int k = 0; k < process.size; ++k) matrix[k] += w * power[k];
      power += process.size;
    }
  }

  double at(int from, int to) const {
    const int entry = from * process_->states + to;
    if (is_dense_) return matrix_[entry];
    double sum = 0;
    for (size_t k = 0; k < weights_.size(); ++k)
      sum += weights_[k] * process_->powers[k * process_->size + entry];
    return sum;
  }

  // Carries a vector down the branch, or up it.
  template <bool kDown>
  void carry(const double* vector, double* __restrict out) const {
    const int n = process_->states;
    std::fill_n(out, n, 0.0);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; vector[i] != 0 && j < n; ++j)
        out[j] += vector[i] * (kDown ? at(i, j) : at(j, i));
    }
  }

  // Adds the gradient of `factor * at(from, to)` to the process, and returns that by the length.
  double differentiate(int from, int to, double factor) const {
    Process& process = *process_;
    if (process.adjoints.size() < weights_.size() * process.size)
      process.adjoints.resize(process.powers.size());
    double slope = 0;
    size_t entry = from * process.states + to;
    for (double weight : weights_) {
      process.adjoints[entry] += factor * weight;
      slope += weight * (process.powers[entry + process.size] - process.powers[entry]);
      entry += process.size;
    }
    return factor * slope * process.speed;
  }

 private:
  Process* process_ = nullptr;
  bool is_dense_ = false;
  Vector weights_, matrix_;
};

// What happens to one class of sites on one branch.
class Transition {
 public:
  // `processes` has one for each epoch, the latest first, and `length(epoch)` is the time in it.
  template <class Length>
  void set(Process* processes, int epochs, Length length, bool is_dense) {
    states_ = processes->states, count_ = 0;
    stretches_.resize(epochs);
    for (int epoch = epochs - 1; epoch >= 0; --epoch) {
      const double own = length(epoch);
      if (own == 0 && (count_ || epoch)) continue;
      stretches_[count_].epoch = epoch;
      stretches_[count_++].set(processes[epoch], own, is_dense);
    }
  }

  // Multiplies `out` by the probability of each state at one end, given the state at the other.
  template <bool kDown>
  void multiply(int state, double* __restrict out) const {
    if (count_ == 1) {
      const Stretch& only = stretches_[0];
      for (int k = 0; k < states_; ++k) out[k] *= kDown ? only.at(state, k) : only.at(k, state);
      return;
    }
    multiply<kDown>(unit(state).data(), out);
  }

  template <bool kDown>
  void multiply(const double* vector, double* __restrict out) const {
    double buffers[2][256];
    for (int k = 0; k < count_; ++k) {
      stretches_[kDown ? k : count_ - 1 - k].template carry<kDown>(vector, buffers[k & 1]);
      vector = buffers[k & 1];
    }
    for (int k = 0; k < states_; ++k) out[k] *= vector[k];
  }

  double at(int from, int to) const {
    return count_ == 1 ? stretches_[0].at(from, to) : ending_in(to, tops(from).back());
  }

  // Returns `weight * log(at(from, to))`, and adds its gradient to the processes and the lengths.
  double score(int from, int to, double weight, double* by_length, int64_t stride) const {
    const double chance = at(from, to), factor = weight / chance;
    if (count_ == 1) {
      by_length[stretches_[0].epoch * stride] += stretches_[0].differentiate(from, to, factor);
      return weight * quick_log(chance);
    }
    const std::vector<Vector> above = tops(from);
    Vector below = unit(to);
    for (int k = count_ - 1; k >= 0; --k) {
      const Stretch& own = stretches_[k];
      for (int i = 0; i < states_; ++i) {
        for (int j = 0; above[k][i] != 0 && j < states_; ++j) {
          if (below[j] != 0)
            by_length[own.epoch * stride] += own.differentiate(i, j, factor * above[k][i] * below[j]);
        }
      }
      if (k) own.carry<false>(Vector(below).data(), below.data());
    }
    return weight * std::log(chance);
  }

 private:
  Vector unit(int state) const {
    Vector vector(states_);
    vector[state] = 1;
    return vector;
  }

  // The probabilities at the top of each stretch.
  std::vector<Vector> tops(int from) const {
    std::vector<Vector> each(count_, unit(from));
    for (int k = 1; k < count_; ++k) stretches_[k - 1].carry<true>(each[k - 1].data(), each[k].data());
    return each;
  }

  double ending_in(int to, const Vector& top) const {
    double sum = 0;
    for (int k = 0; k < states_; ++k) sum += top[k] * stretches_[count_ - 1].at(k, to);
    return sum;
  }

  std::vector<Stretch> stretches_;  // the oldest first
  int states_ = 0, count_ = 0;
};

}  // namespace phylojax::histories
