// Runs numbered tasks on XLA's thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace phylojax {

// The calling thread drains the queue too, and then waits only for tasks that are running. Waiting
// for the helpers to start could deadlock, since the caller may be the pool's last free thread.
inline void run_tasks(xla::ffi::ThreadPool& pool, int64_t threads, int64_t count,
                      std::function<void(int64_t)> task) {
  if (std::min(threads, count) < 2) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  struct Queue {
    std::function<void(int64_t)> task;
    int64_t count;
    std::atomic<int64_t> next{0};
    std::mutex mutex;
    std::condition_variable finished;
    int64_t done = 0;
    std::exception_ptr failure;

    void drain() {
      for (int64_t index; (index = next++) < count;) {
        std::exception_ptr thrown;
        try {
          task(index);
        } catch (...) {
          thrown = std::current_exception();
        }
        std::lock_guard<std::mutex> lock(mutex);
        if (thrown) failure = thrown;
        if (++done == count) finished.notify_one();
      }
    }
  };
  auto queue = std::make_shared<Queue>();  // a late helper may outlive this call
  queue->task = std::move(task);
  queue->count = count;
  for (int64_t helper = 1; helper < std::min(threads, count); ++helper) {
    pool.Schedule([queue] { queue->drain(); });
  }
  queue->drain();
  std::unique_lock<std::mutex> lock(queue->mutex);
  queue->finished.wait(lock, [&] { return queue->done == count; });
  if (queue->failure) std::rethrow_exception(queue->failure);
}

// Numbered jobs, some of which wait for others.
class Jobs {
 public:
  // Threads divide the places from 0 to 1 among them. Each takes the most urgent job that is ready
  // in its own places, whose data are likely to be in its cache, or else the most urgent of all.
  void add(double urgency, double place) { jobs_.push_back({urgency, place, 0, {}}); }

  void link(int32_t first, int32_t then) {
    jobs_[first].next.push_back(then);
    ++jobs_[then].waiting;
  }

  // Each thread that gets any job calls work(thread, first job), which goes on with `next`.
  void run(xla::ffi::ThreadPool& pool, int64_t threads,
           std::function<void(int64_t, int32_t)> work) {
    left_ = jobs_.size(), threads_ = std::max<int64_t>(threads, 1);
    for (size_t job = 0; job < jobs_.size(); ++job) {
      if (!jobs_[job].waiting) ready_.push_back(job);
    }
    run_tasks(pool, threads_, threads_, [&](int64_t thread) {
      try {
        if (const int32_t job = next(thread, -1); job >= 0) work(thread, job);
      } catch (...) {
        left_ = 0;
        throw;
      }
    });
  }

  // The job to do after one that is done, or -1. Waits are short, so a thread stays awake.
  int32_t next(int64_t thread, int32_t done) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (size_t k = 0; done >= 0 && k < jobs_[done].next.size(); ++k) {
      if (const int32_t job = jobs_[done].next[k]; !--jobs_[job].waiting) ready_.push_back(job);
    }
    for (has_ready_ = !ready_.empty(); left_ > 0 && !has_ready_; lock.lock()) {
      lock.unlock();
      while (left_ > 0 && !has_ready_) std::this_thread::yield();
    }
    if (left_-- <= 0) return -1;
    auto rank = [&](int32_t job) {
      return std::pair(static_cast<int64_t>(jobs_[job].place * threads_) == thread,
                       jobs_[job].urgency);
    };
    auto best = std::max_element(ready_.begin(), ready_.end(),
                                 [&](int32_t a, int32_t b) { return rank(a) < rank(b); });
    const int32_t job = std::exchange(*best, ready_.back());
    ready_.pop_back();
    has_ready_ = !ready_.empty();
    return job;
  }

 private:
  struct Job {
    double urgency, place;
    int32_t waiting;
    std::vector<int32_t> next;
  };

  std::vector<Job> jobs_;
  std::vector<int32_t> ready_;
  int64_t threads_;
  std::atomic<int64_t> left_;  // that have not started
  std::atomic<bool> has_ready_;
  std::mutex mutex_;
};

}  // namespace phylojax
