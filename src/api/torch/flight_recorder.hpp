// Entries in PyTorch's flight recorder. Before 2.14 it is closed to other backends than PyTorch's
// own, and after 2.14 PyTorch records every backend's calls itself.
#pragma once

#include <torch/version.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "api/torch/work.hpp"

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 14
#include <torch/csrc/distributed/c10d/hooks/FlightRecorderHook.hpp>

namespace riser::pytorch {

/// PyTorch exports only a hook that records the calls of a process group. On the program's group,
/// that would retire a call when it is issued, and record the calls of its other backends twice. So
/// it goes on a private group, whose hooks fire when Riser's calls start and end.
class FlightRecorder {
  /// What the hook asks a group's backend.
  class Description final : public c10d::Backend {
   public:
    explicit Description(c10d::Backend& real)
        : c10d::Backend(real.getRank(), real.getSize()), options_(real.getBackendOptions()) {}

    c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }

   private:
    c10::intrusive_ptr<Options> options_;
  };

  struct HookedGroup {
    explicit HookedGroup(c10d::Backend& backend)
        : group(c10::make_intrusive<c10d::ProcessGroup>(backend.getRank(), backend.getSize())) {
      group->setBackend(at::kCPU, c10d::ProcessGroup::CUSTOM,
                        c10::make_intrusive<Description>(backend));
      group->setDefaultBackend(c10d::ProcessGroup::CUSTOM);
      group->setGroupName(backend.getGroupUid());
      group->setGroupDesc(backend.getGroupDesc());
      hook = c10d::FlightRecorderHook::attach(group);
    }

    c10::intrusive_ptr<c10d::ProcessGroup> group;
    std::shared_ptr<c10d::FlightRecorderHook> hook;
  };

 public:
  /// One call's. It is retired when destroyed, so the call may end before it is recorded.
  class Entry {
   public:
    explicit Entry(std::shared_ptr<HookedGroup> hooked) : hooked_(std::move(hooked)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    ~Entry() {
      if (id_) hooked_->group->firePostHook(name_, false, *id_, nullptr);
    }

    /// The caller must not hold Python's lock, which the hook takes inside a lock of its own.
    void record(std::string_view title, const Work::Tensors& tensors) {
      name_ = name_of(title);
      id_ = hooked_->group->firePreHook(name_, false, -1, tensors.inputs, tensors.outputs);
    }

   private:
    std::shared_ptr<HookedGroup> hooked_;
    c10d::HookOpName name_ = c10d::HookOpName::UNKNOWN;
    std::optional<std::int64_t> id_;
  };

  /// Null if the recorder is off.
  std::shared_ptr<Entry> new_entry(c10d::Backend& backend) {
    // PyTorch names a backend only after making it.
    std::call_once(attached_, [&] {
      if (c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, 1) > 0)
        hooked_ = std::make_shared<HookedGroup>(backend);
    });
    return hooked_ ? std::make_shared<Entry>(hooked_) : nullptr;
  }

 private:
  static c10d::HookOpName name_of(std::string_view title) {
    using enum c10d::HookOpName;
    static constexpr std::pair<std::string_view, c10d::HookOpName> kNames[] = {
        {"riser:all_reduce", ALLREDUCE},
        {"riser:sparse_all_reduce", ALLGATHER},
        {"riser:all_gather", ALLGATHER},
        {"riser:reduce_scatter", REDUCE_SCATTER},
        {"riser:broadcast", BROADCAST},
        {"riser:reduce", REDUCE},
        {"riser:gather", GATHER},
        {"riser:scatter", SCATTER},
        {"riser:all_to_all", ALLTOALL},
        {"riser:barrier", BARRIER},
        {"riser:send", SEND},
        {"riser:recv", RECV},
        {"riser:recvAnySource", RECV}};
    for (const auto& [ours, theirs] : kNames) {
      if (ours == title) return theirs;
    }
    return UNKNOWN;
  }

  std::once_flag attached_;
  std::shared_ptr<HookedGroup> hooked_;
};

}  // namespace riser::pytorch

#else

namespace riser::pytorch {

struct FlightRecorder {
  struct Entry {
    void record(std::string_view /*title*/, const Work::Tensors& /*tensors*/) {}
  };

  std::shared_ptr<Entry> new_entry(c10d::Backend& /*backend*/) { return nullptr; }
};

}  // namespace riser::pytorch

#endif
