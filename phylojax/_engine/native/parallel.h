// Runs numbered tasks on XLA's thread pool.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <queue>
#include <thread>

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
  // Of those that are ready, the most urgent starts first.
  void add(double urgency) { jobs_.push_back({urgency, 0, {}}); }

  void link(int32_t first, int32_t then) {
    jobs_[first].next.push_back(then);
    ++jobs_[then].waiting;
  }

  // Each thread that gets any job calls work(first job), which goes on with `next`.
  void run(xla::ffi::ThreadPool& pool, int64_t threads, std::function<void(int32_t)> work) {
    left_ = jobs_.size();
    for (size_t job = 0; job < jobs_.size(); ++job) {
      if (!jobs_[job].waiting) ready_.emplace(jobs_[job].urgency, job);
    }
    run_tasks(pool, threads, std::max<int64_t>(threads, 1), [&](int64_t) {
      try {
        if (const int32_t job = next(-1); job >= 0) work(job);
      } catch (...) {
        left_ = 0;
        throw;
      }
    });
  }

  // The job to do after one that is done, or -1. Waits are short, so a thread stays awake.
  int32_t next(int32_t done) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (size_t k = 0; done >= 0 && k < jobs_[done].next.size(); ++k) {
      const int32_t job = jobs_[done].next[k];
      if (!--jobs_[job].waiting) ready_.emplace(jobs_[job].urgency, job);
    }
    for (; left_ > 0 && ready_.empty(); lock.lock()) lock.unlock(), std::this_thread::yield();
    if (left_-- <= 0) return -1;
    const int32_t job = ready_.top().second;
    ready_.pop();
    return job;
  }

 private:
  struct Job {
    double urgency;
    int32_t waiting;
    std::vector<int32_t> next;
  };

  std::vector<Job> jobs_;
  std::priority_queue<std::pair<double, int32_t>> ready_;
  std::atomic<int64_t> left_;  // that have not started
  std::mutex mutex_;
};

}  // namespace phylojax
