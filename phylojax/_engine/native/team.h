// Threads that do the same few tasks many thousand times a second, which is too often to wake them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace phylojax {

// Each thread has its own tasks, whose data stay in its cache. It then takes any that are left, so
// a thread that has no core at the moment holds up no one.
class Team {
 public:
  Team(int64_t threads, int64_t tasks) : claims_(tasks) {
    for (int64_t k = 1; k < threads; ++k)
      helpers_.emplace_back([this, first = k * tasks / threads] { help(first); });
  }

  ~Team() {
    begin(kEnd);
    for (std::thread& helper : helpers_) helper.join();
  }

  // Calls task(k) for each task, and returns when all are done.
  template <class F>
  void run(const F& task) {
    const int64_t count = claims_.size(), round = round_ + 1;
    if (helpers_.empty()) {
      for (int64_t k = 0; k < count; ++k) task(k);
      return;
    }
    task_ = &task, left_ = count;
    call_ = [](const void* own, int64_t k) { (*static_cast<const F*>(own))(k); };
    begin(round);
    work(0, round);
    while (!spin([&] { return left_ == 0; })) continue;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static constexpr int64_t kEnd = -1;

  struct alignas(64) Claim {
    std::atomic<int64_t> round{0};  // the last in which the task was begun
  };

  // Waits for about a millisecond, and tells whether that was enough.
  template <class F>
  static bool spin(F is_over) {
    for (int k = 1; k < 1 << 20; ++k) {
      if (is_over()) return true;
      if (k % (1 << 13) == 0) std::this_thread::yield();
    }
    return false;
  }

  void begin(int64_t round) {
    round_ = round;
    if (!sleepers_) return;
    std::lock_guard<std::mutex> lock(mutex_);
    begun_.notify_all();
  }

  void help(int64_t first) {
    for (int64_t round = 0; round != kEnd; work(first, round = round_)) {
      auto is_new = [&] { return round_ != round; };
      if (spin(is_new)) continue;
      std::unique_lock<std::mutex> lock(mutex_);
      ++sleepers_, begun_.wait(lock, is_new), --sleepers_;
    }
  }

  void work(int64_t first, int64_t round) {
    int64_t done = 0;
    for (size_t k = 0; k < claims_.size(); ++k) {
      const int64_t task = (first + k) % claims_.size();
      int64_t last = round - 1;
      std::atomic<int64_t>& claim = claims_[task].round;
      if (claim != last || !claim.compare_exchange_strong(last, round)) continue;
      try {
        ++done, call_(task_, task);
      } catch (...) {
        std::lock_guard<std::mutex> lock(mutex_);
        failure_ = std::current_exception();
      }
    }
    if (done) left_ -= done;
  }

  std::vector<Claim> claims_;
  alignas(64) std::atomic<int64_t> round_{0};
  const void* task_;
  void (*call_)(const void*, int64_t);
  alignas(64) std::atomic<int64_t> left_, sleepers_{0};
  std::mutex mutex_;
  std::condition_variable begun_;
  std::exception_ptr failure_;
  std::vector<std::thread> helpers_;
};

}  // namespace phylojax
