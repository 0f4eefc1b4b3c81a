// Runs numbered tasks on XLA's thread pool.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "xla/ffi/api/ffi.h"

namespace phylojax {

// The calling thread drains the queue too, and then waits only for tasks that are running. Waiting
// for the helpers to start could deadlock, since the caller may be the pool's last free thread.
inline void run_tasks(xla::ffi::ThreadPool& pool, int64_t threads, int64_t count,
                      std::function<void(int64_t)> task) {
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

}  // namespace phylojax
