// Where the messages of one block are kept: in a buffer of XLA, or in memory of their own.
#pragma once

#include "program.h"
#include "scratch.h"

namespace phylojax {

struct Send {
  Instruction at;
  double length;
};

class Store {
 public:
  int64_t first_dense = 0;  // the slots before it have room for one tip's rows

  virtual ~Store() = default;
  virtual std::byte* read(int64_t slot) = 0;
  // A message is outward if most tips are behind it. It then has few repeats.
  virtual std::byte* write(const Send& send, size_t bytes, bool is_outward) = 0;
  // What must be sent again before the slot can be read, the last first.
  virtual std::vector<Send> forgotten(int64_t) { return {}; }
};

// Each slot has room for the largest message of its kind. The buffer may hold anything.
class BufferStore final : public Store {
 public:
  // It takes its share from the start of the buffer, and moves that start on.
  BufferStore(int64_t tips, Room room, size_t light, size_t dense, std::byte*& start,
              const std::byte* end)
      : first_(tips + 2), light_(light), dense_(dense), start_(start) {
    first_dense = room.light;
    require(offset(room.slots) <= size_t(end - start), "the store is too small");
    start += offset(room.slots);
  }

  std::byte* read(int64_t slot) override { return start_ + offset(slot); }
  std::byte* write(const Send& send, size_t, bool) override { return read(send.at.out); }

 private:
  size_t offset(int64_t slot) const {
    return (std::min(slot, first_dense) - first_) * light_ +
           std::max<int64_t>(slot - first_dense, 0) * dense_;
  }

  const int64_t first_;
  const size_t light_, dense_;
  std::byte* const start_;
};

// Each message takes what its rows need, and only the outward ones that were used last are kept.
// Any other is made again from the same slots, which must not have changed. So spare slots, which
// hold what is being tried, are never forgotten.
class ForgetfulStore final : public Store {
 public:
  ForgetfulStore(int64_t slots, int64_t first_spare, size_t most_outward)
      : entries_(slots), first_spare_(first_spare), most_outward_(most_outward) {}

  std::byte* read(int64_t slot) override {
    require(!!entries_[slot].memory, "a slot is read before it is written");
    entries_[slot].used = ++clock_;
    return entries_[slot].memory.get();
  }

  std::byte* write(const Send& send, size_t bytes, bool is_outward) override {
    Entry& own = entries_[send.at.out];
    const bool is_spare = send.at.out >= first_spare_;
    if (own.is_listed) outward_.erase(std::find(outward_.begin(), outward_.end(), &own));
    if ((own.is_listed = is_outward && !is_spare)) {
      if (outward_.size() == most_outward_) take_from_oldest(own);
      outward_.push_back(&own);
    }
    if (own.size < bytes || (own.size > 2 * bytes && !is_spare))
      own.memory = Scratch::allocate(bytes), own.size = bytes;
    own.send = send;
    return read(send.at.out);
  }

  std::vector<Send> forgotten(int64_t slot) override {
    auto is_gone = [&](int64_t k) { return !entries_[k].memory && entries_[k].used; };
    std::vector<Send> sends;
    while (is_gone(slot) && sends.size() < entries_.size()) {
      const Instruction& at = sends.emplace_back(entries_[slot].send).at;
      slot = is_gone(at.a) ? at.a : at.b;  // just one of them can be outward
    }
    return sends;
  }

 private:
  struct Entry {
    Scratch::Memory memory;
    size_t size = 0;
    int64_t used = 0;
    Send send;
    bool is_listed = false;
  };

  void take_from_oldest(Entry& heir) {
    const auto oldest = std::min_element(outward_.begin(), outward_.end(),
                                         [](Entry* a, Entry* b) { return a->used < b->used; });
    heir.memory = std::move((*oldest)->memory), heir.size = std::exchange((*oldest)->size, 0);
    (*oldest)->is_listed = false;
    outward_.erase(oldest);
  }

  std::vector<Entry> entries_;
  std::vector<Entry*> outward_;
  const int64_t first_spare_;
  const size_t most_outward_;
  int64_t clock_ = 0;
};

}  // namespace phylojax
